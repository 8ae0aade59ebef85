"""Keeps the ledger and the store in step. Every change of a claim's state goes through here.

The store is written first. Only scheduling must change the ledger before it knows what to write,
so when that write fails, the ledger is read again.
"""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

from ..core.booking import replace_lost_cards
from ..core.cards import Backend, Card, Pool, cap_mib
from ..core.claims import Grant, State
from ..core.ledger import Ledger
from ..core.reasons import End, Reason, Wait
from ..core.reservations import Reservation
from ..core.schedule import Decision, settle
from ..formats.settings import Settings
from ..store import Store
from ..store.entries import Attempt, Entry, Remote


def _ended(entry: Entry, reason: Reason | None, at: float) -> Entry:
    state = State.FAILED if reason else State.SUCCEEDED
    if reason and reason.code is End.CANCELLED:
        state = State.CANCELLED
    return replace(entry, state=state, reason=reason, ended_at=at)


class Books:
    def __init__(self, store: Store, settings: Settings, pools: dict[str, Pool]) -> None:
        self.store = store
        self._context_mib = settings.context
        self.ledger = Ledger(pools, {}, settings.ceilings.policy(settings.placement))
        self.ledger.policy = replace(self.ledger.policy, paused=bool(store.notes.get("paused")))
        self.live: dict[int, Entry] = {}
        self.decision = Decision()
        self.unsettled = True
        self.on_unsettled: Callable[[], object] = lambda: None
        self.mark_for: Callable[[Entry], str | None] = lambda _: None  # that of a spare runner
        self.version = time.time_ns() // 1000  # unlike any that an earlier service gave out
        self._news = asyncio.Event()
        self._load()

    def _load(self) -> None:
        ledger = self.ledger = Ledger(self.ledger.pools, self.ledger.cards, self.ledger.policy)
        ledger.reservations = {r.id: r for r in self.store.reservations.not_ended(time.time())}
        ledger.standings = self.store.claims.standings()
        self.live = {entry.id: entry for entry in self.store.claims.live()}
        for entry in self.live.values():
            if entry.ran:
                ledger.grants[entry.id] = entry.ran.grant
            else:
                ledger.add(entry.claim)

    def get(self, claim_id: int) -> Entry | None:
        return self.live.get(claim_id) or self.store.claims.get(claim_id)

    async def wait_for_news(self, since: int, seconds: float) -> None:
        if since == self.version:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), seconds)

    def announce(self) -> None:
        self.version += 1
        self._news.set()
        self._news = asyncio.Event()

    def _unsettle(self) -> None:
        self.unsettled = True
        self.on_unsettled()
        self.announce()

    def set_paused(self, paused: bool) -> None:
        """While it is paused nothing starts. What runs goes on."""
        self.store.notes.set("paused", paused)
        self.ledger.policy = replace(self.ledger.policy, paused=paused)
        self._unsettle()

    def set_disk_full(self, full: bool) -> None:
        if full != self.ledger.policy.disk_full:
            self.ledger.policy = replace(self.ledger.policy, disk_full=full)
            self._unsettle()

    def set_cards(self, cards: dict[str, Card]) -> None:
        before, self.ledger.cards = self.ledger.cards, cards
        if cards != before and _as_scheduled(cards) != _as_scheduled(before):
            self._unsettle()

    def queue(self, entries: Iterable[Entry], also: Callable[[], None] = lambda: None) -> None:
        """Take in new or resumed claims. `also` writes what must be stored with them."""
        entries = list(entries)
        with self.store.transaction():
            for entry in entries:
                self.store.claims.save(entry)
            also()
        for entry in entries:
            self.live[entry.id] = entry
            self.ledger.add(entry.claim)
        self._unsettle()

    def withdraw(self, entries: list[Entry], reason: Reason) -> None:
        """End claims that are waiting."""
        with self.store.transaction():
            for entry in entries:
                self.store.claims.save(_ended(entry, reason, time.time()))
        for entry in entries:
            del self.live[entry.id]
            self.ledger.withdraw(entry.id)
        self._unsettle()

    def defer(self, attempt: Attempt, until: float) -> None:
        """Put back a claim that a cluster would not take. It keeps its place and its terms."""
        entry = self.live[attempt.grant.claim.id]
        claim = replace(entry.claim, put_back=True, not_before=until)
        self.queue([replace(entry, claim=claim, attempt=attempt, state=State.QUEUED)])
        self.ledger.release(entry.id)

    def close(self, attempt: Attempt, *, put_back: bool) -> None:
        """Free the slice of an attempt whose processes are gone."""
        assert attempt.ended_at
        entry = replace(self.live[attempt.grant.claim.id], attempt=attempt)
        if put_back:
            # It did start, so the conditions on its start are met for good.
            claim = replace(entry.claim, put_back=True, not_after=None, now_or_never=False)
            self.queue([replace(entry, claim=claim, state=State.QUEUED)])
        else:
            self.store.claims.save(_ended(entry, attempt.reason, attempt.ended_at))
            del self.live[entry.id]
        self.ledger.release(entry.id)
        self._unsettle()

    def set_limit(self, entry: Entry, limit_s: float) -> None:
        claim = replace(entry.claim, terms=entry.claim.terms._replace(limit_s=limit_s))
        self.amend(replace(entry, claim=claim))

    def amend(self, entry: Entry) -> None:
        """A waiting claim keeps its place, and a running one its slice."""
        claim = entry.claim
        attempt = entry.ran and replace(entry.ran, grant=replace(entry.ran.grant, claim=claim))
        entry = replace(entry, attempt=attempt or entry.attempt)
        self.store.claims.save(entry)
        self.live[entry.id] = entry
        if attempt:
            self.ledger.grants[entry.id] = attempt.grant
        else:
            self.ledger.withdraw(entry.id)
            self.ledger.add(claim)
        self._unsettle()

    def why_waiting(self, entry: Entry) -> Reason | None:
        reason = self.decision.why_waiting(self.ledger, entry.claim, time.time())
        if (not reason or reason.code is Wait.NOT_BEFORE) and entry.claim.put_back:
            return entry.attempt.reason if entry.attempt and entry.attempt.was_deferred else reason
        return reason

    def book(self, reservation: Reservation) -> None:
        self.store.reservations.save(reservation)
        self.ledger.reservations[reservation.id] = reservation
        self._unsettle()

    def unbook(self, reservation_id: str) -> None:
        self.store.reservations.delete(reservation_id)
        self.ledger.reservations.pop(reservation_id, None)
        self._unsettle()

    def settle(self, now: float) -> list[Entry]:
        """Schedule, and store the outcome. Returns the claims that are to be started."""
        ledger, standings = self.ledger, dict(self.ledger.standings)
        ledger.reservations = {key: r for key, r in ledger.reservations.items() if r.end > now}
        moved = list(replace_lost_cards(ledger, now))
        decision = settle(ledger, now)
        dropped = [_ended(self.live[claim.id], reason, now) for claim, reason in decision.dropped]
        granted = [self._running(grant) for grant in decision.grants]
        try:
            with self.store.transaction():
                for reservation in moved:
                    self.store.reservations.save(reservation)
                for entry in dropped + granted:
                    self.store.claims.save(entry)
                for turn, standing in ledger.standings.items() - standings.items():
                    self.store.claims.save_standing(turn, standing)
        except Exception:
            self._load()
            raise
        for entry in dropped:
            del self.live[entry.id]
        self.live |= {entry.id: entry for entry in granted}
        self.decision, self.unsettled = decision, False
        self.announce()
        return granted

    def _running(self, grant: Grant) -> Entry:
        entry = self.live[grant.claim.id]
        last = entry.attempt
        attempt = self.attempt_for(grant, last.number + (not last.was_deferred) if last else 1)
        entry = replace(entry, state=State.RUNNING, attempt=attempt)
        return replace(entry, attempt=replace(attempt, mark=self.mark_for(entry) or attempt.mark))

    def attempt_for(self, grant: Grant, number: int = 1) -> Attempt:
        sliced = [share.mib for share in grant.shares if not share.whole]
        pool = self.ledger.pools.get(grant.pool)  # a rehearsal has none
        return Attempt(
            number,
            grant,
            tuple(self.ledger.cards[share.card] for share in grant.shares),
            mark=secrets.token_hex(24),
            cap_mib=cap_mib(sliced[0], self._context_mib) if sliced else None,
            remote=Remote(None) if pool and pool.backend is not Backend.LOCAL else None,
        )


def _as_scheduled(cards: dict[str, Card]) -> list[Card]:
    """Less the few MiB of a desktop, which change all the time and decide nothing."""
    return [replace(card, outside_mib=card.withheld_mib) for card in cards.values()]
