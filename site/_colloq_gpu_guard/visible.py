"""Keeps CUDA_VISIBLE_DEVICES on the claim's own cards. Hiding them is allowed."""

from __future__ import annotations

import os

from . import OWN_CARDS, notice

_NAME = "CUDA_VISIBLE_DEVICES"
_own: list[str] = []  # kept here, since the variable can be changed


def pin() -> None:
    if OWN_CARDS not in os.environ and _NAME not in os.environ:
        return
    os.environ.setdefault(OWN_CARDS, os.environ.get(_NAME, ""))  # for `!CUDA_VISIBLE_DEVICES=1 ...`
    _own[:] = [os.environ[OWN_CARDS]]
    environ = type(os.environ)

    class PinnedEnviron(environ):  # type: ignore[valid-type,misc]
        def __setitem__(self, key: str, value: str) -> None:
            if key == _NAME and isinstance(value, str):
                value = _allowed(value, _own[0])
            super().__setitem__(key, value)

        def __delitem__(self, key: str) -> None:
            super().__delitem__(key)
            if key == _NAME:
                # Unset would show every card. Only CUDA is told, so `clear()` still ends.
                os.putenv(_NAME, _own[0])

    PinnedEnviron.__name__ = environ.__name__
    os.environ.__class__ = PinnedEnviron
    os.environ[_NAME] = os.environ.get(_NAME, _own[0])


def move_to(cards: str) -> None:
    """For a server whose home card has changed. It has no effect once CUDA has started."""
    if cards != os.environ.get(OWN_CARDS):
        _own[:] = [cards]
        os.environ[OWN_CARDS] = os.environ[_NAME] = cards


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
    notice(f"{_NAME}={wanted[:40]} has no effect: this notebook {kept}.", topic=_NAME)
    return own
