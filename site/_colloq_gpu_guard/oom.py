"""Reads the frameworks' out-of-memory errors. The runner names a job's end by this too."""

from __future__ import annotations

import re

NOTE = "\ncolloq-gpu: "

_OUT_OF_MEMORY = re.compile(
    r"CUDA out of memory|CUDA error:? (2: )?out of memory|would exceed allowed memory"
    r"|CUDA_ERROR_OUT_OF_MEMORY|cudaErrorMemoryAllocation|CU(BLAS|DNN)_STATUS_ALLOC_FAILED"
    r"|torch\.(cuda\.)?OutOfMemoryError|OutOfMemoryError: Out of memory allocating"
    r"|TOutOfMemoryError|OOM when allocating .{0,300}GPU"
    r"|GPU:\d.{0,300}(failed to allocate memory|Dst tensor is not initialized)"
    r"|RESOURCE_EXHAUSTED: Out of memory(?! allocating)"  # with that word, JAX means the CPU
)
_HOST_MEMORY = re.compile(
    r"^(_Array)?MemoryError\b|DefaultCPUAllocator: (can't allocate|not enough) memory"
    r"|OOM when allocating .{0,300}CPU|RESOURCE_EXHAUSTED: Out of memory allocating"
    r"|\[Errno 12\]|std::bad_alloc|DataLoader worker .{0,40}killed by signal: Killed"
)
_SHARED_MEMORY = re.compile(
    r"out of shared memory|insufficient shared memory|unable to allocate shared memory"
    r"|</torch_\w+>.{0,80}No space left|No space left on device.{0,8}/dev/shm"
)
_SIZE = r"(\d[\d,]{0,19}(?:\.\d{1,6})?) ?(bytes|B\b|KiB|MiB|GiB)"
_MIB_IN = {"bytes": 2**-20, "B": 2**-20, "KiB": 2**-10, "MiB": 1, "GiB": 2**10}
# Each figure is the sum of what its patterns find: torch's, its cudaMallocAsync's, CuPy's, JAX's.
_FIGURES = {
    "asked_mib": (
        f"Tried to allocate {_SIZE}",
        f"Requested +: {_SIZE}",
        f"Out of memory allocating {_SIZE}",
        f"Out of memory while trying to allocate {_SIZE}",
    ),
    "held_mib": (
        f"{_SIZE} is allocated by PyTorch",
        f"{_SIZE} is reserved by PyTorch but unallocated",
        f"Currently allocated +: {_SIZE}",
        f"allocated so far: {_SIZE}",
    ),
    "free_mib": (f"of which {_SIZE} is free", rf"Free \(according to CUDA\) *: {_SIZE}"),
    "allowed_mib": (f"{_SIZE} allowed", f"limit set to: {_SIZE}"),
}


def figures(error: str) -> dict[str, int] | None:
    """What an error says of the failed allocation, or None if it is not about GPU memory."""
    error = re.sub(f"{NOTE}.*", "", error)  # our own note, in whatever language, is no evidence
    if not _OUT_OF_MEMORY.search(error):
        return None
    found = {}
    for name, patterns in _FIGURES.items():
        sizes = [hit[-1] for hit in (re.findall(pattern, error) for pattern in patterns) if hit]
        if sizes:
            found[name] = round(sum(float(n.replace(",", "")) * _MIB_IN[unit] for n, unit in sizes))
    return found


def is_host_memory(error: str) -> bool:
    return bool(_HOST_MEMORY.search(error))


def is_shared_memory(error: str) -> bool:
    return bool(_SHARED_MEMORY.search(error))
