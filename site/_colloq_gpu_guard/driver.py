"""Asks the driver how much memory is free, through NVML, which opens no CUDA context."""

from __future__ import annotations

import ctypes
import os

from . import MIB


class _Memory(ctypes.Structure):
    _fields_ = (("total", ctypes.c_uint64), ("free", ctypes.c_uint64), ("used", ctypes.c_uint64))


def free_mib() -> int | None:
    """The most that is free on any card that this process sees, or None if that is unknown."""
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return None
    if nvml.nvmlInit_v2():
        return None
    try:
        count = ctypes.c_uint()
        nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
        every_card = ",".join(map(str, range(count.value)))
        names = os.environ.get("CUDA_VISIBLE_DEVICES", every_card).split(",")
        return max(_free_on(nvml, name.strip()) for name in names) or None
    finally:
        nvml.nvmlShutdown()


def _free_on(nvml: ctypes.CDLL, name: str) -> int:
    card, memory = ctypes.c_void_p(), _Memory()
    if name.isdigit():
        failed = nvml.nvmlDeviceGetHandleByIndex_v2(int(name), ctypes.byref(card))
    else:
        failed = nvml.nvmlDeviceGetHandleByUUID(name.encode(), ctypes.byref(card))
    if failed or nvml.nvmlDeviceGetMemoryInfo(card, ctypes.byref(memory)):
        return 0
    return int(memory.free // MIB)
