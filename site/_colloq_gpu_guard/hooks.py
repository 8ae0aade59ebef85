"""Runs one of the guard's modules just after the user has imported a library."""

from __future__ import annotations

import sys

from . import notice
from .language import _

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


class _Loader:
    """Stands in for a library's loader until the library is really executed."""

    def __init__(self, real: Any, handler: str) -> None:
        self._real = real
        self._handler = handler

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._real
        self._real.exec_module(module)
        apply(self._handler, module)


_asking: set[str] = set()


def hooked_spec(
    name: str, path: Sequence[str] | None, target: ModuleType | None, handler: str
) -> ModuleSpec | None:
    """The library's own spec, with a loader that runs `handler` after it."""
    if name in _asking:  # we ask every finder in turn, ours included, and so do other hooks
        return None
    _asking.add(name)
    try:
        for finder in sys.meta_path:
            spec = hasattr(finder, "find_spec") and finder.find_spec(name, path, target)
            if spec:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec.loader, handler)  # type: ignore[assignment]
                return spec
        return None
    finally:
        _asking.discard(name)


def apply(handler: str, module: ModuleType) -> None:
    try:
        __import__(f"{__package__}.{handler}", fromlist=["apply"]).apply(module)
    except Exception as error:  # whatever has changed in a library, its import must work
        unheld(module.__name__.partition(".")[0], error)


def unheld(library: str, error: object) -> None:
    text = _(
        "could not hook into this {library} ({error}). It is only watched: "
        "keep it inside the slice yourself, or it is stopped."
    )
    notice(text.format(library=library, error=error), topic=library)
