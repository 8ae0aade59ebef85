"""Booking, listing, extending and deleting reservations, and who may use one."""

import time
import uuid
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from ..core import booking
from ..core.booking import Wish
from ..core.door import find_pool
from ..core.errors import N_, Worded, bad_input, did_you_mean, quoted
from ..core.reservations import Reservation, tidy_id
from ..core.units import iso
from ..formats.quantities import timestamp
from ..formats.requests import Booking, Until
from ..formats.schema import parsed
from ..formats.settings import Settings
from ..system.language import translator
from .books import Books
from .people import People, Person, not_allowed

MOST_RESERVATIONS = 1000
_STILL_NOW_S = 60  # a start that was typed as the present minute is not in the past


class Reservations:
    def __init__(self, settings: Settings, books: Books, people: People) -> None:
        self._settings = settings
        self._books = books
        self._people = people

    def how_to_get_one(self, person: Person) -> str:
        _ = translator(person.language)
        return _(
            "To get a reservation, ask {contact}. Say which resources you need (how many cards, "
            "of what model), your deadline, and the user or project it is for."
        ).format(contact=self._people.contact(person))

    def holds(self, person: Person, booked: Reservation) -> bool:
        if booked.project:
            return self._people.is_member(person, booked.project)
        return booked.user == person.name

    def check(self, person: Person, pasted: Iterable[str]) -> frozenset[str]:
        """The ids as they are stored, if `person` may use each."""
        return frozenset(self._find(person, text, as_admin=False).id for text in pasted)

    def _find(self, person: Person, pasted: str, *, as_admin: bool) -> Reservation:
        key = tidy_id(pasted)
        booked = self._books.store.reservations.get(key) if key.isascii() else None
        values = {"id": quoted(key), "advice": self.how_to_get_one(person)}
        if booked is None:
            raise Worded("bad_reservation", N_("There is no reservation {id}. {advice}"), **values)
        if not (as_admin or self.holds(person, booked)):
            raise Worded(
                "bad_reservation", N_("The reservation {id} is not yours. {advice}"), **values
            )
        if booked.end <= time.time():
            raise Worded(
                "bad_reservation",
                N_("The reservation {id} ended at {end}. Leave it out to use the open cards."),
                end=self._settings.moment(booked.end),
                **values,
            )
        return booked

    def add(self, person: Person, asked: Booking) -> tuple[Reservation, list[str]]:
        if not person.admin:
            raise not_allowed(
                f"Only an admin can make a reservation. {self.how_to_get_one(person)}"
            )
        ledger, projects, now = self._books.ledger, self._settings.projects, time.time()
        if asked.project and asked.project not in projects:
            hint = did_you_mean(asked.project, projects)
            raise bad_input(
                f"There is no project {quoted(asked.project)}.{hint}"
                " A project and its members are named under [projects] in config.toml."
            )
        if len(ledger.reservations) >= MOST_RESERVATIONS:
            raise bad_input(f"There are {MOST_RESERVATIONS} reservations, the limit. Delete some.")
        start = self._time("--start", asked.start) if asked.start else now
        end = self._end(asked, start)
        if now - _STILL_NOW_S <= start < now < end:
            start = now
        pool = asked.pool and find_pool(ledger.pools.values(), asked.pool)
        wish = Wish(asked.cards, start, end, pool, asked.model)
        cards = booking.choose_cards(ledger, wish, now, self._settings.moment)
        booked = Reservation(
            str(uuid.uuid4()),
            cards[0].pool,
            tuple(card.uuid for card in cards),
            start,
            end,
            asked.user,
            asked.project,
            asked.model,
            booked_end=end,
        )
        self._books.book(booked)
        return booked, self._who_is_in_the_way(booked, booked.start)

    def extend(self, person: Person, pasted: str, asked: Until) -> tuple[Reservation, list[str]]:
        booked, settings = self._find(person, pasted, as_admin=person.admin), self._settings
        end = self._end(asked, booked.end)
        if not person.admin and end > (latest := booked.booked_end + settings.max_extension):
            raise Worded(
                "not_allowed",
                N_("You can extend this reservation until {end}. For more, ask {contact}."),
                end=settings.moment(latest),
                contact=self._people.contact(person),
            )
        longer = booking.extended(self._books.ledger, booked, end, time.time(), settings.moment)
        if person.admin:
            longer = replace(longer, booked_end=end)
        self._books.book(longer)
        moved = longer.cards != booked.cards
        return longer, self._who_is_in_the_way(longer, booked.start if moved else booked.end)

    def delete(self, person: Person, pasted: str) -> Reservation:
        booked = self._find(person, pasted, as_admin=person.admin)
        self._books.unbook(booked.id)
        return booked

    def _time(self, label: str, text: str) -> float:
        if text.lower() == "now":
            return time.time()
        return parsed(timestamp, label, text, self._settings.zone)

    def _end(self, asked: Until, counted_from: float) -> float:
        return self._time("--end", asked.end) if asked.end else counted_from + (asked.duration or 0)

    def _who_is_in_the_way(self, booked: Reservation, since: float) -> list[str]:
        return [
            f"Job {grant.claim.id} of {grant.claim.user} is running on these cards, and may "
            f"outlast the start: its time limit ends at {self._settings.moment(grant.deadline)}. "
            "A reservation stops no job."
            for grant in booking.in_the_way(self._books.ledger, replace(booked, start=since))
        ]

    def records(self, reader: Person) -> list[dict[str, Any]]:
        current = (r for r in self._books.ledger.reservations.values() if r.end > time.time())
        return [self.record(booked, reader) for booked in sorted(current, key=lambda r: r.start)]

    def record(self, booked: Reservation, reader: Person) -> dict[str, Any]:
        cards, own = self._books.ledger.cards, self.holds(reader, booked)
        known = [cards[uuid] for uuid in booked.cards if uuid in cards]
        return {
            "id": booked.id if own or reader.admin else None,
            "user": booked.user,
            "project": booked.project,
            "yours": own,
            "pool": booked.pool,
            "cards": sorted(card.index for card in known),
            "simulated": any(card.simulated for card in known),
            "start": iso(booked.start, self._settings.zone),
            "end": iso(booked.end, self._settings.zone),
        }
