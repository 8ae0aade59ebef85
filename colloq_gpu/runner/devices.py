"""The device nodes that a run needs for its own cards, and no others."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

_CONTROL = "/dev/nvidiactl"
_UNIFIED_MEMORY = "/dev/nvidia-uvm"
_OF_WSL = "/dev/dxg"
_ANSWER_S = 20
_ASK_NVML = """
import pynvml, sys
pynvml.nvmlInit()
print(pynvml.nvmlDeviceGetMinorNumber(pynvml.nvmlDeviceGetHandleByUUID(sys.argv[1])))
"""


def nodes(uuids: list[str]) -> list[str]:
    if not uuids:
        return []
    if not os.path.exists(_CONTROL):
        return [_OF_WSL] if os.path.exists(_OF_WSL) else []
    if not os.path.exists(_UNIFIED_MEMORY):
        # CUDA has it made on first use, by a setuid program that cannot work inside.
        with suppress(OSError, subprocess.SubprocessError):
            subprocess.run(["nvidia-modprobe", "-u", "-c=0"], timeout=_ANSWER_S)
    listed = minors()
    own = [f"/dev/nvidia{listed[uuid] if uuid in listed else _ask_nvml(uuid)}" for uuid in uuids]
    return [*own, *filter(os.path.exists, (_CONTROL, _UNIFIED_MEMORY, f"{_UNIFIED_MEMORY}-tools"))]


def minors(folder: Path = Path("/proc/driver/nvidia/gpus")) -> dict[str, int]:
    """By UUID. A card's minor number is not its index."""
    found = {}
    for path in folder.glob("*/information"):
        with suppress(OSError, KeyError, ValueError):
            lines = (line.partition(":") for line in path.read_text().splitlines())
            facts = {name: value.strip() for name, _, value in lines}
            found[facts["GPU UUID"]] = int(facts["Device Minor"])
    return found


def _ask_nvml(uuid: str) -> int:
    """In a process of its own, since a call to the driver can hang."""
    try:
        argv = [sys.executable, "-P", "-c", _ASK_NVML, uuid]
        return int(subprocess.run(argv, capture_output=True, timeout=_ANSWER_S).stdout)
    except (subprocess.SubprocessError, ValueError):
        raise OSError(f"The driver does not say which device node {uuid} has") from None
