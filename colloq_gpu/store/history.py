"""Looking back: who changed what, and who used how much."""

from typing import NamedTuple

from .database import Database


class Change(NamedTuple):
    time: float
    user: str
    action: str
    detail: str


class Use(NamedTuple):
    """A person's attempts on cards. A slice counts as its part of a card."""

    user: str
    project: str | None
    runs: int
    gpu_hours: float
    mean_slice_mib: float
    mean_peak_mib: float | None
    largest_peak_mib: int | None


class History:
    def __init__(self, database: Database) -> None:
        self._db = database

    def note(self, change: Change) -> None:
        self._db.run("INSERT INTO changes VALUES (?, ?, ?, ?)", *change)

    def changes(self, count: int) -> list[Change]:
        rows = self._db.run("SELECT * FROM changes ORDER BY rowid DESC LIMIT ?", count)
        return [Change(*row) for row in rows]

    def use(self, since: float, now: float) -> list[Use]:
        """Its project is that of the reservation that it named, or else its target."""
        query = """
            WITH runs AS (
                SELECT c.user, a.peak_mib, min(g.mib) AS slice_mib,
                       coalesce(r.project, json_extract(c.request, '$.target')) AS project,
                       sum(1.0 * g.mib / coalesce(g.card_mib, g.mib)) / 3600
                           * max(0, coalesce(a.ended_at, ?2) - max(a.started_at, ?1)) AS hours
                FROM attempts a
                JOIN grants g ON g.claim = a.claim AND g.attempt = a.number
                JOIN claims c ON c.id = a.claim
                LEFT JOIN reservations r ON r.id = json_extract(c.request, '$.reservations[0]')
                WHERE (a.ended_at > ?1 OR a.ended_at IS NULL)
                    AND coalesce(json_extract(a.remote, '$.started'), 1)
                GROUP BY a.claim, a.number
            )
            SELECT user, project, count(*), sum(hours), avg(slice_mib), avg(peak_mib), max(peak_mib)
            FROM runs GROUP BY user, project ORDER BY sum(hours) DESC
        """
        return [Use(*row) for row in self._db.run(query, since, now)]
