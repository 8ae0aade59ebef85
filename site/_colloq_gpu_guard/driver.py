"""Asks the driver about a card's memory, in ways that open no CUDA context."""

from __future__ import annotations

import ctypes
import os
from contextlib import suppress

from . import CARD, MIB


class _Memory(ctypes.Structure):
    _fields_ = (("total", ctypes.c_uint64), ("free", ctypes.c_uint64), ("used", ctypes.c_uint64))


def free_mib() -> int | None:
    """The most that is free on any card that this process sees, or None if that is unknown."""
    return max((int(card.free) // MIB for card in _cards()), default=None)


def total_mib() -> int | None:
    """What a library's fraction is a part of. This starts the driver, so a fork cannot use it.

    CUDA is asked first: under a limit of the platform's own it shows only the slice.
    """
    with suppress(OSError, AttributeError):
        cuda, device, size = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_size_t()
        total_of = cuda.cuDeviceTotalMem_v2
        started = not (cuda.cuInit(0) or cuda.cuDeviceGet(ctypes.byref(device), 0))
        if started and not total_of(ctypes.byref(size), device):
            return size.value // MIB
    told = os.environ.get(CARD, "")
    sizes = [int(card.total) // MIB for card in _cards()]
    return max(sizes, default=int(told) if told.isdecimal() else None)


def _cards() -> list[_Memory]:
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return []
    if nvml.nvmlInit_v2():
        return []
    try:
        count = ctypes.c_uint()
        nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
        every_card = ",".join(map(str, range(count.value)))
        names = os.environ.get("CUDA_VISIBLE_DEVICES", every_card).split(",")
        return [card for name in names if (card := _memory_of(nvml, name.strip()))]
    finally:
        nvml.nvmlShutdown()


def _memory_of(nvml: ctypes.CDLL, name: str) -> _Memory | None:
    card, memory = ctypes.c_void_p(), _Memory()
    if name.isdigit():
        failed = nvml.nvmlDeviceGetHandleByIndex_v2(int(name), ctypes.byref(card))
    else:
        failed = nvml.nvmlDeviceGetHandleByUUID(name.encode(), ctypes.byref(card))
    if failed or nvml.nvmlDeviceGetMemoryInfo(card, ctypes.byref(memory)):
        return None
    return memory
