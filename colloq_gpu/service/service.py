"""The parts of a running service, put together."""

import asyncio
import time
from collections.abc import Coroutine
from enum import StrEnum

from ..formats.settings import Settings
from ..store import Store
from ..store.entries import Kind
from ..system.home import Home
from .admission import Admission
from .books import Books
from .clusters.keeper import ClusterKeeper
from .clusters.servers import ClusterServers
from .competitions.catalogue import Competitions
from .competitions.judge import Judge
from .competitions.results import Results
from .competitions.submissions import Submissions
from .dispatcher import Dispatcher
from .forecaster import Forecaster
from .inventory import Inventory
from .jobs import Jobs
from .people import People
from .records import Records
from .reservations import Reservations
from .retention import clear_old_files
from .seats.hub import HubWatch
from .seats.keeper import SliceKeeper
from .seats.room import Room
from .seats.servers import Servers
from .seats.slices import Slices

IDLE_S = 120


class Mode(StrEnum):
    ON_DEMAND = "on_demand"  # private: a command started it, and it leaves when it is idle
    PRIVATE = "private"
    SHARED = "shared"


class Service:
    def __init__(
        self, home: Home, settings: Settings, fingerprint: dict[str, str], mode: Mode
    ) -> None:
        self.home = home
        self.settings = settings
        self.fingerprint = fingerprint
        self.mode = mode
        self.store = Store(home.store)
        seats = self.store.seats.all()
        self.people = People(settings, seats, shared=mode is Mode.SHARED)
        self.inventory = inventory = Inventory(settings, self.store.card_choices)
        self.books = books = Books(self.store, settings, inventory.pools)
        self.dispatcher = Dispatcher(home, books, inventory, self._keeps_cards)
        dispatcher, forecaster = self.dispatcher, Forecaster(books)
        self.forecaster = forecaster
        self.reservations = Reservations(settings, books, self.people)
        self.admission = Admission(
            settings, books, inventory, dispatcher, self.reservations, self.people
        )
        self.jobs = Jobs(settings, books, dispatcher, self.admission, self.people)
        self.records = Records(settings, books, dispatcher, forecaster)
        self.room = room = Room(home, settings, books, dispatcher.watchdog, seats)
        dispatcher.keepers[Kind.SERVER] = keeper = SliceKeeper(settings, books, inventory, room)
        self.slices = Slices(settings, books, dispatcher, self.admission, forecaster, room, keeper)
        self.cluster_servers = remote = ClusterServers(
            settings, books, dispatcher, self.admission, self.reservations, self.people, room
        )
        self.servers = Servers(
            settings, books, inventory, self.reservations, room, self.slices, remote
        )
        for pool in settings.clusters:
            jobs = ClusterKeeper(home, settings, pool, books, dispatcher.supervisor)
            for kind in Kind:
                dispatcher.cluster_keepers[pool, kind] = remote if kind is Kind.SERVER else jobs
        self.competitions = competitions = Competitions(home, settings, books)
        self.judge = judge = Judge(settings, books, dispatcher.supervisor, competitions)
        self.submissions = Submissions(settings, books, self.admission, competitions, judge)
        self.results = Results(settings, books, self.records, competitions, judge)
        self.hub = HubWatch(self.store.notes, room, self.servers, remote)
        self.console_url: str | None = None  # where people reach the pages,
        self.local_url: str | None = None  # and where the Hub's proxy does
        self.stopping = asyncio.Event()
        self.last_used = time.monotonic()

    @property
    def is_busy(self) -> bool:
        return bool(self.books.live or self.room.places or self.judge.unjudged)

    def _keeps_cards(self) -> bool:
        return self.mode is not Mode.ON_DEMAND or self.is_busy

    def chores(self) -> list[Coroutine[None, None, None]]:
        """What must run for as long as the service does."""
        return [
            self.dispatcher.run(self.settings.warm_kernels),
            self.hub.run(),
            self.judge.run(),
            clear_old_files(self.home, self.settings, self.store),
            self._leave_when_unwanted(),
        ]

    async def _leave_when_unwanted(self) -> None:
        """With its home deleted nobody can reach it, and a new service would share its cards."""
        while self.home.store.exists():
            if self.is_busy or self.mode is not Mode.ON_DEMAND:
                self.last_used = time.monotonic()
            elif time.monotonic() - self.last_used > IDLE_S:
                break
            await asyncio.sleep(1)
        self.stopping.set()
