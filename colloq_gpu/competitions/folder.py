"""Whether a competition's folder is complete, and its solution usable. Nothing in it is run."""

import filecmp
from pathlib import Path

from ..core.errors import Refusal, bad_input
from ..formats import notebook
from ..formats.competition import CUSTOM, Rules
from . import custom, solution
from .archives import unpack
from .split import split

__all__ = ["check", "unpack"]

BASELINE = "baseline.ipynb"


def check(folder: Path, rules: Rules) -> None:
    """Raises `bad_input` with the first thing that the teacher must mend."""
    needed = {
        "data/": "the files that students' notebooks read",
        solution.FILE: "the right answers",
        BASELINE: "a sample notebook that reaches a score",
    }
    if rules.metric == CUSTOM:
        needed[custom.FILE] = "the function score(solution, submission)"
    try:
        present = {path.name.lower(): path.name for path in folder.iterdir()}
        for name, purpose in needed.items():
            if not ((folder / name).is_dir() if name.endswith("/") else (folder / name).is_file()):
                other = present.get(bare := name.rstrip("/"), bare)
                remedy = f"Add it, with {purpose}" if other == bare else f"Rename {other} to that"
                raise bad_input(f"The competition has no {name}. {remedy}.")
        if (folder / "hidden").is_file():
            raise bad_input("hidden should be a folder, with files that replace those in data/.")
        for part in ("data", "hidden"):
            copy = folder / part / solution.FILE
            if copy.is_file() and filecmp.cmp(copy, folder / solution.FILE, shallow=False):
                raise bad_input(f"Submissions could read {part}/{solution.FILE}. Remove that copy.")
    except OSError as error:
        raise bad_input(f"Cannot read {error.filename}: {error.strerror}.") from None
    notebook.read(folder / BASELINE)
    try:
        loaded = solution.load(folder, rules)
        split(loaded, rules, loaded.fingerprint)
        if rules.metric == CUSTOM:
            custom.parse(folder)
    except Refusal as refusal:
        raise bad_input(refusal.message) from None
