"""Says whether the guard is at work in this Python, and whether its torch sees a card."""

from __future__ import annotations

import json
import os
import sys
from importlib import import_module
from importlib.util import find_spec


def report(**facts: object) -> None:
    print("colloq-gpu doctor: " + json.dumps(facts), flush=True)


def main() -> None:
    guard = sys.modules.get("_colloq_gpu_guard")
    report(
        python=sys.version.split()[0],
        guarded=bool(getattr(guard, "cap_mib", None)),
        hides_cards=os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"),
    )
    if sys.argv[1:] == ["torch"] and find_spec("torch"):
        report(torch="?")
        torch = import_module("torch")
        report(torch=torch.__version__, cuda=torch.version.cuda)
        report(unheld="torch" in getattr(guard, "_said", ()), sees_card=torch.cuda.is_available())


if __name__ == "__main__":
    main()
