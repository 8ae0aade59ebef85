"""The service's pulse: it schedules after each change, hears the cards, and polls the jobs."""

import asyncio
import logging
import time
from collections.abc import Callable
from math import inf

from ..core.cards import Condition
from ..gpu.feed import Feed
from ..gpu.readings import Found, Reading
from ..gpu.watchdog import Watchdog
from ..system.home import Home
from .books import Books
from .inventory import Inventory
from .supervisor import Supervisor

TICK_S = 0.25
_FIRST_READING_S = 2.0

log = logging.getLogger(__name__)


class Dispatcher:
    def __init__(
        self, home: Home, books: Books, inventory: Inventory, keeps_cards: Callable[[], bool]
    ) -> None:
        self._books = books
        self._inventory = inventory
        self._keeps_cards = keeps_cards
        self._watchdog = Watchdog()
        self.supervisor = Supervisor(home, books, inventory, self._watchdog)
        self._feed = Feed(
            real=inventory.has_real_cards,
            simulated=inventory.simulated,
            folder=home.simulated_use,
            on_cards=self._on_cards,
            on_readings=self._on_readings,
            in_trouble=inventory.in_trouble,
        )
        self._listed = asyncio.Event()
        self._due = inf
        self._last_trouble = ""
        self.ready = asyncio.Event()

    async def run(self) -> None:
        for entry in self._books.live.values():
            if entry.ran:
                self.supervisor.adopt(entry)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._feed.run())
            await self._first_readings()
            loop = asyncio.get_running_loop()
            self._books.on_unsettled = lambda: loop.call_soon(self.settle_now)
            self._safely(self._tick)
            self.ready.set()
            while True:
                await asyncio.sleep(TICK_S)
                self._safely(self._tick)

    async def _first_readings(self) -> None:
        """Until then we do not know what strangers hold, so nothing could be admitted."""
        await self._listed.wait()
        give_up = time.monotonic() + _FIRST_READING_S
        while time.monotonic() < give_up and any(
            card.condition is Condition.SILENT for card in self._inventory.cards().values()
        ):
            await asyncio.sleep(0.005)

    def _safely(self, step: Callable[[], None]) -> None:
        """A full disk must not end the watch. The next tick tries again."""
        try:
            step()
        except Exception as error:
            if repr(error) != self._last_trouble:
                self._last_trouble = repr(error)
                log.exception("A step failed, and will be tried again")

    def _tick(self) -> None:
        self._inventory.health.tick(TICK_S)
        self.refresh_cards(keep=self._keeps_cards())
        self.supervisor.tick()
        self._settle()

    def refresh_cards(self, *, keep: bool) -> None:
        self._inventory.lock_cards(keep=keep)
        self._books.set_cards(self._inventory.cards())

    def settle_now(self) -> None:
        """Start all that can start, if anything has changed."""
        self._safely(self._settle)

    def _settle(self) -> None:
        now = time.time()
        if self._books.unsettled or now >= self._due:
            for entry in self._books.settle(now):
                self.supervisor.start(entry)
            self._due = self._books.ledger.next_change(now)

    def _on_cards(self, cards: list[Found], cause: str) -> None:
        self._inventory.discovered(cards, cause)
        self._listed.set()

    def _on_readings(self, readings: list[Reading]) -> None:
        now = time.monotonic()
        for reading in readings:
            self._inventory.health.heard(reading)
            if reading.answered and (card := self._inventory.card(reading.uuid)):
                offenders, outside_mib = self._watchdog.review(card, reading, now)
                self._inventory.note_outside(card.uuid, outside_mib)
                for ward, reason in offenders:
                    self.supervisor.stop(ward.claim_id, reason)
