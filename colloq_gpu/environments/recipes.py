"""The shipped recipes. Each is a list of requirements for pip."""

from typing import NamedTuple

from ..core.errors import bad_input, did_you_mean, quoted


class Recipe(NamedTuple):
    name: str
    purpose: str
    requirements: tuple[str, ...]
    cuda: bool
    first: tuple[str, ...] = ()  # installed before the rest, whose files then win

    @property
    def rounds(self) -> list[tuple[str, ...]]:
        return [self.first, self.requirements] if self.first else [self.requirements]


# The runner stays outside the environment, and needs only a kernel in it.
_KERNEL = ("ipykernel>=6.29", "ipywidgets>=8.1", "matplotlib", "numpy", "pandas", "pillow", "tqdm")
# On Linux the default wheels of these versions are the ones for CUDA 13.0.
_TORCH = ("torch==2.14.1", "torchvision==0.29.1")
_TABULAR = ("catboost==1.2.10", "lightgbm", "pyarrow", "scikit-learn", "scipy", "xgboost")
_VISION = ("opencv-python-headless==5.0.0.93", "seaborn==0.13.2", "timm==1.0.30")

RECIPES = {
    recipe.name: recipe
    for recipe in (
        Recipe(
            "base-gpu",
            "torch and torchvision for CUDA 13.0. Needs driver 580 or later",
            _KERNEL + _TORCH,
            cuda=True,
        ),
        Recipe(
            "kaggle-base",
            "scikit-learn, xgboost, LightGBM and CatBoost",
            _KERNEL + _TABULAR,
            cuda=False,
        ),
        Recipe(
            "kaggle-gpu",
            "both, with seaborn, OpenCV and timm. Needs driver 580 or later",
            _KERNEL + _TORCH + _TABULAR + _VISION,
            cuda=True,
            # Its NCCL for CUDA 12 has the same path as torch's for CUDA 13, and pip does not warn.
            first=("xgboost",),
        ),
    )
}


def find(name: str) -> Recipe:
    if recipe := RECIPES.get(name.strip().lower().replace("_", "-")):
        return recipe
    raise bad_input(f"There is no recipe {quoted(name)}.{did_you_mean(name, RECIPES)}")
