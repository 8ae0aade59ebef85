"""In a person's Jupyter server: takes their slice when a framework first needs it."""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress

import _colloq_gpu_guard as guard

from . import status, visible
from .language import _

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_taken_by: int | None = None  # a pid, since a forked child must take it for itself


def follow_status() -> None:
    """The server's own environment is as old as the server. The status file is up to date."""
    stored = status.load()[0]
    if "home" in stored and os.environ[guard.SERVER] not in stored["cardless"]:
        _use(stored)
    elif stored:
        _use({"home": ""})


def _use(told: dict[str, Any]) -> None:
    visible.move_to(told["home"])
    for name, key in ((guard.CAP, "cap_mib"), (guard.CARD, "card_mib")):
        os.environ.pop(name, None)
        if told.get(key):
            os.environ[name] = str(told[key])


def take_once() -> None:
    if _taken_by != os.getpid():
        take({})


def take(wish: dict[str, Any]) -> None:
    """Returns once the slice is held. Until then it shows the place in the queue."""
    from . import service

    global _taken_by
    wish = {
        **wish,
        "card": os.environ.get(guard.OWN_CARDS, ""),
        "can_move": not any(library in sys.modules for library in guard.FRAMEWORKS),
    }
    said = ""
    try:
        while not (answer := _ask(wish))["held"]:
            if answer["message"] != said:
                line = f"\rcolloq-gpu: {answer['message']}".ljust(len(said) + 13)
                print(line, end="", file=sys.stderr, flush=True)
                said = answer["message"]
    except KeyboardInterrupt:
        with suppress(OSError, service.NoSlice):
            service.call("POST", "slice/leave")
        raise
    finally:
        if said:
            print(file=sys.stderr)
    if said:
        print("colloq-gpu:", _("It is your turn."), file=sys.stderr)
    _use(answer)
    guard.cap_mib, _taken_by = answer["cap_mib"], os.getpid()


def _ask(wish: dict[str, Any]) -> dict[str, Any]:
    from . import service

    try:
        return service.call("POST", "slice/take", wish)
    except OSError:
        stored = status.load()[0]
        if stored.get("cards") and stored["home"] == wish["card"]:
            return {**stored, "held": True}
        time.sleep(1)
        return {"held": False, "message": _("Waiting for the service, which does not answer.")}


def watch_cells(shell: Any) -> None:
    """Say when this kernel is busy, and pass on what the service has to tell its user."""
    # A kernel that was stopped is started again at once, and its user must learn why.
    told_until = [time.time() - 60]

    def report(busy: bool) -> None:
        from . import service

        with suppress(OSError, service.NoSlice):
            service.call("POST", "slice/activity", {"busy": busy}, seconds=1)

    def before(*event: object) -> None:
        report(busy=True)
        for notice in status.load()[0].get("notices", ()):
            if notice["time"] > told_until[0]:
                told_until[0] = notice["time"]
                print(f"colloq-gpu: {notice['message']}", file=sys.stderr)

    shell.events.register("pre_run_cell", before)
    shell.events.register("post_run_cell", lambda *_: report(busy=False))
