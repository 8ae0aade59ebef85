"""Who has a server running: their seat, their place under the watchdog, and their status file."""

import stat
import time
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Any

from ... import _guard
from ...backends import inside
from ...core.cards import Backend
from ...core.errors import bad_setting
from ...core.overuse import Conduct
from ...core.reasons import Reason
from ...core.vacancies import best_home, homes_on_offer
from ...core.words import words
from ...formats.settings import Settings
from ...gpu.watchdog import Ward, Watchdog
from ...store.entries import Entry, Kind
from ...store.seats import Seat
from ...system.accounts import Account
from ...system.family import MARK, Household
from ...system.files import make_folder
from ...system.home import Home
from ...system.language import translator
from ...system.processes import Process
from ..books import Books

_NOTICES_KEPT = 5


@dataclass(eq=False)
class Place:
    """A seat that is in use, with what need not outlast a restart of the service."""

    seat: Seat
    ward: Ward
    claim_id: int | None = None
    ending: bool = False
    why_ending: Reason | None = None
    countdown: Reason | None = None
    used_at: float = field(default_factory=time.monotonic)
    cpu: tuple[float, float] = (0, 0)  # the CPU seconds of those on the card, and when
    killed: set[Process] = field(default_factory=set)
    notices: deque[dict[str, Any]] = field(default_factory=lambda: deque(maxlen=_NOTICES_KEPT))

    @property
    def holders(self) -> set[Process]:
        """The processes that the slice's end would stop."""
        return {process for process in (*self.seat.takers, *self.ward.on_cards) if process.alive}

    @property
    def keys(self) -> frozenset[str]:
        return frozenset(filter(None, (s.reservation for s in self.seat.servers.values())))

    @property
    def has_gpu(self) -> bool:
        return any(server.has_gpu for server in self.seat.servers.values())

    @property
    def is_on_demand(self) -> bool:
        return not any(server.holds for server in self.seat.servers.values())


class Room:
    def __init__(
        self,
        home: Home,
        settings: Settings,
        books: Books,
        watchdog: Watchdog,
        seats: dict[str, Seat],
    ) -> None:
        self._home = home
        self._settings = settings
        self._books = books
        self._watchdog = watchdog
        self.seats = seats
        self.places: dict[str, Place] = {}
        here = (e for e in books.live.values() if e.claim.terms.need.pool not in settings.clusters)
        claims = {entry.user: entry.id for entry in here if entry.kind is Kind.SERVER}
        for seat in seats.values():
            if seat.servers or seat.user in claims:
                self.enter(seat).claim_id = claims.get(seat.user)
        self._know_families()

    def seat(self, user: str) -> Seat:
        return self.seats.get(user) or self.seats.setdefault(user, Seat(user))

    def entry(self, place: Place) -> Entry | None:
        """The person's claim, if it is waiting or running."""
        return self._books.live.get(place.claim_id or 0)

    def check_reach(self, account: Account | None) -> None:
        """A server that cannot reach the door would wait for its slice for ever."""
        if account and account.uid and not account.is_ours:
            for folder in self._home.door.parents:
                if not folder.stat().st_mode & stat.S_IXOTH:
                    raise bad_setting(
                        f"People's servers cannot reach the GPU service, because {folder} is "
                        "closed to them. The admin should run the shared one: `colloq-gpu serve`."
                    )

    def enter(self, seat: Seat) -> Place:
        if seat.user not in self.places:
            make_folder(folder := self._home.seats / seat.folder, 0o755)
            status = folder / "status.json"
            ward = Ward(seat.user, Household(seat.mark), Conduct({}), status, {}, time.monotonic())
            self.places[seat.user] = Place(seat, ward)
        return self.places[seat.user]

    def leave(self, place: Place) -> None:
        del self.places[place.seat.user]
        self._watchdog.forget(place.seat.user)

    def save(self, place: Place) -> None:
        self._books.store.seats.save(place.seat)
        self._know_families()
        self.publish(place)

    def _know_families(self) -> None:
        # A uid proves nothing where people share it, as they do under the simple spawner.
        sharing = Counter(seat.account for seat in self.seats.values())
        for place in self.places.values():
            seat, servers = place.seat, place.seat.servers.values()
            account = seat.account if sharing[seat.account] == 1 else None
            place.ward.family = Household(
                seat.mark,
                {server.process for server in servers if server.process} | seat.takers,
                {server.cgroup for server in servers if server.cgroup},
                {account.uid} if account and account.uid and not account.is_ours else set(),
            )
            self._watchdog.watch(place.ward)

    def homes(self, place: Place) -> list[str]:
        return homes_on_offer(self._books.ledger, place.keys, time.time())

    def best_home(self, place: Place) -> str | None:
        others = (p.seat.home for p in self.places.values() if p is not place and p.has_gpu)
        return best_home(self.homes(place), others, place.seat.home)

    def say(self, seat: Seat, reason: Reason) -> str:
        return words(reason, time.time(), self._settings.clock, translator(seat.language))

    def notify(self, place: Place, reason: Reason) -> None:
        message = self.say(place.seat, reason)
        place.notices.append({"time": time.time(), "reason": reason.code, "message": message})
        self.publish(place)

    def facts(self, place: Place) -> dict[str, Any]:
        """What a kernel must know of its card, and of the slice if one is held."""
        entry, seat = self.entry(place), place.seat
        attempt = entry and entry.ran
        card = attempt.cards[0] if attempt else self._books.ledger.cards.get(seat.home or "")
        return {
            **(inside.facts(attempt) if attempt else {"cards": []}),
            "cap_mib": attempt and attempt.cap_mib,
            "home": card.uuid if card else "",
            "card_mib": card and card.memory_mib,
            "cardless": [server.name for server in seat.servers.values() if not server.has_gpu],
            "notices": list(place.notices),
        }

    def publish(self, place: Place) -> None:
        place.ward.facts = self.facts(place)
        place.ward.publish(time.time())

    def outfit(self, place: Place, server: str, token: str) -> dict[str, Any]:
        """A server's variables, and what a container must be given to make sense of them."""
        seat, home, cards = place.seat, self._home, self._books.ledger.cards.values()
        facts = self.facts(place) if seat.servers[server].has_gpu else {"home": ""}
        sizes = {"COLLOQ_GPU_MEMORY_MB": "cap_mib", "COLLOQ_GPU_CARD_MB": "card_mib"}
        environment = {
            "CUDA_VISIBLE_DEVICES": facts["home"],
            "COLLOQ_GPU_CARDS": facts["home"],
            **{name: str(facts[key]) for name, key in sizes.items() if facts.get(key)},
            "COLLOQ_GPU_STATUS": str(place.ward.status_file),
            "COLLOQ_GPU_DOOR": str(home.door),
            "COLLOQ_GPU_SERVER": server,
            "COLLOQ_GPU_SERVER_TOKEN": token,
            "COLLOQ_GPU_LANGUAGE": seat.language or "en",
            MARK: seat.mark,
        }
        writable = []
        if any(card.simulated for card in cards):
            environment["COLLOQ_GPU_SIMULATED_USE"] = str(home.simulated_use)
            writable.append(str(home.simulated_use))
        return {
            "environment": environment,
            "guard": _guard.SITE,
            "readable": [
                _guard.SITE,
                str(home.door),
                str(home.open_data),
                str(place.ward.status_file.parent),
            ],
            "writable": writable,
            # All of them, because its home card can change while it runs.
            "devices": [
                card.uuid for card in cards if card.backend is Backend.LOCAL and not card.simulated
            ],
        }
