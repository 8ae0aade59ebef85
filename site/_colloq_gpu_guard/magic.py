"""Gives every IPython in a claim a `%gpuslice`, with no `%load_ext`."""

from __future__ import annotations

from functools import wraps
from typing import Any


def apply(interactiveshell: Any) -> None:
    init_magics = interactiveshell.InteractiveShell.init_magics

    @wraps(init_magics)
    def init_with_ours(shell: Any) -> None:
        init_magics(shell)

        def gpuslice(line: str) -> None:
            """Show this kernel's GPU slice: card, size, cap, use, peak and time left."""
            _show(shell, line)

        shell.register_magic_function(gpuslice, "line")

    interactiveshell.InteractiveShell.init_magics = init_with_ours


def _show(shell: Any, line: str) -> None:
    from importlib import import_module

    try:
        full = import_module("colloq_gpu.kernel")
    except ImportError:
        from . import status

        refuse_arguments(line)
        print(status.as_text(status.read(fresh=True)))
    else:
        full.register(shell)
        shell.run_line_magic("gpuslice", line)


def refuse_arguments(line: str) -> None:
    if line.partition("#")[0].strip():
        from IPython.core.error import UsageError

        raise UsageError("%gpuslice takes no arguments.")
