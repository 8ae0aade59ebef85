"""Cards that the machine has and this process cannot open: their device nodes are hidden.

It only lists folders, since opening a node or reading the driver's files can hang.
"""

import os
from pathlib import Path

from ..gpu.readings import Found
from .findings import Finding, failed, not_run, passed, warning

_CHECK = "device nodes"
_SHOW = (
    "In a container, add them with --gpus. Under systemd, drop PrivateDevices and DevicePolicy. "
    "Under Slurm, ask for the cards. On the host, `sudo nvidia-smi` makes them."
)


def examine(cards: list[Found], root: Path = Path("/")) -> Finding:
    """`cards` are those that the driver's library could open."""
    dev = root / "dev"
    in_kernel = len(list(root.glob("proc/driver/nvidia/gpus/*")))
    present = [*dev.glob("nvidia[0-9]*"), *dev.glob("nvidiactl"), *dev.glob("nvidia-uvm")]
    if not in_kernel and not present:
        return not_run(_CHECK, "There is no /proc/driver/nvidia and no /dev/nvidia* to look at.")
    names = ["nvidiactl", *(f"nvidia{card.minor}" for card in cards if card.minor is not None)]
    if missing := [f"/dev/{name}" for name in names if not (dev / name).exists()]:
        detail = f"The driver is loaded, but these are hidden: {', '.join(missing)}."
        return failed(_CHECK, detail, _SHOW)
    # `access` also answers for a cgroup's device rules.
    closed = sorted(node.name for node in present if not os.access(node, os.R_OK | os.W_OK))
    if barred := [name for name in closed if not cards or name in (*names, "nvidia-uvm")]:
        detail = f"This user may not open {', '.join(f'/dev/{name}' for name in barred)}."
        return failed(_CHECK, detail, f"Join the group that owns them, often `video`. {_SHOW}")
    shown = sum(node.name[6:].isdigit() and node.name not in closed for node in present)
    if (hidden := max(in_kernel - shown, len(closed))) > 0:
        detail = f"The device nodes of {hidden} of the machine's {hidden + shown} cards are hidden."
        return (warning if cards else failed)(_CHECK, detail, f"If that is not meant: {_SHOW}")
    return passed(_CHECK, "Every card's device node can be opened.")
