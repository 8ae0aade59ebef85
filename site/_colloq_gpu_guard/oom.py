"""Reads the frameworks' out-of-memory errors, and adds the note about the slice."""

from __future__ import annotations

import os
import re

from . import SERVER, status

_OUT_OF_MEMORY = re.compile(
    r"CUDA out of memory|CUDA error:? (2: )?out of memory|would exceed allowed memory"
    r"|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|CU(BLAS|DNN)_STATUS_ALLOC_FAILED"
    r"|torch\.(cuda\.)?OutOfMemoryError|OutOfMemoryError: Out of memory allocating"
    r"|TOutOfMemoryError|OOM when allocating .{0,300}GPU|RESOURCE_EXHAUSTED: Out of memory"
)
_SIZE = r"(\d{1,12}(?:\.\d{1,6})?) (bytes|KiB|MiB|GiB)"
_MIB_IN = {"bytes": 2**-20, "KiB": 2**-10, "MiB": 1, "GiB": 2**10}
# Each figure is the sum of what its patterns find. The second forms are cudaMallocAsync's.
_FIGURES = {
    "asked_mib": (f"Tried to allocate {_SIZE}", f"Requested +: {_SIZE}"),
    "held_mib": (
        f"{_SIZE} is allocated by PyTorch",
        f"{_SIZE} is reserved by PyTorch but unallocated",
        f"Currently allocated +: {_SIZE}",
    ),
    "free_mib": (f"of which {_SIZE} is free", rf"Free \(according to CUDA\) *: {_SIZE}"),
    "allowed_mib": (f"{_SIZE} allowed",),
}


def figures(error: str) -> dict[str, int] | None:
    """What an error says of the failed allocation, or None if it is not about GPU memory."""
    if not _OUT_OF_MEMORY.search(error):
        return None
    found = {}
    for name, patterns in _FIGURES.items():
        sizes = [hit[-1] for hit in (re.findall(pattern, error) for pattern in patterns) if hit]
        if sizes:
            found[name] = round(sum(float(number) * _MIB_IN[unit] for number, unit in sizes))
    return found


def with_note(error: str) -> str:
    """torch's own message speaks of the whole card, which misleads someone who has a slice."""
    held = status.read()
    if held is None or held.cap_mib is None or "\ncolloq-gpu: " in error:
        return error
    said = figures(error) or {}
    asked = said.get("asked_mib", 0)
    if said.get("free_mib", asked) < asked <= held.cap_mib - said.get("held_mib", 0):
        note = "This fits in your slice, but other programs have filled the card."
    else:
        more = "%gpuslice release, then take SIZE" if SERVER in os.environ else "--gpu-memory"
        size = f"a slice of {held.slice_mib} MiB" if held.slice_mib else "a slice"
        note = (
            f"You have {size} of this card, with {held.cap_mib} MiB for tensors. "
            f"Use a smaller batch or a smaller model, or ask for more with {more}."
        )
    return f"{error}\ncolloq-gpu: {note}"
