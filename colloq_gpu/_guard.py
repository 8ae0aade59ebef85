"""Finds the guard, which lies outside the import path so that its `sitecustomize` hides none."""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_NAME = "_colloq_gpu_guard"


def _shipped(in_wheel: str, in_checkout: str) -> str:
    path = os.path.join(_HERE, in_wheel)
    return path if os.path.isdir(path) else os.path.join(os.path.dirname(_HERE), in_checkout)


SITE = _shipped("_site", "site")
EXAMPLES = _shipped("_examples", "examples")


def load() -> None:
    """Make the guard's modules importable. This alone caps nothing."""
    if _NAME not in sys.modules:
        sys.path.insert(0, SITE)
        try:
            __import__(_NAME)
        finally:
            sys.path.remove(SITE)


def start() -> None:
    """Called by `colloq_gpu.pth`, which reaches even a Python that ignores PYTHONPATH."""
    load()
    sys.modules[_NAME].start()
