"""Reservations, past ones too, so that a stale id can be told from a mistyped one."""

import json

from ..core.reservations import Reservation
from .database import Database


class Reservations:
    def __init__(self, database: Database) -> None:
        self._db = database

    def save(self, booked: Reservation) -> None:
        self._db.put(
            "reservations",
            "id",
            id=booked.id,
            pool=booked.pool,
            cards=json.dumps(booked.cards),
            starts_at=booked.start,
            ends_at=booked.end,
            user=booked.user,
            project=booked.project,
            model=booked.model,
            booked_end=booked.booked_end,
        )

    def delete(self, reservation_id: str) -> None:
        self._db.run("DELETE FROM reservations WHERE id = ?", reservation_id)

    def get(self, reservation_id: str) -> Reservation | None:
        return next(iter(self._select("id = ?", reservation_id)), None)

    def not_ended(self, now: float) -> list[Reservation]:
        return self._select("ends_at > ?", now)

    def _select(self, condition: str, value: object) -> list[Reservation]:
        rows = self._db.run(
            "SELECT id, pool, cards, starts_at, ends_at, user, project, model, booked_end"
            f" FROM reservations WHERE {condition}",
            value,
        )
        return [
            Reservation(key, pool, tuple(json.loads(cards)), *rest)
            for key, pool, cards, *rest in rows
        ]
