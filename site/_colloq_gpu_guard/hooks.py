"""Runs one of the guard's modules just after the user has imported a library."""

import sys

from . import notice

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


class _Loader:
    """Stands in for a library's loader until the library is really executed."""

    def __init__(self, real: "Any", handler: str) -> None:
        self._real = real
        self._handler = handler

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._real, name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._real
        self._real.exec_module(module)
        _apply(self._handler, module)


class _Finder:
    """Stays for good: a probe with `find_spec` looks just like the start of an import."""

    def __init__(self) -> None:
        self.handlers: dict[str, str] = {}
        self._asking: set[str] = set()

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        # Other post-import hooks ask every finder in turn too, this one included.
        if name not in self.handlers or name in self._asking:
            return None
        self._asking.add(name)
        try:
            for finder in sys.meta_path:
                spec = hasattr(finder, "find_spec") and finder.find_spec(name, path, target)
                if spec:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _Loader(spec.loader, self.handlers[name])  # type: ignore[assignment]
                    return spec
            return None
        finally:
            self._asking.discard(name)


_finder = _Finder()


def after_import(library: str, handler: str) -> None:
    """Call `apply(module)` of the guard's module `handler` once `library` is imported."""
    if library in sys.modules:
        _apply(handler, sys.modules[library])
    if not _finder.handlers:
        sys.meta_path.insert(0, _finder)
    _finder.handlers[library] = handler


def _apply(handler: str, module: "ModuleType") -> None:
    try:
        __import__(f"{__package__}.{handler}", fromlist=["apply"]).apply(module)
    except Exception as error:  # whatever has changed in a library, its import must work
        unheld(module.__name__.partition(".")[0], error)


def unheld(library: str, error: object) -> None:
    from .language import _

    text = _(
        "could not hook into this {library} ({error}). It is only watched: "
        "keep it inside the slice yourself, or it is stopped."
    )
    notice(text.format(library=library, error=error), topic=library)
