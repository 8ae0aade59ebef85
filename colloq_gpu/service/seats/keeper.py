"""Looks after a person's slice once it is asked for: overruns, idleness, and its end."""

import signal
import time
from collections.abc import Callable
from dataclasses import replace

from ...core.cards import Card
from ...core.overuse import Conduct
from ...core.reasons import End, Note, Reason, Wait, because
from ...core.vacancies import LEAST_STAY_S
from ...formats.settings import Settings
from ...gpu.watchdog import Ward
from ...store.entries import Attempt, Entry
from ...system.processes import Process
from ..books import Books
from ..inventory import Inventory
from .room import Place, Room

_BUSY_CPU = 0.1  # of a core
_CPU_WINDOW_S = 2.0
_WARNINGS_AHEAD = 5  # countdowns before the end of a slice's time
_ROOM_IS_TAKEN = (Wait.CARDS_FULL, Wait.ROOM_KEPT)
_SHORTER_WOULD_DO = (Wait.RESERVATION_AHEAD, Wait.ROOM_KEPT)


class SliceKeeper:
    def __init__(self, settings: Settings, books: Books, inventory: Inventory, room: Room) -> None:
        self._terms = settings.servers
        self._books = books
        self._inventory = inventory
        self._room = room
        self.take_for_strays: Callable[[Place, Card, set[Process]], bool] = lambda *_: False

    def _place(self, claim_id: int) -> Place:
        return self._room.places[self._books.live[claim_id].user]

    def start(self, entry: Entry) -> None:
        assert entry.attempt
        place, shares = self._place(entry.id), entry.attempt.grant.shares
        place.ward.conduct = Conduct({share.card: share for share in shares})
        place.ward.since = place.used_at = time.monotonic()
        place.seat.home = shares[0].card
        self._room.publish(place)

    adopt = start

    def conduct(self, claim_id: int) -> Conduct | None:
        entry = self._books.live.get(claim_id)
        return self._place(claim_id).ward.conduct if entry and entry.ran else None

    def stop(self, claim_id: int, reason: Reason) -> None:
        self.end(self._place(claim_id), reason.adding(case="server"))

    def end(self, place: Place, reason: Reason | None) -> None:
        """The slice is freed at a later tick, once those that hold it are gone."""
        if not place.ending:
            place.ending, place.why_ending, place.countdown = True, reason, None
            if reason:
                self._room.notify(place, reason)

    def offence(self, ward: Ward, card: Card, reason: Reason) -> None:
        place, seen = self._room.places[str(ward.key)], ward.footprints.get(card.uuid, {})
        if reason.code is End.SLICE_UNREADABLE:  # the host's fault, and no reason to lose work
            self._inventory.health.hides_a_holder(card.uuid)
            return
        if not seen or place.killed & seen.keys():  # the last one stopped still counts
            return
        if card.uuid in ward.conduct.shares:
            place.killed = {max(seen, key=lambda process: (seen[process].grew_at, process.started))}
            note = Reason(Note.KERNEL_STOPPED, reason.values)
        elif self.take_for_strays(place, card, set(seen)):
            return
        else:
            place.killed = set(seen)
            note = Reason(Note.KERNEL_STOPPED, {**reason.values, "case": "no_slice"})
        self._room.notify(place, note.adding(name=", ".join(seen[p].name for p in place.killed)))
        for process in place.killed:
            process.signal(signal.SIGKILL)

    def tick(self) -> None:
        for place in list(self._room.places.values()):
            self.tend(place)

    def tend(self, place: Place) -> None:
        entry = self._room.entry(place)
        if entry and entry.ran:
            self._tend_held(place, entry.ran)
        elif entry and place.holders and place.has_gpu and not place.ending:
            self.shorten_to_fit(entry)
        elif entry:
            self._books.withdraw([entry], because(End.CANCELLED, by=entry.user))
        if not self._room.entry(place):
            if place.claim_id:
                self._reset(place)
            if not place.seat.servers:
                self._room.leave(place)

    def _reset(self, place: Place) -> None:
        place.claim_id, place.ending, place.why_ending, place.countdown = None, False, None, None
        place.ward.conduct = Conduct({})
        place.seat.takers.clear()
        for server in place.seat.servers.values():
            server.holds = False
        self._room.save(place)

    def shorten_to_fit(self, entry: Entry) -> None:
        """A slice until someone's reservation begins is better than none."""
        reason = self._books.why_waiting(entry)
        if reason and reason.code in _SHORTER_WOULD_DO:
            left_s = reason.values["until"] - time.time() - 1
            if LEAST_STAY_S <= left_s < entry.claim.terms.limit_s:
                self._books.set_limit(entry, left_s)

    def _tend_held(self, place: Place, attempt: Attempt) -> None:
        now, holders = time.time(), place.holders
        if not place.has_gpu or (place.is_on_demand and not holders):
            self.end(place, None)
        elif now >= attempt.grant.deadline:
            self.end(place, because(End.TIMED_OUT, case="server"))
        elif not place.ending:
            self._count_down(place, attempt, holders)
        if place.ending:
            for process in holders:
                process.signal(signal.SIGKILL)
            if not holders:
                peak_mib = place.ward.conduct.peak_mib
                ended = replace(attempt, peak_mib=peak_mib, reason=place.why_ending, ended_at=now)
                self._books.close(ended, put_back=False)

    def _count_down(self, place: Place, attempt: Attempt, holders: set[Process]) -> None:
        now, terms, before = time.time(), self._terms, place.countdown
        counting = before and before.values["case"] == "idle"
        idle = place.is_on_demand and self._idle_s(place, holders) >= terms.idle
        if idle and self.waiting_for(attempt) > self._being_freed(place):
            if not counting:
                place.countdown = because(
                    Note.ENDING_SOON, case="idle", until=now + terms.countdown
                )
            elif before and now >= before.values["until"]:
                self.end(place, because(End.IDLE))
        elif now >= (deadline := attempt.grant.deadline) - _WARNINGS_AHEAD * terms.countdown:
            place.countdown = because(Note.ENDING_SOON, case="time", until=deadline)
        else:
            place.countdown = None
        if place.countdown and place.countdown != before:
            self._room.notify(place, place.countdown)

    def _idle_s(self, place: Place, holders: set[Process]) -> float:
        """A process is busy unless it has said otherwise, and so is one on an unreadable card."""
        now = time.monotonic()
        spent, measured_at = place.cpu
        if now - measured_at >= _CPU_WINDOW_S:  # a thread can train while its kernel rests
            place.cpu = sum(process.cpu_s for process in holders), now
            if abs(place.cpu[0] - spent) > _BUSY_CPU * (now - measured_at):
                place.used_at = now
        answering = all(map(self._inventory.health.is_readable, place.ward.conduct.shares))
        if holders - place.seat.resting or not answering:
            place.used_at = now
        return now - max([place.used_at, *(seen.used_at for seen in place.ward.on_cards.values())])

    def waiting_for(self, attempt: Attempt) -> int:
        """How many of other people's claims lack only room that this card could give."""
        ledger, waits = self._books.ledger, self._books.decision.waits
        card = ledger.cards.get(attempt.cards[0].uuid)
        return sum(
            len(line)
            for turn, lines in ledger.lines.items()
            if card and turn.gpu and turn.user != attempt.grant.claim.user
            for key, line in lines.items()
            if (reason := waits.get((turn.user, key)))
            and reason.code in _ROOM_IS_TAKEN
            and key.terms.need.size_on(card)
            for _ in range(card.runs_per_card if key.terms.need.whole else 1)
        )

    def _being_freed(self, place: Place) -> int:
        """Other slices of its card, so that one who waits costs only one their kernels."""
        return sum(
            other.ending or bool(other.countdown and other.countdown.values["case"] == "idle")
            for other in self._room.places.values()
            if other is not place and other.seat.home == place.seat.home
        )
