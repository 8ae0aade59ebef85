"""Gives CatBoost its slice instead of 95% of the card.

`gpu_ram_part` is a part of the memory that is free when training starts, so it is worked out
anew for each fit. Only the trainer's copy of the parameters changes, never the model's.
"""

from __future__ import annotations

import threading
from collections.abc import Mapping
from functools import wraps
from typing import Any

from . import driver, notice, room
from .hooks import unheld
from .language import _

_PART = "gpu_ram_part"
_DEFAULT_PART = 0.95
_search = threading.local()  # `on_gpu`: a search is under way whose grid names the GPU


def apply(core: Any) -> None:
    prepare, tune, cv = (
        core.CatBoost._prepare_train_params,
        core.CatBoost._tune_hyperparams,
        core._cv,
    )

    @wraps(prepare)
    def prepare_capped(*args: Any, **kwargs: Any) -> Any:
        prepared = prepare(*args, **kwargs)
        prepared["params"] = _capped(prepared["params"])
        return prepared

    @wraps(tune)
    def tune_capped(model: Any, param_grid: Any, *args: Any, **kwargs: Any) -> Any:
        grids = [param_grid] if isinstance(param_grid, Mapping) else list(param_grid)
        _search.on_gpu = any(_is_gpu(kind) for grid in grids for kind in _listed(grid, "task_type"))
        try:
            if _search.on_gpu or _is_gpu(model.get_param("task_type")):
                grids = [_capped_grid(grid) for grid in grids]
            return tune(model, grids, *args, **kwargs)
        finally:
            _search.on_gpu = False

    @wraps(cv)
    def cv_capped(params: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        return cv(_capped(params), *args, **kwargs)

    core.CatBoost._prepare_train_params = prepare_capped
    core.CatBoost._tune_hyperparams = tune_capped
    core._cv = cv_capped


def _is_gpu(task_type: object) -> bool:
    return str(task_type).upper() == "GPU"


def _listed(grid: Mapping[str, Any], key: str) -> list[Any]:
    values = grid.get(key, ())
    return list(values) if hasattr(values, "__iter__") else []


def _capped(params: dict[str, Any]) -> dict[str, Any]:
    if _is_gpu(params.get("task_type")) or getattr(_search, "on_gpu", False):
        return {**params, _PART: _allowed(params.get(_PART))}
    return params


def _capped_grid(grid: Mapping[str, Any]) -> Mapping[str, Any]:
    parts = _listed(grid, _PART)
    return {**grid, _PART: [_allowed(part) for part in parts]} if parts else grid


def _allowed(wanted: Any) -> Any:
    if not (left_mib := room.enter("CatBoost")):
        return _DEFAULT_PART if wanted is None else wanted
    # The card's whole size errs on the safe side, where the driver cannot say what is free.
    free_mib = driver.free_mib() or driver.total_mib()
    if not free_mib:
        unheld("catboost", _("the driver does not say how much memory is free"))
        return _DEFAULT_PART if wanted is None else wanted
    # Where the platform shows CUDA only the slice, NVML may still speak of the whole card.
    most = min(_DEFAULT_PART, left_mib / min(free_mib, driver.total_mib() or free_mib))
    if wanted is None:
        return most
    try:
        if float(wanted) <= most:
            return wanted
    except (TypeError, ValueError):
        return wanted  # CatBoost's own complaint will be clearer than ours
    text = _("CatBoost's gpu_ram_part={wanted} is more than this slice of the card; using {most}.")
    notice(text.format(wanted=wanted, most=f"{most:.3f}"), topic=f"{_PART}={wanted}")
    return most
