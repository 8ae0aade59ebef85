"""Who stands where. No I/O and no clock."""

import csv
import io
import re
from collections.abc import Iterable
from typing import NamedTuple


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


def _as_text(name: str) -> str:
    """A spreadsheet would run `=1+1`, and make a number of `007` and a date of `mar1`."""
    # Where it splits at semicolons or tabs, a cell may also start in the middle of a name.
    name = re.sub(r"([;\t\r\n])(?=[ \"]{0,200}[-=+@])", r"\1'", name)
    months = "jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec"
    converted = re.fullmatch(rf"true|false|({months})[-/ ]?[0-9]+", name, re.IGNORECASE)
    return name if name[:1].isalpha() and not converted else f"'{name}"


def to_csv(places: Iterable[Place]) -> str:
    """Excel reads names beyond ASCII only if this is encoded as `utf-8-sig`."""
    out = io.StringIO()
    writer = csv.writer(out)
    writer.writerow(Place._fields)
    for place in places:
        writer.writerow([place.place, _as_text(place.user), *place[2:-1], int(place.baseline)])
    return out.getvalue()
