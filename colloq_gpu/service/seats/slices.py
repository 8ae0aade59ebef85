"""What a person does with their slice: take it, wait for it, extend it, give it back."""

import time
from typing import Any

from ...core import door
from ...core.cards import Card
from ...core.claims import Claim, Need, Terms
from ...core.errors import N_, Refusal, Worded, bad_input
from ...core.reasons import End, Note, because
from ...core.reservations import tidy_id
from ...core.vacancies import barrier_of
from ...formats.settings import Settings
from ...formats.spawning import Take
from ...store.entries import Entry, Kind
from ...system.processes import Process
from ..admission import Admission
from ..books import Books
from ..dispatcher import Dispatcher
from ..forecaster import Forecaster
from ..people import Person
from .keeper import SliceKeeper
from .room import Place, Room

_WAIT_S = 1.5
_MOST_PROCESSES = 1000  # that one person's seat keeps track of


def unavailable(message: str) -> Refusal:
    return Refusal("gpu_unavailable", message)


class Slices:
    def __init__(
        self,
        settings: Settings,
        books: Books,
        dispatcher: Dispatcher,
        admission: Admission,
        forecaster: Forecaster,
        room: Room,
        keeper: SliceKeeper,
    ) -> None:
        self._settings = settings
        self._books = books
        self._dispatcher = dispatcher
        self._admission = admission
        self._forecaster = forecaster
        self._room = room
        self.keeper = keeper
        keeper.take_for_strays = self._take_for_strays

    def claim(
        self, person: Person, need: Need, limit_s: float | None, keys: frozenset[str]
    ) -> Claim:
        """One that has passed the door."""
        claims, terms = self._books.store.claims, self._settings.servers
        limit_s = door.time_limit(limit_s or min(terms.time, terms.max_time), terms.max_time)
        claim = Claim(
            claims.next_id(), person.name, Terms(need, limit_s, keys), claims.next_arrival()
        )
        return self._admission.check(person, [claim])[0]

    def ask(self, place: Place, claim: Claim, *, shorten: bool) -> Entry:
        """Queue a claim for the person, and start it if it can start now."""
        likeness = "a server's slice " + ("on demand" if place.is_on_demand else "from its start")
        entry = Entry(claim, Kind.SERVER, "Jupyter server", time.time(), likeness)
        self._books.queue([entry], lambda: self._books.store.seats.save(place.seat))
        place.claim_id = entry.id
        self._dispatcher.settle_now()
        if shorten and not self._books.live[entry.id].ran:
            self.keeper.shorten_to_fit(entry)
            self._dispatcher.settle_now()
        return self._books.live[entry.id]

    def give_up(self, place: Place, entry: Entry) -> None:
        self._books.withdraw([entry], because(End.NO_ROOM_NOW, case="server"))
        self.keeper.tend(place)

    def _usual(self, place: Place) -> tuple[float | None, frozenset[str]]:
        """The time and the reservations that the person's servers were started with."""
        limits = (server.limit_s for server in place.seat.servers.values() if server.limit_s)
        return max(limits, default=None), place.keys.intersection(self._books.ledger.reservations)

    def _take_for_strays(self, place: Place, card: Card, strays: set[Process]) -> bool:
        """Memory that was taken past the guard gets a slice, if one is free where it is."""
        self.keeper.tend(place)
        if self._room.entry(place) or not place.has_gpu:
            return False
        try:
            claim = self.claim(self.person_of(place), Need(card=card.uuid), *self._usual(place))
        except Refusal:
            return False
        place.seat.takers |= strays
        if not (entry := self.ask(place, claim, shorten=True)).ran:
            self.give_up(place, entry)
        return bool(entry.ran)

    def person_of(self, place: Place) -> Person:
        return Person(place.seat.user, place.seat.account)

    def place_of(self, person: Person) -> Place:
        if person.server is None:
            raise bad_input("Only a Jupyter server's own token has a slice to ask about.")
        return self._room.places[person.name]

    async def take(self, person: Person, asked: Take, process: Process) -> dict[str, Any]:
        """Asked again and again while the process waits. Each call waits a moment for news."""
        place = self.place_of(person)
        if not place.seat.servers[person.server or ""].has_gpu:
            raise unavailable(
                N_(
                    "This server was started with no GPU. Stop it, and choose one when you start "
                    "it."
                )
            )
        self.keeper.tend(place)
        if not place.ending:
            self._join(place, person, asked, process)
        if not ((entry := self._room.entry(place)) and entry.ran) or place.ending:
            await self._forecaster.refresh(0.2)
            await self._books.wait_for_news(
                self._books.version, _WAIT_S if self._knew(place) else 0
            )
        entry = self._room.entry(place)
        if entry and entry.ran and process in place.seat.takers and not place.ending:
            return {**self._room.facts(place), "held": True}
        return {"held": False, "message": self.why_waiting(place)}

    def _knew(self, place: Place) -> bool:
        """Whether there is nothing new to tell yet. The first answer is given at once."""
        entry = self._room.entry(place)
        return (
            not entry or (not entry.ran and time.time() - entry.submitted_at > 0.5) or place.ending
        )

    def _join(self, place: Place, person: Person, asked: Take, process: Process) -> None:
        seat, entry = place.seat, self._room.entry(place)
        if entry:
            _check_same_slice(entry, asked)
            claim = None
        else:
            limit_s, keys = self._usual(place)
            keys |= frozenset(filter(None, [asked.reservation]))
            claim = self.claim(person, self._need(place, asked), limit_s, keys)
        if process not in seat.takers:
            seat.takers = {taker for taker in seat.takers if taker.alive}
            if len(seat.takers) >= _MOST_PROCESSES:
                raise bad_input(f"{_MOST_PROCESSES} of your processes use the slice. End some.")
            seat.takers.add(process)
            self._room.save(place)
        if claim:
            self.ask(place, claim, shorten=True)

    def _need(self, place: Place, asked: Take) -> Need:
        """A process that has met a framework is bound to the card that it sees."""
        need = Need(slice_mib=asked.size, card=place.seat.home if asked.can_move else asked.card)
        if asked.can_move and (asked.reservation or not need.card):
            return need._replace(card=None)
        card = self._books.ledger.cards.get(need.card or "")
        if not asked.can_move and not (card and Need().size_on(card)):
            raise unavailable(
                N_("The card that this kernel sees is no longer on offer. Restart the kernel.")
            )
        booked = self._books.ledger.reservations.get(tidy_id(asked.reservation or ""))
        if booked and booked.start <= time.time() and need.card not in booked.cards:
            raise bad_input(
                N_(
                    "This kernel is bound to a card outside the reservation. Restart it, and take "
                    "the slice before you import a framework."
                )
            )
        return need

    def why_waiting(self, place: Place) -> str:
        entry = self._room.entry(place)
        reason = entry and self._books.why_waiting(entry)
        outlook = self._forecaster.outlooks.get(entry.id) if entry else None
        said = (
            [self._room.say(place.seat, reason)] if reason and reason.code != "cards_full" else []
        )
        if outlook and outlook.start is not None:
            case = "limits" if outlook.rests_on_limits else None
            note = because(Note.IN_LINE, case=case, place=outlook.place, until=outlook.start)
        else:
            note = because(Note.IN_LINE, case="unknown")
        return " ".join([self._room.say(place.seat, note), *said])

    def leave(self, person: Person, process: Process) -> None:
        place = self.place_of(person)
        place.seat.takers.discard(process)
        self._room.save(place)
        self.keeper.tend(place)

    def note_activity(self, person: Person, process: Process, *, busy: bool) -> None:
        place = self.place_of(person)
        seat = place.seat
        seat.resting = {kernel for kernel in seat.resting if kernel != process and kernel.alive}
        if not busy and len(seat.resting) < _MOST_PROCESSES:
            seat.resting.add(process)
        if process in place.holders:
            place.used_at = time.monotonic()
            self._books.store.seats.save(seat)

    def release(self, person: Person, *, confirmed: bool) -> dict[str, Any]:
        place = self.place_of(person)
        names = ", ".join(sorted(process.title for process in place.holders))
        case = "asking" if names and not confirmed else "done"
        if not self._room.entry(place):
            case = "nothing"
        elif case == "done":
            self.keeper.end(place, None)
        message = self._room.say(place.seat, because(Note.RELEASE, case=case, names=names))
        return {"released": case != "asking", "message": message}

    def extend(self, person: Person, more_s: float | None) -> str:
        """It also counts as use, so it ends an idle slice's countdown."""
        place, now, terms = self.place_of(person), time.time(), self._settings.servers
        if not (entry := self._room.entry(place)) or not entry.ran or place.ending:
            raise bad_input(N_("You hold no GPU slice to extend."))
        grant, idle = entry.ran.grant, place.countdown and place.countdown.values["case"] == "idle"
        place.used_at, end = time.monotonic(), grant.deadline
        if more_s or not idle:
            if self.keeper.waiting_for(entry.ran):
                raise unavailable(
                    N_("Someone is waiting for this card, so your slice keeps its end.")
                )
            keys = entry.claim.terms.reservations
            barrier = barrier_of(self._books.ledger, grant.shares[0].card, keys, now)
            latest = now + terms.max_time
            end = min(end + (more_s or terms.time), latest, barrier.start if barrier else latest)
            if end < grant.deadline + 1:
                raise Worded(
                    "gpu_unavailable",
                    N_("Your slice ends at {end}, where a reservation or the limit is in the way."),
                    end=self._settings.clock(grant.deadline),
                )
            self._books.set_limit(entry, end - grant.start)
        self.keeper.tend(place)
        self._room.publish(place)
        return self._room.say(place.seat, because(Note.EXTENDED, until=end))


def _check_same_slice(entry: Entry, asked: Take) -> None:
    terms = entry.claim.terms
    size = entry.ran.grant.slice_mib if entry.ran else terms.need.slice_mib
    other_key = asked.reservation and tidy_id(asked.reservation) not in terms.reservations
    if other_key or asked.size not in (None, size):
        raise bad_input(
            N_(
                "You have one slice for all your notebooks, and it is taken on other terms. "
                "Give it back first with %gpuslice release."
            )
        )
    card = entry.ran.cards[0].uuid if entry.ran else terms.need.card
    if not asked.can_move and card != asked.card:
        raise unavailable(
            N_("Your slice is on another card than this kernel sees. Restart the kernel.")
        )
