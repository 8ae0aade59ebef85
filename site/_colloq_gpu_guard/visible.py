"""Keeps CUDA_VISIBLE_DEVICES on the claim's own cards. Hiding them is allowed."""

from __future__ import annotations

import os

from . import OWN_CARDS, notice

_NAME = "CUDA_VISIBLE_DEVICES"


def pin() -> None:
    if OWN_CARDS not in os.environ and _NAME not in os.environ:
        return
    own = os.environ.get(OWN_CARDS, os.environ.get(_NAME, ""))
    os.environ[OWN_CARDS] = own  # for `!CUDA_VISIBLE_DEVICES=1 python train.py`
    environ = type(os.environ)

    class PinnedEnviron(environ):  # type: ignore[valid-type,misc]
        def __setitem__(self, key: str, value: str) -> None:
            if key == _NAME and isinstance(value, str):
                value = _allowed(value, own)
            super().__setitem__(key, value)

        def __delitem__(self, key: str) -> None:
            super().__delitem__(key)
            if key == _NAME:
                # Unset would show every card. Only CUDA is told, so `clear()` still ends.
                os.putenv(_NAME, own)

    PinnedEnviron.__name__ = environ.__name__
    os.environ.__class__ = PinnedEnviron
    os.environ[_NAME] = os.environ.get(_NAME, own)


def _allowed(wanted: str, own: str) -> str:
    cards = own.split(",")
    names = [name.strip() for name in wanted.split(",")]
    # CUDA hides every card from the first entry that it cannot read: "", "-1", "none".
    if not names[0].startswith(("GPU-", "MIG-")) and not names[0].isdigit():
        return wanted
    if all(name in cards for name in names):
        return wanted
    places = {str(place): card for place, card in enumerate(cards)}
    if len(cards) > 1 and all(name in places for name in names):
        return ",".join(places[name] for name in names)
    kept = "keeps the card that it was given, as cuda:0" if own else "was given no card"
    notice(f"{_NAME}={wanted[:40]} has no effect: this job {kept}.", topic=_NAME)
    return own
