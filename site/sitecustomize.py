"""Starts the guard in any Python that has this folder on its PYTHONPATH."""

import os
import sys

import _colloq_gpu_guard


def _run_the_one_we_hide() -> None:
    """Python imports only the first `sitecustomize`, and Debian and some sites have their own."""
    # By its inner name, which is loaded already: `importlib` would slow every start by 5%.
    from _frozen_importlib_external import PathFinder

    others = [p for p in sys.path if not os.path.isdir(os.path.join(p, "_colloq_gpu_guard"))]
    spec = PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        module = type(sys)("sitecustomize")
        module.__spec__, module.__file__ = spec, spec.origin
        sys.modules["sitecustomize"] = module
        spec.loader.exec_module(module)


_colloq_gpu_guard.start()
_run_the_one_we_hide()
