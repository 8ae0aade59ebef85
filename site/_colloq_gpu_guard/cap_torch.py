"""Caps torch's allocator, and makes torch report the cap as the size of the card."""

from __future__ import annotations

from functools import wraps
from typing import Any, Callable

import _colloq_gpu_guard as guard

from . import MIB, explain, notice, room
from .hooks import unheld
from .language import _


def apply(torch: Any) -> None:
    if not hasattr(torch._C, "_cuda_setMemoryFraction"):  # a CPU build
        return
    properties = torch._C._CudaDeviceProperties
    real_total = properties.total_memory.fget
    set_fraction = torch._C._cuda_setMemoryFraction
    start_cuda = torch._C._cuda_init
    left_mib: int | None = None  # the cap, less what the rest of the slice holds
    wanted: dict[int, float] = {}  # the user's own fraction, by device

    def cap() -> int:
        return guard.cap_mib * MIB if guard.cap_mib else 1 << 62

    def left() -> int:
        return left_mib * MIB if left_mib else cap()

    def held() -> int:
        return sum(map(torch.cuda.memory_reserved, range(torch._C._cuda_getDeviceCount())))

    def take_and_start() -> None:
        nonlocal left_mib
        left_mib = room.enter("torch", room.Tenant(held, fit, torch.cuda.empty_cache))
        start_cuda()

    def fit(mib: int) -> None:
        nonlocal left_mib
        if mib != left_mib and torch.cuda.is_initialized():
            left_mib = mib
            cap_every_card()

    def part(size: int, device: int) -> float:
        """Of the total that CUDA shows, which on some platforms is already only the slice."""
        return float(min(1.0, size / real_total(torch.cuda.get_device_properties(device))))

    def cap_every_card() -> None:
        try:
            current = torch._C._cuda_getDevice()
            for device in range(torch._C._cuda_getDeviceCount()):
                set_fraction(min(wanted.get(device, 1.0), part(left(), device)), device)
            if torch._C._cuda_getDevice() != current:  # older releases move it
                torch._C._cuda_setDevice(current)
        except Exception as error:  # raised from here, it would fail every later allocation
            unheld("torch", error)

    def set_no_more(fraction: float, device: int) -> None:
        if fraction > part(cap(), device):
            text = _("torch keeps its cap of {cap} MiB: a fraction can only lower it.")
            notice(text.format(cap=guard.cap_mib))
        set_fraction(min(fraction, part(left(), device)), device)
        wanted[device] = fraction

    def of_the_slice(real: Callable[..., tuple[int, int]]) -> Callable[..., tuple[int, int]]:
        @wraps(real)
        def memory_info(device: Any = None) -> tuple[int, int]:
            free, total = real(device)
            unused = max(0, left() - torch.cuda.memory_reserved(device))
            return min(free, unused), min(total, cap())

        return memory_info

    # Deferred until CUDA starts: starting it now would break CUDA in forked children.
    torch.cuda._lazy_call(cap_every_card)
    torch._C._cuda_init = take_and_start
    _keep_cpu_optimisers_off_the_card(torch)
    torch._C._cuda_setMemoryFraction = set_no_more
    # The class is changed, not wrapped, because torch.compile checks the type of its instances.
    properties.total_memory = property(lambda self: min(cap(), real_total(self)))
    torch.cuda.mem_get_info = torch.cuda.memory.mem_get_info = of_the_slice(torch.cuda.mem_get_info)
    if hasattr(torch._C, "_accelerator_getMemoryInfo"):
        torch._C._accelerator_getMemoryInfo = of_the_slice(torch._C._accelerator_getMemoryInfo)
    explain.add_note_to(torch.cuda.OutOfMemoryError)


def _keep_cpu_optimisers_off_the_card(torch: Any) -> None:
    """Each `step()` asks whether a graph is being captured, which starts CUDA even on the CPU."""
    optimiser = torch.optim.Optimizer
    for name in dir(optimiser):
        if name.endswith("_graph_capture_health_check"):

            def check(self: Any, real: Callable[[Any], None] = getattr(optimiser, name)) -> None:
                if torch.cuda.is_initialized():
                    real(self)

            setattr(optimiser, name, check)
