"""Keeps CUDA_VISIBLE_DEVICES on the claim's own cards. Hiding them is allowed."""

import os

from . import OWN_CARDS, notice

_NAME = "CUDA_VISIBLE_DEVICES"
_own: "list[str]" = []  # kept here, since the variable can be changed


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


def hidden() -> bool:
    """Whether CUDA would see no card."""
    return _hides(os.environ.get(_NAME, "0"))


def _hides(names: str) -> bool:
    """CUDA hides every card from the first entry that it cannot read: "", "-1", "none"."""
    first = names.partition(",")[0].strip()
    return not first.startswith(("GPU-", "MIG-")) and not first.isdigit()


def _allowed(wanted: str, own: str) -> str:
    cards = own.split(",")
    names = [name.strip() for name in wanted.split(",")]
    if _hides(wanted) or all(name in cards for name in names):
        return wanted
    places = {str(place): card for place, card in enumerate(cards)}
    if len(cards) > 1 and all(name in places for name in names):
        return ",".join(places[name] for name in names)
    from .language import _

    if own:
        text = _(
            "{setting} has no effect: this notebook keeps the card that it was given, as cuda:0."
        )
    else:
        text = _("{setting} has no effect: this notebook was given no card.")
    notice(text.format(setting=f"{_NAME}={wanted[:40]}"), topic=_NAME)
    return own
