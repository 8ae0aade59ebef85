"""Jobs and cards as the API shows them. What is private to a job's sender is left out here."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from ..backends.inside import layers
from ..core.cards import Backend, Card
from ..core.claims import State
from ..core.reasons import DEFERRALS, Note, Reason, Wait, because
from ..core.units import iso, span
from ..core.words import veiled, words
from ..formats.settings import Settings
from ..store.entries import Attempt, Entry, Kind
from ..system.language import translator
from .books import Books
from .clusters.keeper import ClusterKeeper
from .dispatcher import Dispatcher
from .forecaster import Forecaster
from .people import Person

Record = dict[str, Any]


def sweep_id(number: int) -> str:
    return f"sweep-{number}"


class Records:
    def __init__(
        self, settings: Settings, books: Books, dispatcher: Dispatcher, forecaster: Forecaster
    ) -> None:
        self._settings = settings
        self._books = books
        self._dispatcher = dispatcher
        self._forecaster = forecaster
        self.refine_submission: Callable[[Record, Entry, Person], Record] = lambda record, *_: (
            record
        )

    async def jobs(self, entries: list[Entry], reader: Person, patience_s: float) -> list[Record]:
        """They are as of after the forecast, which is waited for up to `patience_s`."""
        if any(entry.id in self._books.ledger.waiting for entry in entries):
            await self._forecaster.refresh(patience_s)
        latest = (e if e.state.ended else self._books.get(e.id) or e for e in entries)
        return [self.job(entry, reader) for entry in latest]

    def job(self, entry: Entry, reader: Person) -> Record:
        zone, terms, attempt = self._settings.zone, entry.claim.terms, entry.started
        remote = entry.ran and entry.ran.remote
        handed_over = entry.state is State.RUNNING and not attempt
        own, readable = reader.may_manage(entry.user), reader.may_read_outputs(entry)
        reason = self._reason(entry)
        attempts = entry.attempt.number if entry.attempt else 0
        folder = self._dispatcher.supervisor.folder(entry.id, max(1, attempts))
        if entry.attempt and entry.attempt.remote and not entry.attempt.remote.started:
            attempts -= 1
        record = {
            "id": str(entry.id),
            "kind": entry.kind,
            "name": entry.name,
            "user": entry.user,
            "state": State.QUEUED if handed_over else entry.state,
            "reason": reason and reason.code,
            "message": self._message(entry, reason, reader)
            if own or not entry.state.ended
            else None,
            "pool": attempt.grant.pool if attempt else terms.need.pool,
            "cards": self._cards_of(attempt) if attempt else [],
            "simulated": attempt.simulated if attempt else self._would_be_simulated(entry),
            "slice_mib": attempt.slice_mib if attempt else self._expected_slice(entry),
            "cap_mib": attempt and attempt.cap_mib,
            "used_mib": None,
            "peak_mib": attempt and attempt.peak_mib,
            "enforced_by": (remote.layers if remote else layers(attempt)) if attempt else [],
            "whole_card_for_a_slice": bool(remote and remote.for_a_slice),
            "node": remote and remote.node,
            "cluster_job": remote and remote.id,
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
            "source": entry.work.source if own and entry.work else None,
            "submitted_at": iso(entry.submitted_at, zone),
            "started_at": iso(attempt.grant.start if attempt else None, zone),
            "ended_at": iso(entry.ended_at, zone),
            "output": (entry.output or str(folder.log)) if readable and entry.work else None,
        }
        if conduct := self._dispatcher.keeper(entry).conduct(entry.id):
            record |= {"used_mib": conduct.used_mib, "peak_mib": conduct.peak_mib}
            record |= folder.read_progress()
        elif handed_over and (eta := self._in_cluster(entry)[1]):
            record |= {"eta": iso(max(eta, time.time()), zone), "eta_basis": "limits"}
        elif entry.state is State.QUEUED and (outlook := self._forecaster.outlooks.get(entry.id)):
            record["place"] = outlook.place
            if outlook.start is not None:
                record["eta"] = iso(max(outlook.start, time.time()), zone)
                record["eta_basis"] = "limits" if outlook.rests_on_limits else "history"
            if self._backend(terms.need.pool) is Backend.SLURM:  # its own queue comes on top
                record["eta"] = record["eta_basis"] = None
        if entry.kind is Kind.SUBMISSION:
            return self.refine_submission(record, entry, reader)
        return record

    def _backend(self, pool: str | None) -> Backend:
        found = self._books.ledger.pools.get(pool or "")
        return found.backend if found else Backend.LOCAL

    def _cards_of(self, attempt: Attempt) -> list[int]:
        """In Slurm the node's own. In Kubernetes the slots, as `cards` lists them."""
        if attempt.remote and self._backend(attempt.grant.pool) is Backend.SLURM:
            return attempt.remote.cards
        return [card.index for card in attempt.cards]

    def _in_cluster(self, entry: Entry) -> tuple[Reason, float | None]:
        if isinstance(keeper := self._dispatcher.keeper(entry), ClusterKeeper):
            return keeper.waiting(entry.id)
        return because(Wait.IN_CLUSTER), None

    def _reason(self, entry: Entry) -> Reason | None:
        if entry.state is State.QUEUED:
            return self._books.why_waiting(entry)
        if entry.state is State.RUNNING and not entry.started:
            return self._in_cluster(entry)[0]
        return entry.reason

    def _message(self, entry: Entry, reason: Reason | None, reader: Person) -> str:
        _ = translator(reader.language)
        said = self.say(reason, entry, reader) if reason else ""
        if entry.state is State.QUEUED:
            return " ".join([said or _("About to start."), *self._asides(entry, reader)])
        if entry.state is State.SUCCEEDED and entry.attempt and entry.ended_at:
            took = span(entry.ended_at - entry.attempt.grant.start, _)
            said = _("Finished in {time}.").format(time=took)
        remote = entry.ran and entry.ran.remote
        cases = {"whole": remote.for_a_slice, "unwatched": remote.cardless} if remote else {}
        notes = (because(Note.ON_A_CLUSTER, case=case) for case, holds in cases.items() if holds)
        return " ".join([said or _("Running."), *(self.say(n, entry, reader) for n in notes)])

    def _asides(self, entry: Entry, reader: Person) -> list[str]:
        asides, _ = [], translator(reader.language)
        last = entry.attempt
        if entry.claim.put_back and last and last.reason and not last.was_deferred:
            why = self.say(last.reason, entry, reader)
            asides.append(_("It is back in the queue: {why}").format(why=why))
        if (outlook := self._forecaster.outlooks.get(entry.id)) and outlook.rests_on_limits:
            asides.append(_("Its ETA rests on time limits, so it may well start sooner."))
        return asides

    def say(self, reason: Reason, entry: Entry, reader: Person) -> str:
        waits = isinstance(reason.code, Wait) or reason.code in DEFERRALS  # the cluster's words
        if not (waits or reader.may_read_outputs(entry)):
            reason = veiled(reason)
        fixed = entry.kind is Kind.SUBMISSION  # so advice to ask for more would be of no use
        _ = translator(reader.language)
        return words(reason, time.time(), self._settings.moment, _, fixed_terms=fixed)

    def _suitable(self, entry: Entry) -> dict[Card, int]:
        need, cards = entry.claim.terms.need, self._books.ledger.cards.values()
        return {card: size for card in cards if need.cards and (size := need.size_on(card))}

    def _would_be_simulated(self, entry: Entry) -> bool:
        return any(card.simulated for card in self._suitable(entry))

    def _expected_slice(self, entry: Entry) -> int | None:
        """None where it depends on which card the job gets."""
        if not entry.claim.terms.need.cards:
            return 0
        if entry.ran and entry.ran.remote:
            return entry.ran.remote.slice_mib
        if self._backend(entry.claim.terms.need.pool) is Backend.SLURM:
            return None
        sizes = {card.memory_mib and size for card, size in self._suitable(entry).items()}
        return sizes.pop() if len(sizes) == 1 else None

    def _holder(self, entry: Entry, slice_mib: int | None, reader: Person) -> Record:
        conduct = self._dispatcher.keeper(entry).conduct(entry.id)
        used_mib = conduct and conduct.used_mib
        who = {"id": str(entry.id), "name": entry.name, "user": entry.user, "used_mib": used_mib}
        shown = who if reader.may_see(entry) else dict.fromkeys(who)
        return {"kind": entry.kind, "slice_mib": slice_mib, **shown}

    def cards(self, reader: Person) -> list[Record]:
        ledger, now = self._books.ledger, time.time()
        holders = defaultdict(list)
        for grant in ledger.grants.values():
            for share in grant.shares:
                entry = self._books.live[grant.claim.id]
                holders[share.card].append(
                    self._holder(entry, grant.slice_mib and share.mib, reader)
                )
        running = (r for r in ledger.reservations.values() if r.start <= now < r.end)
        reserved_until = {uuid: booked.end for booked in running for uuid in booked.cards}
        return [
            {
                "index": card.index,
                "uuid": card.uuid,
                "pool": card.pool,
                "is_slot": card.backend is Backend.KUBERNETES,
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
            if card.backend is not Backend.SLURM
        ]
