"""`%gpuslice top` and `%gpuslice free`: what holds card memory, and letting go of the leftovers."""

from __future__ import annotations

import gc
import inspect
import sys
from contextlib import suppress
from typing import Any

from . import MIB, room
from .commands import Arguments
from .explain import chain
from .holders import blocks_of
from .language import _

_ROWS = 15
_LAST_RESULTS = ("_", "__", "___")
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def top(shell: Any, arguments: list[str]) -> None:
    Arguments("top").parse_args(arguments)
    room.adopt_torch()
    hidden = shell.user_ns_hidden
    things = {
        name: value
        for name, value in shell.user_ns.items()
        if name not in hidden or hidden[name] is not value
    }
    things.update({f"Out[{n}]": value for n, value in shell.user_ns.get("_oh", {}).items()})
    things[_("(the last error)")] = getattr(sys, "last_value", None)
    found = {name: _blocks(shell, value) for name, value in things.items()}
    sizes = {name: sum(blocks.values()) for name, blocks in found.items() if blocks}
    for name in sorted(sizes, key=lambda name: -sizes[name])[:_ROWS]:
        print(f"{sizes[name] / MIB:>9.1f} MiB  {name}  {type(things[name]).__name__}")
    if not sizes:
        print(_("No variable holds GPU memory."))

    now = room.use(fresh=True)
    named_mib = sum({k: size for b in found.values() for k, size in b.items()}.values()) // MIB
    if (rest_mib := sum(now.libraries.values()) - named_mib) > 0:
        text = _("{size} MiB more are in caches, or kept for a backward pass.")
        print(text.format(size=rest_mib))
    if now.elsewhere_mib:
        text = _("{size} MiB are held by your other notebooks or processes: {names}.")
        print(text.format(size=now.elsewhere_mib, names=", ".join(now.elsewhere)))
    if sizes or rest_mib > 0:
        print(_("To get memory back: del NAME, then %gpuslice free."))


def free(shell: Any, arguments: list[str]) -> None:
    Arguments("free").parse_args(arguments)
    room.adopt_torch()
    before_mib = sum(room.use().libraries.values())
    _forget_the_error(shell)
    _forget_results(shell)
    gc.collect()
    room.trim()
    room.refit()
    after_mib = sum(room.use().libraries.values())
    text = _("Freed {freed} MiB. This kernel's libraries still hold {held} MiB.")
    print(text.format(freed=max(0, before_mib - after_mib), held=after_mib))


def _blocks(shell: Any, thing: object) -> dict[Any, int]:
    return blocks_of(thing, (shell, shell.user_ns, shell.user_ns_hidden))


def _forget_the_error(shell: Any) -> None:
    """Its traceback keeps the locals of every function that it came through."""
    # The frames are emptied too, since a debugger or a notebook's variable may have the error.
    for error in chain(getattr(sys, "last_value", None), hidden_too=True):
        traceback, error.__traceback__ = error.__traceback__, None
        while traceback:
            frame, traceback = traceback.tb_frame, traceback.tb_next
            if not frame.f_code.co_flags & _SUSPENDS:  # clearing would close one that is paused
                with suppress(RuntimeError):  # it still runs
                    frame.clear()
                    frame.f_locals  # noqa: B018  before Python 3.13, this renews a stale copy
    for name in ("last_type", "last_value", "last_traceback", "last_exc"):
        vars(sys).pop(name, None)
    shell.InteractiveTB.tb = None


def _forget_results(shell: Any) -> None:
    """IPython keeps whatever a cell has shown. Only what is on the card is dropped."""
    results = shell.user_ns.get("_oh", {})
    for number in [number for number, value in results.items() if _blocks(shell, value)]:
        _unname(shell, f"_{number}", results.pop(number))
    for name in _LAST_RESULTS:
        if _blocks(shell, value := getattr(shell.displayhook, name, None)):
            _unname(shell, name, value)
            setattr(shell.displayhook, name, "")
    if shell.last_execution_result:
        shell.last_execution_result.result = None


def _unname(shell: Any, name: str, value: object) -> None:
    for names in (shell.user_ns, shell.user_ns_hidden):
        if names.get(name) is value:
            del names[name]
