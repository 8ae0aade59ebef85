"""Who stands where. No I/O and no clock."""

from collections.abc import Iterable
from typing import NamedTuple

from ..formats import spreadsheets


class Scored(NamedTuple):
    id: int
    user: str
    uploaded_at: float
    public: float
    private: float
    baseline: bool


class Place(NamedTuple):
    place: int | None  # the baseline has none
    user: str
    score: float
    submission: int
    entries: int
    baseline: bool


def is_late(uploaded_at: float, deadline: float | None) -> bool:
    """Like every span, a competition's is half-open."""
    return deadline is not None and uploaded_at >= deadline


def rank(
    scored: Iterable[Scored], *, higher_is_better: bool, deadline: float | None, private: bool
) -> list[Place]:
    """Each person's best public submission that was on time, and the latest baseline.

    The private board shows the same submissions, so sending many is no way to fish for luck.
    """

    def standing(entry: Scored, by_private: bool = False) -> tuple[float, float, int]:
        score = entry.private if by_private else entry.public
        return -score if higher_is_better else score, entry.uploaded_at, entry.id

    baselines: list[Scored] = []
    by_user: dict[str, list[Scored]] = {}
    for entry in scored:
        if entry.baseline:
            baselines.append(entry)
        elif not is_late(entry.uploaded_at, deadline):
            by_user.setdefault(entry.user, []).append(entry)
    shown = [min(entries, key=standing) for entries in by_user.values()]
    shown += sorted(baselines, key=lambda entry: (entry.uploaded_at, entry.id))[-1:]

    places, taken = [], 0
    for entry in sorted(shown, key=lambda entry: standing(entry, private)):
        taken += not entry.baseline
        place, entries = (None, 1) if entry.baseline else (taken, len(by_user[entry.user]))
        score = entry.private if private else entry.public
        places.append(Place(place, entry.user, score, entry.id, entries, entry.baseline))
    return places


def to_csv(places: Iterable[Place]) -> str:
    return spreadsheets.to_csv(Place._fields, ([*p[:-1], int(p.baseline)] for p in places))
