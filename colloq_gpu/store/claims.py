"""Claims with their attempts and grants, and what goes with them: blobs, orders and turns."""

import os
from dataclasses import replace
from hashlib import sha256
from sqlite3 import Row

from ..core.cards import Card
from ..core.claims import Claim, Grant, Share, State, Turn
from ..core.ledger import Standing
from ..core.reasons import Reason
from . import encoding
from .database import Database
from .entries import Attempt, Entry, Kind


def blob_key(content: bytes) -> str:
    return sha256(content).hexdigest()


class Claims:
    def __init__(self, database: Database) -> None:
        self._db = database

    def next_id(self) -> int:
        return int(self._db.value("SELECT max(id) FROM claims") or 0) + 1

    def next_arrival(self) -> int:
        return int(self._db.value("SELECT max(arrival) FROM claims") or 0) + 1

    def save(self, entry: Entry) -> None:
        with self._db.transaction():
            self._db.put(
                "claims",
                "id",
                id=entry.id,
                kind=entry.kind,
                name=entry.name,
                user=entry.user,
                state=entry.state,
                arrival=entry.claim.order,
                request=encoding.dump_request(entry.claim),
                work=encoding.dump_work(entry.work),
                output=entry.output and os.fsencode(entry.output),
                likeness=entry.likeness,
                sweep=entry.sweep,
                reason=encoding.dump_reason(entry.reason),
                submitted_at=entry.submitted_at,
                ended_at=entry.ended_at,
            )
            if entry.attempt:
                self._save_attempt(entry.id, entry.attempt)

    def _save_attempt(self, claim_id: int, attempt: Attempt) -> None:
        grant = attempt.grant
        self._db.put(
            "attempts",
            "claim, number",
            claim=claim_id,
            number=attempt.number,
            arrival=grant.claim.order,
            pool=grant.pool,
            mark=attempt.mark,
            cap_mib=attempt.cap_mib,
            peak_mib=attempt.peak_mib,
            reason=encoding.dump_reason(attempt.reason),
            started_at=grant.start,
            ended_at=attempt.ended_at,
            remote=encoding.dump_remote(attempt.remote),
        )
        self._db.run("DELETE FROM grants WHERE claim = ? AND attempt = ?", claim_id, attempt.number)
        for share, card in zip(grant.shares, attempt.cards, strict=True):
            self._db.run(
                "INSERT INTO grants VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                *(claim_id, attempt.number, share.card, share.mib, share.whole),
                *(card.index, card.model, card.memory_mib, card.simulated),
            )

    def get(self, claim_id: int) -> Entry | None:
        return next(iter(self._select("id = ?", claim_id)), None)

    def live(self) -> list[Entry]:
        return self._select("ended_at IS NULL ORDER BY id")

    def of_sweep(self, sweep: int) -> list[Entry]:
        return self._select("sweep = ? ORDER BY id", sweep)

    def latest_ended(self, user: str | None, count: int) -> list[Entry]:
        shown = "ended_at NOT NULL AND kind != 'scoring'"
        whose, values = ("user = ? AND", [user]) if user else ("", [])
        return self._select(f"{whose} {shown} ORDER BY id DESC LIMIT ?", *values, count)

    def _select(self, condition: str, *values: object) -> list[Entry]:
        rows = self._db.run(f"SELECT * FROM claims WHERE {condition}", *values).fetchall()
        return [self._entry(row) for row in rows]

    def _entry(self, row: Row) -> Entry:
        claim = encoding.load_request(row["id"], row["user"], row["arrival"], row["request"])
        return Entry(
            claim,
            Kind(row["kind"]),
            row["name"],
            row["submitted_at"],
            row["likeness"],
            encoding.load_work(row["work"]),
            row["output"] and os.fsdecode(row["output"]),
            row["sweep"],
            State(row["state"]),
            encoding.load_reason(row["reason"]),
            row["ended_at"],
            self._latest_attempt(claim),
        )

    def _latest_attempt(self, claim: Claim) -> Attempt | None:
        query = "SELECT * FROM attempts WHERE claim = ? ORDER BY number DESC LIMIT 1"
        if not (row := self._db.run(query, claim.id).fetchone()):
            return None
        query = "SELECT * FROM grants WHERE claim = ? AND attempt = ? ORDER BY rowid"
        shares, cards = [], []
        for given in self._db.run(query, claim.id, row["number"]):
            shares.append(Share(given["card"], given["mib"], bool(given["whole"])))
            seen = given["card_index"], given["card_model"], given["card_mib"]
            cards.append(Card(given["card"], row["pool"], *seen, simulated=given["simulated"] > 0))
        as_it_was = replace(claim, order=row["arrival"])
        return Attempt(
            row["number"],
            Grant(as_it_was, row["pool"], tuple(shares), row["started_at"]),
            tuple(cards),
            row["mark"],
            row["cap_mib"],
            row["peak_mib"],
            encoding.load_reason(row["reason"]),
            row["ended_at"],
            encoding.load_remote(row["remote"]),
        )

    def setbacks(self, claim: Claim) -> list[Reason]:
        """Why its earlier attempts ended, since it was last sent."""
        query = "SELECT reason FROM attempts WHERE claim = ? AND arrival = ?"
        reasons = (
            encoding.load_reason(row[0]) for row in self._db.run(query, claim.id, claim.order)
        )
        return list(filter(None, reasons))

    def durations(self, likeness: str, count: int) -> list[float]:
        """How long the latest claims of this likeness took to succeed."""
        query = """
            SELECT a.ended_at - a.started_at FROM claims c
            JOIN attempts a ON a.claim = c.id AND a.arrival = c.arrival AND a.reason IS NULL
            WHERE c.likeness = ? AND c.state = 'succeeded' ORDER BY c.id DESC LIMIT ?
        """
        return [row[0] for row in self._db.run(query, likeness, count)]

    def output_is_promised(self, path: str) -> bool:
        query = "SELECT 1 FROM claims WHERE output = ? AND ended_at IS NULL"
        return bool(self._db.value(query, os.fsencode(path)))

    def save_blob(self, key: str, content: bytes) -> None:
        self._db.run("INSERT OR IGNORE INTO blobs VALUES (?, ?)", key, content)

    def blob(self, key: str) -> bytes:
        return bytes(self._db.value("SELECT content FROM blobs WHERE key = ?", key))

    def save_order(self, user: str, key: str, entries: list[Entry]) -> None:
        self._db.run(
            "INSERT INTO orders VALUES (?, ?, ?, ?)", user, key, entries[0].id, entries[-1].id
        )

    def of_order(self, user: str, key: str) -> list[Entry]:
        query = "SELECT first_claim, last_claim FROM orders WHERE user = ? AND key = ?"
        ids = self._db.run(query, user, key).fetchone()
        return self._select("id BETWEEN ? AND ? ORDER BY id", *ids) if ids else []

    def save_standing(self, turn: Turn, standing: Standing) -> None:
        self._db.put("standings", "user, gpu", **turn._asdict(), **standing._asdict())

    def standings(self) -> dict[Turn, Standing]:
        rows = self._db.run("SELECT user, gpu, served, oldest, since FROM standings")
        return {Turn(user, bool(gpu)): Standing(*rest) for user, gpu, *rest in rows}
