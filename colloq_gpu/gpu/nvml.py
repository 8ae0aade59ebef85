"""The only module that calls NVML. Its calls can hang, so only the sampler imports it."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pynvml
from pynvml import NVMLError

from .readings import NO_DRIVER, Found, Reading

_MIB = 1 << 20
_LATELY_S = 2
_ABSENT = (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND)
_CAUSES = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: NO_DRIVER,
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: "the NVIDIA driver is not loaded",
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH: (
        "the NVIDIA driver and its library differ in version (a mismatch that a reboot mends)"
    ),
    pynvml.NVML_ERROR_NO_PERMISSION: "this user may not open the NVIDIA devices (/dev/nvidia*)",
}


def discover() -> tuple[list[Found], str]:
    """The cards that can be opened, and why there is none if there is none."""
    cards, cause = [], "the NVIDIA driver lists no card"
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except NVMLError as error:
        return [], _explain(error)
    for index in range(count):
        try:
            cards.append(_describe(index))
        except NVMLError as error:
            cause = _explain(error)
    return cards, cause


def _explain(error: Any) -> str:
    return _CAUSES.get(error.value) or f"the NVIDIA driver fails ({error})"


def _describe(index: int) -> Found:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    minor = None
    with suppress(NVMLError):
        minor = pynvml.nvmlDeviceGetMinorNumber(handle)
    uuid, model = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
    return Found(uuid, index, model, _memory(handle)[0], minor)


def _memory(handle: object) -> tuple[int | None, int | None]:
    """Usable and free MiB. Unknown on a card that shares the machine's RAM."""
    try:
        info = pynvml.nvmlDeviceGetMemoryInfo(handle, version=pynvml.nvmlMemory_v2)
        usable = info.total - info.reserved
    except NVMLError:
        try:
            info = pynvml.nvmlDeviceGetMemoryInfo(handle)
        except NVMLError as error:
            if error.value in _ABSENT:
                return None, None
            raise
        usable = info.total
    return (usable // _MIB, info.free // _MIB) if usable else (None, None)


def read(card: Found) -> Reading:
    began = time.time()
    try:
        handle = pynvml.nvmlDeviceGetHandleByUUID(card.uuid)
        free_mib = _memory(handle)[1]
    except NVMLError:
        return Reading(card.uuid, began, None, None, answered=False)
    processes = _processes(handle)
    computing = _computing(handle, list(processes), began) if processes else []
    return Reading(card.uuid, began, free_mib, processes, computing=computing)


def _computing(handle: object, pids: list[int], now: float) -> list[int]:
    """Where the driver cannot tell processes apart, all of those on a busy card."""
    try:
        samples = pynvml.nvmlDeviceGetProcessUtilization(handle, int((now - _LATELY_S) * 1e6))
    except NVMLError as error:
        if error.value == pynvml.NVML_ERROR_NOT_FOUND:  # no samples: nothing has run
            return []
        with suppress(NVMLError):
            return pids if pynvml.nvmlDeviceGetUtilizationRates(handle).gpu else []
        return []
    return [sample.pid for sample in samples if sample.smUtil or sample.memUtil]


def _processes(handle: object) -> dict[int, int | None] | None:
    # By their versioned names: where a driver lacks one, the plain name raises no NVMLError.
    try:
        listed = _listed(pynvml.nvmlDeviceGetComputeRunningProcesses_v3, handle)
    except NVMLError:
        return None
    for query in ("Graphics", "MPSCompute"):
        with suppress(NVMLError):
            listed += _listed(getattr(pynvml, f"nvmlDeviceGet{query}RunningProcesses_v3"), handle)
    used: dict[int, int | None] = {}
    for process in listed:
        # One process can be in several lists, each time with all of its memory.
        if process.usedGpuMemory is not None:
            used[process.pid] = max(process.usedGpuMemory // _MIB, used.get(process.pid) or 0)
        else:
            used.setdefault(process.pid, None)
    return used


def _listed(query: Callable[[object], list[Any]], handle: object) -> list[Any]:
    try:
        return query(handle)
    except NVMLError as error:
        if error.value != pynvml.NVML_ERROR_INSUFFICIENT_SIZE:
            raise
        return query(handle)  # the list grew between pynvml's two calls
