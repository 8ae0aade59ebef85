"""Servers as they start and stop, and what the spawn form and JupyterLab show."""

import time
from math import inf
from typing import Any

from ...core.cards import Backend
from ...core.claims import Need
from ...core.errors import N_, Worded, bad_input
from ...core.ledger import Ledger
from ...core.reasons import Note, Reason, Wait, because
from ...core.schedule import settle
from ...core.sentences import LAB_LABELS
from ...core.units import HOUR, MINUTE, span
from ...core.vacancies import Vacancies, vacancies
from ...formats.quantities import duration_s
from ...formats.schema import parsed
from ...formats.settings import Settings
from ...formats.spawning import UNTIL_RESERVATION, HubUser, Spawn, Started
from ...store.seats import Seat, Server
from ...store.tokens import token_hash
from ...system.accounts import Account
from ...system.family import MARK
from ...system.language import translator
from ...system.processes import Process, Tree
from ..books import Books
from ..clusters.servers import ClusterServers
from ..inventory import Inventory
from ..people import Person
from ..reservations import Reservations
from .room import Place, Room
from .slices import Slices, unavailable

_DURATIONS_S = (30 * MINUTE, *(hours * HOUR for hours in (1, 2, 4, 8, 12, 24, 48)))
_MOST_SERVERS = 100  # of one person


class Servers:
    def __init__(
        self,
        settings: Settings,
        books: Books,
        inventory: Inventory,
        reservations: Reservations,
        room: Room,
        slices: Slices,
        on_clusters: ClusterServers,
    ) -> None:
        self._on_clusters = on_clusters
        self._settings = settings
        self._books = books
        self._inventory = inventory
        self._reservations = reservations
        self._room = room
        self._slices = slices

    def meet(self, told: HubUser) -> Person:
        """Take in what the Hub knows of a person."""
        seat = self._room.seat(told.user)
        named = self._settings.people.get(told.user)
        account = named.account if named else told.account
        before = seat.groups, seat.account, seat.language
        seat.groups = told.groups
        seat.language = self._settings.language or told.language or seat.language
        seat.account = (Account.named(account) if account else None) or seat.account
        if seat.account and not seat.account.uid and self._settings.servers.hub_account:
            seat.account = None  # a Hub that is not root cannot make anyone root
        if before != (seat.groups, seat.account, seat.language):
            self._books.store.seats.save(seat)
        return Person(seat.user, seat.account, language=seat.language or "en")

    def _vacancies(self, keys: frozenset[str]) -> Vacancies:
        return vacancies(self._books.ledger, keys, time.time(), self._inventory.why_no_cards)

    def outlook(self, person: Person, backend: str | None = None) -> dict[str, Any]:
        """The GPU condition, the person's own reservations, and their slice if they have one."""
        place, terms = self._room.places.get(person.name), self._settings.servers
        seat, _ = Seat(person.name, language=person.language), translator(person.language)
        found = self._vacancies(place.keys if place else frozenset())
        simulated = any(card.simulated for card in self._books.ledger.cards.values())
        usual_s = min(terms.time, terms.max_time)
        durations = sorted({usual_s, *(s for s in _DURATIONS_S if s <= terms.max_time)})
        rules = because(Note.TERMS, idle_s=terms.idle, countdown_s=terms.countdown)
        choices = ["on-demand", "slice", "card", "none"]
        if backend:
            found, rules = self._on_clusters.vacancies(person, backend), because(Note.ON_A_CLUSTER)
            choices, simulated = self._on_clusters.choices(backend), False
        return {
            "condition": {
                "message": self._room.say(seat, found.note) + f" ({_('simulated')})" * simulated,
                "has_cards": found.has_cards,
                "free_slices": found.slices,
                "free_cards": found.whole_cards,
                "until": self._settings.clock(found.until) if found.until < inf else None,
            },
            "labels": {name: _(text) for name, text in LAB_LABELS.items()},
            "choices": choices,
            "takes_reservations": backend != Backend.SLURM,
            "terms": self._room.say(seat, rules),
            "durations": {span(seconds): span(seconds, _) for seconds in durations},
            "duration": span(usual_s),
            "reservations": [r for r in self._reservations.records(person) if r["yours"]],
            "how_to_get_one": self._reservations.how_to_get_one(person),
            **(self._own(place) if place else {"slice": None, "notices": []}),
        }

    def _own(self, place: Place) -> dict[str, Any]:
        entry, conduct, now = self._room.entry(place), place.ward.conduct, time.time()
        held = None
        if entry and (attempt := entry.ran):
            ending = place.countdown
            held = {
                "cards": [card.index for card in attempt.cards],
                "simulated": attempt.simulated,
                "slice_mib": attempt.grant.slice_mib,
                "cap_mib": attempt.cap_mib,
                "used_mib": conduct.used_mib,
                "peak_mib": conduct.peak_mib,
                "seconds_left": attempt.grant.deadline - now,
                "countdown_s": ending and max(0, ending.values["until"] - now),
            }
        return {
            "slice": held,
            "waiting": self._slices.why_waiting(place) if entry and not held else None,
            "on_demand": place.has_gpu,
            "notices": list(place.notices),
        }

    def open(self, person: Person, asked: Spawn, *, on_hub: bool = True) -> dict[str, Any]:
        """A server is about to start. It never waits: what cannot be had now is refused."""
        if asked.backend:
            return self._on_clusters.open(person, asked)
        options = asked.options
        keys = self._reservations.check(person, filter(None, [options.reservation_id]))
        found = self._vacancies(keys)
        gpu = options.gpu or ("on-demand" if found.has_cards else "none")
        if gpu != "none" and not found.has_cards:
            cause = self._room.say(self._room.seat(person.name), found.note)
            raise Worded(
                "gpu_unavailable",
                N_("No GPU is available: {cause}. Start with no GPU."),
                cause=cause,
            )
        shorten = options.duration in (None, UNTIL_RESERVATION)
        limit_s = None if shorten else parsed(duration_s, "duration", options.duration)
        need = Need(whole=gpu == "card")
        if gpu != "none":
            self._room.check_reach(person.account)
            self._slices.claim(person, need, limit_s, keys)
        holds = gpu in ("slice", "card")
        if not asked.only_check:
            self.close(person.name, asked.server)
        seat, place = self._room.seat(person.name), self._room.places.get(person.name)
        if len(seat.servers) >= _MOST_SERVERS:
            raise bad_input(f"You have {_MOST_SERVERS} servers, which is the limit. Stop some.")
        if holds and place and self._room.entry(place):
            self._check_shared(place, need)
        elif holds:
            self._rehearse(person, need, limit_s, keys, shorten=shorten)
        if asked.only_check:
            return {"gpu": gpu}

        place = self._room.enter(seat)
        had_gpu = place.has_gpu
        seat.servers[asked.server] = Server(
            asked.server,
            token_hash(asked.token),
            time.time(),
            gpu != "none",
            holds,
            limit_s,
            next(iter(keys), None),
            on_hub,
        )
        try:
            if not had_gpu:
                seat.home = self._room.best_home(place)
            self._room.save(place)
            if holds and not self._room.entry(place):
                claim = self._slices.claim(person, need, limit_s, keys)
                if not self._slices.ask(place, claim, shorten=shorten).ran:
                    raise self._full_house(person, keys)
        except Exception:
            self.close(person.name, asked.server)
            raise
        return {"gpu": gpu, **self._room.outfit(place, asked.server, asked.token)}

    def _check_shared(self, place: Place, need: Need) -> None:
        entry = self._room.entry(place)
        if entry and (
            place.ending or not entry.ran or need.whole > entry.ran.grant.shares[0].whole
        ):
            raise unavailable(
                N_(
                    "Your servers share one slice, and yours is smaller, awaited or just being "
                    "freed. Choose on demand, or stop your other server first."
                )
            )

    def _rehearse(
        self,
        person: Person,
        need: Need,
        limit_s: float | None,
        keys: frozenset[str],
        *,
        shorten: bool,
    ) -> None:
        """Refuse unless the scheduler would grant it now."""
        claim = self._slices.claim(person, need, limit_s, keys)
        ledger: Ledger = self._books.ledger.copy()
        ledger.add(claim)
        reason = settle(ledger, now := time.time()).why_waiting(ledger, claim, now)
        if claim.id in ledger.grants or not reason:
            return
        if (
            reason.code in (Wait.RESERVATION_AHEAD, Wait.ROOM_KEPT)
            and reason.values["until"] > now + MINUTE
        ):
            if shorten:
                return
            said = self._room.say(self._room.seat(person.name), reason)
            raise Worded(
                "gpu_unavailable", N_("{why} Choose a shorter time, or on demand."), why=said
            )
        raise self._full_house(person, keys, None if reason.code is Wait.CARDS_FULL else reason)

    def _full_house(
        self, person: Person, keys: frozenset[str], why: Reason | None = None
    ) -> Exception:
        seat = self._room.seat(person.name)
        condition = self._room.say(seat, why or self._vacancies(keys).note)
        return unavailable(
            self._room.say(seat, because(Note.NO_SLICES, case="now", condition=condition))
        )

    def started(self, told: Started) -> None:
        """Now it is known how to tell the server's processes."""
        place = self._room.places.get(told.user)
        if place and (server := place.seat.servers.get(told.server)):
            server.process, server.cgroup = Process.of(told.pid) if told.pid else None, told.cgroup
            self._room.save(place)

    def close(self, user: str, name: str) -> None:
        """Harmless if it is closed already."""
        self._on_clusters.close(user, name)
        place = self._room.places.get(user)
        if place and place.seat.servers.pop(name, None):
            self._room.save(place)
            self._slices.keeper.tend(place)

    def tidy(self) -> None:
        """Forget servers that have died, and even out the home cards."""
        for place in list(self._room.places.values()):
            for server in list(place.seat.servers.values()):
                if server.process and not server.process.alive:
                    self.close(place.seat.user, server.name)
        with_kernels = None
        for place in self._room.places.values():
            best = self._room.best_home(place)
            if not place.has_gpu or self._room.entry(place) or best == place.seat.home:
                continue
            with_kernels = _marks_of_kernels() if with_kernels is None else with_kernels
            # A card that is no longer on offer is of no use to the kernels that see it either.
            if place.seat.mark not in with_kernels or place.seat.home not in self._room.homes(
                place
            ):
                place.seat.home = best
                self._room.save(place)


def _marks_of_kernels() -> set[str | None]:
    return {process.variable(MARK) for process in Tree().all if process.variable("JPY_PARENT_PID")}
