"""The service's pulse: it schedules after each change, hears the cards, and polls the jobs."""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import inf
from typing import Protocol

from ..core.cards import Card, Condition
from ..core.overuse import Conduct
from ..core.reasons import End, Reason, because
from ..gpu.feed import Feed
from ..gpu.readings import Found, Reading
from ..gpu.watchdog import Ward, Watchdog
from ..store.entries import Entry, Kind
from ..system.files import is_nearly_full
from ..system.home import Home
from .books import Books
from .inventory import Inventory
from .supervisor import Supervisor

TICK_S = 0.25
_FIRST_READING_S = 2.0
_TICKS_A_NOTICE = 8

log = logging.getLogger(__name__)


class Keeper(Protocol):
    """Looks after one kind of claim while it holds its slice."""

    def start(self, entry: Entry) -> None: ...
    def adopt(self, entry: Entry) -> None: ...
    def stop(self, claim_id: int, reason: Reason) -> None: ...
    def conduct(self, claim_id: int) -> Conduct | None: ...
    def offence(self, ward: Ward, card: Card, reason: Reason) -> None: ...
    def tick(self) -> None: ...


class Dispatcher:
    def __init__(
        self, home: Home, books: Books, inventory: Inventory, keeps_cards: Callable[[], bool]
    ) -> None:
        self._home = home
        self._books = books
        self._inventory = inventory
        self._keeps_cards = keeps_cards
        self.watchdog = Watchdog()
        self.supervisor = Supervisor(home, books, inventory, self.watchdog)
        self.keepers: dict[Kind, Keeper] = dict.fromkeys(Kind, self.supervisor)
        self.cluster_keepers: dict[tuple[str | None, Kind], Keeper] = {}  # by pool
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
        self._notices: list[str] = []
        self._ticks = 0
        self.ready = asyncio.Event()

    def keeper(self, entry: Entry) -> Keeper:
        on_cluster = self.cluster_keepers.get((entry.claim.terms.need.pool, entry.kind))
        return on_cluster or self.keepers[entry.kind]

    async def run(self, most_spares: int) -> None:
        for entry in list(self._books.live.values()):
            if (attempt := entry.ran) and attempt.remote and self._pool_is_gone(entry):
                reason = because(End.CANCELLED, case="pool_gone", pool=attempt.grant.pool)
                ended = replace(attempt, reason=reason, ended_at=time.time())
                self._books.close(ended, put_back=False)
            elif attempt:
                self.keeper(entry).adopt(entry)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._feed.run())
            await self._first_readings()
            loop = asyncio.get_running_loop()
            self._books.on_unsettled = lambda: loop.call_soon(self.settle_now)
            self._safely(self._tick)
            self.ready.set()
            tasks.create_task(self.supervisor.spares.run(most_spares, self._is_local))
            try:
                while True:
                    await asyncio.sleep(TICK_S)
                    self._safely(self._tick)
            finally:
                self.supervisor.launch_the_rest()

    def _pool_is_gone(self, entry: Entry) -> bool:
        return (entry.claim.terms.need.pool, entry.kind) not in self.cluster_keepers

    def _is_local(self, entry: Entry) -> bool:
        return self.keeper(entry) is self.supervisor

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
        for keeper in {*self.keepers.values(), *self.cluster_keepers.values()}:
            self._safely(keeper.tick)
        self._settle()
        self._ticks += 1
        if self._ticks % _TICKS_A_NOTICE == 1:
            before, self._notices = self._notices, self._inventory.notices()
            if self._books.ledger.policy.disk_full:
                self._notices.append(f"The disk of {self._home.path} is full, so no job starts.")
            for notice in set(self._notices).difference(before):
                log.warning(notice)

    def refresh_cards(self, *, keep: bool) -> None:
        self._inventory.lock_cards(keep=keep)
        self._books.set_cards(self._inventory.cards())

    def settle_now(self) -> None:
        """Start all that can start, if anything has changed."""
        self._safely(self._settle)

    def _settle(self) -> None:
        now = time.time()
        self._books.set_disk_full(is_nearly_full(self._home.path))
        if self._books.unsettled or now >= self._due:
            for entry in self._books.settle(now):
                self._safely(partial(self.keeper(entry).start, entry))
            self._due = self._books.ledger.next_change(now)

    def _on_cards(self, cards: list[Found], cause: str) -> None:
        self._inventory.discovered(cards, cause)
        self._listed.set()

    def _on_readings(self, readings: list[Reading]) -> None:
        now = time.monotonic()
        for reading in readings:
            self._inventory.health.heard(reading)
            if reading.answered and (card := self._inventory.card(reading.uuid)):
                offenders, outside_mib = self.watchdog.review(card, reading, now)
                unlisted_mib = self.watchdog.unlisted_mib.get(card.uuid, 0)
                self._inventory.note_outside(card.uuid, outside_mib, unlisted_mib)
                for ward, reason in offenders:
                    kind = Kind.SERVER if isinstance(ward.key, str) else Kind.JOB
                    self.keepers[kind].offence(ward, card, reason)
