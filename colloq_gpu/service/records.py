"""Jobs and cards as the API shows them. What is private to a job's sender is left out here."""

import time
from collections import defaultdict
from typing import Any

from ..backends.inside import layers
from ..core.cards import Card
from ..core.claims import State
from ..core.reasons import Reason
from ..core.units import iso, span
from ..core.words import words
from ..formats.settings import Settings
from ..store.entries import Entry
from .books import Books
from .forecaster import Forecaster
from .people import Person
from .supervisor import Supervisor

Record = dict[str, Any]


def sweep_id(number: int) -> str:
    return f"sweep-{number}"


class Records:
    def __init__(
        self, settings: Settings, books: Books, supervisor: Supervisor, forecaster: Forecaster
    ) -> None:
        self._settings = settings
        self._books = books
        self._supervisor = supervisor
        self._forecaster = forecaster

    async def jobs(self, entries: list[Entry], reader: Person, patience_s: float) -> list[Record]:
        """They are as of after the forecast, which is waited for up to `patience_s`."""
        if any(entry.id in self._books.ledger.waiting for entry in entries):
            await self._forecaster.refresh(patience_s)
        latest = (e if e.state.ended else self._books.get(e.id) or e for e in entries)
        return [self.job(entry, reader) for entry in latest]

    def job(self, entry: Entry, reader: Person) -> Record:
        zone, terms, attempt = self._settings.zone, entry.claim.terms, entry.ran
        own = reader.may_manage(entry.user)
        reason = self._reason(entry)
        attempts = entry.attempt.number if entry.attempt else 0
        folder = self._supervisor.folder(entry.id, max(1, attempts))
        record = {
            "id": str(entry.id),
            "kind": entry.kind,
            "name": entry.name,
            "user": entry.user,
            "state": entry.state,
            "reason": reason and reason.code,
            "message": self._message(entry, reason) if own or not entry.state.ended else None,
            "pool": attempt.grant.pool if attempt else terms.need.pool,
            "cards": [card.index for card in attempt.cards] if attempt else [],
            "simulated": attempt.simulated if attempt else self._would_be_simulated(entry),
            "slice_mib": attempt.grant.slice_mib if attempt else self._expected_slice(entry),
            "cap_mib": attempt and attempt.cap_mib,
            "used_mib": None,
            "peak_mib": attempt and attempt.peak_mib,
            "enforced_by": layers(attempt) if attempt else [],
            "attempts": attempts,
            "place": None,
            "eta": None,
            "eta_basis": None,
            "cell": None,
            "cells": None,
            "time_limit_s": terms.limit_s,
            "target": terms.target,
            "sweep": entry.sweep and sweep_id(entry.sweep),
            "parameters": entry.work.parameters if own and entry.work else None,
            "submitted_at": iso(entry.submitted_at, zone),
            "started_at": iso(attempt.grant.start if attempt else None, zone),
            "ended_at": iso(entry.ended_at, zone),
            "output": (entry.output or str(folder.log)) if own else None,
        }
        if conduct := self._supervisor.conduct(entry.id):
            record |= {"used_mib": conduct.used_mib, "peak_mib": conduct.peak_mib}
            record |= folder.read_progress()
        elif entry.state is State.QUEUED and (outlook := self._forecaster.outlooks.get(entry.id)):
            record["place"] = outlook.place
            if outlook.start is not None:
                record["eta"] = iso(max(outlook.start, time.time()), zone)
                record["eta_basis"] = "limits" if outlook.rests_on_limits else "history"
        return record

    def _reason(self, entry: Entry) -> Reason | None:
        if entry.state is not State.QUEUED:
            return entry.reason
        return self._books.decision.why_waiting(self._books.ledger, entry.claim, time.time())

    def _message(self, entry: Entry, reason: Reason | None) -> str:
        said = self._say(reason) if reason else ""
        if entry.state is State.QUEUED:
            return " ".join(filter(None, [said or "About to start.", *self._asides(entry)]))
        if entry.state is State.SUCCEEDED and entry.attempt and entry.ended_at:
            return f"Finished in {span(entry.ended_at - entry.attempt.grant.start)}."
        return said or "Running."

    def _asides(self, entry: Entry) -> list[str]:
        asides = []
        if entry.claim.put_back and entry.attempt and entry.attempt.reason:
            asides.append(f"It is back in the queue: {self._say(entry.attempt.reason)}")
        if (outlook := self._forecaster.outlooks.get(entry.id)) and outlook.rests_on_limits:
            asides.append("Its ETA rests on time limits, so it may well start sooner.")
        return asides

    def _say(self, reason: Reason) -> str:
        return words(reason, time.time(), self._settings.moment)

    def _suitable(self, entry: Entry) -> dict[Card, int]:
        need, cards = entry.claim.terms.need, self._books.ledger.cards.values()
        return {card: size for card in cards if need.cards and (size := need.size_on(card))}

    def _would_be_simulated(self, entry: Entry) -> bool:
        return any(card.simulated for card in self._suitable(entry))

    def _expected_slice(self, entry: Entry) -> int | None:
        """None where it depends on which card the job gets."""
        if not entry.claim.terms.need.cards:
            return 0
        sizes = {card.memory_mib and size for card, size in self._suitable(entry).items()}
        return sizes.pop() if len(sizes) == 1 else None

    def cards(self) -> list[Record]:
        ledger, now = self._books.ledger, time.time()
        holders = defaultdict(list)
        for grant in ledger.grants.values():
            entry, conduct = (
                self._books.live[grant.claim.id],
                self._supervisor.conduct(grant.claim.id),
            )
            for share in grant.shares:
                holders[share.card].append(
                    {
                        "id": str(entry.id),
                        "kind": entry.kind,
                        "name": entry.name,
                        "user": entry.user,
                        "slice_mib": grant.slice_mib and share.mib,
                        "used_mib": conduct and conduct.used_mib,
                    }
                )
        running = (r for r in ledger.reservations.values() if r.start <= now < r.end)
        reserved_until = {uuid: booked.end for booked in running for uuid in booked.cards}
        return [
            {
                "index": card.index,
                "uuid": card.uuid,
                "pool": card.pool,
                "model": card.model,
                "simulated": card.simulated,
                "memory_mib": card.memory_mib,
                "role": card.role,
                "condition": card.condition,
                "runs_per_card": card.runs_per_card,
                "slice_mib": card.memory_mib and card.default_slice,
                "promised_mib": sum(holder["slice_mib"] or 0 for holder in holders[card.uuid]),
                "outside_mib": card.outside_mib,
                "reserved_until": iso(reserved_until.get(card.uuid), self._settings.zone),
                "holders": holders[card.uuid],
            }
            for card in ledger.cards.values()
        ]
