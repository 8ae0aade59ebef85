"""`%%gpuslice`: one cell's peak, and the slice that would hold it."""

from __future__ import annotations

import sys
import threading
from typing import Any

from . import MIB, status

_SAMPLE_S = 0.05
_STEP_MIB = 512
_MARGIN = 1.1


def _torch_cuda() -> Any:
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return cuda if cuda and cuda.is_initialized() else None


def measure(shell: Any, cell: str) -> None:
    samples: list[int] = []
    done = threading.Event()

    def sample(fresh: bool = False) -> None:
        held = status.read(fresh)
        if held and held.used_mib is not None:
            samples.append(held.used_mib)

    def keep_sampling() -> None:
        while not done.wait(_SAMPLE_S):
            sample()

    if cuda := _torch_cuda():
        cuda.reset_peak_memory_stats()
    threading.Thread(target=keep_sampling, daemon=True).start()
    try:
        # Not `run_cell`, which would show an error and then let a job go on past it.
        exec(shell.compile(shell.transform_cell(cell), "<%%gpuslice>", "exec"), shell.user_ns)
    finally:
        done.set()
        sample(fresh=True)
        print(_verdict(samples))


def _verdict(samples: list[int]) -> str:
    if not samples:
        return "This cell used no GPU slice."
    peak = max(samples)
    if cuda := _torch_cuda():  # it knows of a spike that fell between two samples
        spike = (cuda.max_memory_reserved() - cuda.memory_reserved()) // MIB
        peak = max(peak, samples[-1] + spike)
    size = max(1024, -(-int(peak * _MARGIN) // _STEP_MIB) * _STEP_MIB)
    return f"Peak in this cell: {peak} MiB. A slice of {size / 1024:g}G would hold it."
