"""The parts of a running service, put together."""

import asyncio
import time
from collections.abc import Coroutine
from enum import StrEnum

from ..formats.settings import Settings
from ..store import Store
from ..system.home import Home
from .admission import Admission
from .books import Books
from .dispatcher import Dispatcher
from .forecaster import Forecaster
from .inventory import Inventory
from .jobs import Jobs
from .people import People
from .records import Records
from .reservations import Reservations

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
        self.people = People(settings, shared=mode is Mode.SHARED)
        self.inventory = inventory = Inventory(settings, self.store.card_choices)
        self.books = books = Books(self.store, settings, inventory.pools)
        self.dispatcher = Dispatcher(home, books, inventory, self._keeps_cards)
        supervisor = self.dispatcher.supervisor
        self.reservations = Reservations(settings, books, self.people)
        self.admission = Admission(settings, books, inventory, self.dispatcher, self.reservations)
        self.jobs = Jobs(books, supervisor, self.admission)
        self.records = Records(settings, books, supervisor, Forecaster(books))
        self.stopping = asyncio.Event()
        self.last_used = time.monotonic()

    @property
    def is_busy(self) -> bool:
        return bool(self.books.live)

    def _keeps_cards(self) -> bool:
        return self.mode is not Mode.ON_DEMAND or self.is_busy

    def chores(self) -> list[Coroutine[None, None, None]]:
        """What must run for as long as the service does."""
        return [self.dispatcher.run(), self._leave_when_unwanted()]

    async def _leave_when_unwanted(self) -> None:
        """With its home deleted nobody can reach it, and a new service would share its cards."""
        while self.home.store.exists():
            if self.is_busy or self.mode is not Mode.ON_DEMAND:
                self.last_used = time.monotonic()
            elif time.monotonic() - self.last_used > IDLE_S:
                break
            await asyncio.sleep(1)
        self.stopping.set()
