"""Competitions, and the submissions to them."""

from dataclasses import asdict, dataclass
from enum import StrEnum
from sqlite3 import Row
from typing import Any, NamedTuple

from ..core.reasons import Reason
from . import encoding
from .database import Database


class Stage(NamedTuple):
    is_open: bool = False
    revision: int = 1


class Purpose(StrEnum):
    ENTRY = "entry"
    BASELINE = "baseline"
    REHEARSAL = "rehearsal"


@dataclass(frozen=True, slots=True)
class Submission:
    id: int
    competition: str
    user: str
    purpose: Purpose
    revision: int
    uploaded_at: float
    scoring: int | None = None  # the claim that scores it
    judged_at: float | None = None
    reason: Reason | None = None
    public: float | None = None
    private: float | None = None


class Competitions:
    def __init__(self, database: Database) -> None:
        self._db = database

    def stages(self) -> dict[str, Stage]:
        rows = self._db.run("SELECT name, is_open, revision FROM competitions ORDER BY rowid")
        return {name: Stage(bool(is_open), revision) for name, is_open, revision in rows}

    def save_stage(self, name: str, stage: Stage) -> None:
        self._db.put("competitions", "name", name=name, **stage._asdict())

    def delete(self, name: str) -> None:
        self._db.run("DELETE FROM competitions WHERE name = ?", name)

    def save(self, submission: Submission) -> None:
        reason = encoding.dump_reason(submission.reason)
        self._db.put("submissions", "id", **asdict(submission) | {"reason": reason})

    def get(self, claim_id: int) -> Submission | None:
        return next(iter(self._select("id = ?", claim_id)), None)

    def unjudged(self) -> list[Submission]:
        return self._select("judged_at IS NULL")

    def of(self, name: str, purpose: Purpose | None = None) -> list[Submission]:
        return self._select("competition = ? AND purpose = coalesce(?, purpose)", name, purpose)

    def of_user(self, name: str, user: str, since: float = 0) -> list[Submission]:
        return self._select("competition = ? AND user = ? AND uploaded_at >= ?", name, user, since)

    def _select(self, condition: str, *values: object) -> list[Submission]:
        rows = self._db.run(f"SELECT * FROM submissions WHERE {condition} ORDER BY id", *values)
        return list(map(_load, rows))


def _load(row: Row) -> Submission:
    stored: dict[str, Any] = dict(row)
    stored |= {"purpose": Purpose(row["purpose"]), "reason": encoding.load_reason(row["reason"])}
    return Submission(**stored)
