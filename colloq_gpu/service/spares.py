"""Spare runners, whose kernels start while their notebooks wait for a slice.

A spare is made for a grant that the forecast expects, and knows nothing of that job but how its
kernel starts. So it serves the first grant whose kernel would start in just the same way, once.
"""

import asyncio
import logging
import os
import secrets
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from math import inf
from typing import NamedTuple

from ..backends.local import LocalRun
from ..core.cards import Condition
from ..core.claims import Claim, Grant, Share
from ..core.overuse import Conduct
from ..core.reasons import End, because
from ..core.units import MINUTE
from ..gpu.watchdog import Ward, Watchdog
from ..runner.contract import AttemptFolder, Spec
from ..store.entries import Attempt, Entry
from ..system.files import make_folder
from ..system.home import Home
from ..system.processes import available_ram_share
from .books import Books
from .forecaster import next_grants
from .lines import LANES, Line

_OLDEST_S = 10 * MINUTE  # its Python's packages may have been upgraded since
_START_S = 30
_LEAST_RAM_SHARE = 0.25
_REST_S = 0.2
_RESTS_A_PLAN = 10  # so that a long queue's forecasts take a tenth of the service at most

log = logging.getLogger(__name__)


class _Wish(NamedTuple):
    likeness: str
    entry: Entry
    attempt: Attempt


@dataclass(eq=False)
class Spare:
    likeness: str
    mark: str
    run: LocalRun
    line: Line
    ward: Ward  # it has no slice, so any use of a card is an offence
    promised: bool = False


def starts_a_kernel_here(entry: Entry) -> bool:
    """A container's engine has a pace of its own, and an image may run anything as it starts."""
    work = entry.work
    return bool(work and work.notebook and not work.box and not (work.walls and work.walls.engine))


class Spares:
    def __init__(
        self,
        home: Home,
        books: Books,
        watchdog: Watchdog,
        describe: Callable[[Entry, Attempt, AttemptFolder], Spec],
        on_up: Callable[[], None],
    ) -> None:
        self._folder = home.spares
        self._books = books
        self._watchdog = watchdog
        self._describe = describe
        self._on_up = on_up
        self._most = 0
        self._wishes: list[_Wish] = []
        self._spares: list[Spare] = []
        self._failed_at: dict[str, float] = {}  # by likeness
        self._keys = count(-1, -1)  # for the watchdog, which knows jobs by their ids
        self._leaving = list(self._left_behind())

    def _left_behind(self) -> Iterator[LocalRun]:
        for folder in map(AttemptFolder, self._folder.glob("*")):
            with suppress(ValueError):
                if spec := folder.read_spec():
                    yield LocalRun(folder, spec.mark, spec.account.uid)
                    continue
            folder.clear()

    async def run(self, most: int, is_local: Callable[[Entry], bool]) -> None:
        """Follow the queue."""
        while most:
            version, began = self._books.version, time.process_time()
            try:
                await self._plan(most, is_local)
            except Exception:  # jobs start without spares too
                log.exception("Could not plan the spare kernels")
            await asyncio.sleep(max(_REST_S, (time.process_time() - began) * _RESTS_A_PLAN))
            await self._books.wait_for_news(version, MINUTE)

    async def _plan(self, most: int, is_local: Callable[[Entry], bool]) -> None:
        books, now = self._books, time.time()

        def suits(claim: Claim) -> bool:
            entry = books.live.get(claim.id)
            is_ready = claim.id in books.ledger.waiting and not books.ledger.held_back(claim, now)
            return bool(entry and is_ready and starts_a_kernel_here(entry) and is_local(entry))

        self._most = min(most, max(1, len(books.ledger.grants)))
        expected = [g for g in await next_grants(books, suits, self._most) if suits(g.claim)]
        wishes = list(filter(None, map(self._wish, expected)))
        # Nobody knows which slice frees first, so the next in line gets one on each card.
        for grant in self._elsewhere(expected[0]) if expected else ():
            if len(wishes) >= self._most:
                break
            if (wish := self._wish(grant)) and all(wish.likeness != w.likeness for w in wishes):
                wishes.append(wish)
        self._wishes = wishes
        for spare in self._spares.copy():
            if all(spare.likeness != wish.likeness for wish in wishes):
                self._dismiss(spare)
        self._on_up()

    def _elsewhere(self, grant: Grant) -> Iterator[Grant]:
        need = grant.claim.terms.need
        for card in self._books.ledger.cards.values() if need.cards == 1 else ():
            size = card.pool == grant.pool and need.size_on(card)
            if size and card.condition is Condition.READY:
                yield replace(grant, shares=(Share(card.uuid, size, size == card.capacity),))

    def _wish(self, grant: Grant) -> _Wish | None:
        if any(share.card not in self._books.ledger.cards for share in grant.shares):
            return None
        entry, attempt = self._books.live[grant.claim.id], self._books.attempt_for(grant)
        likeness = self._likeness(entry, attempt)
        return _Wish(likeness, entry, attempt) if likeness else None

    def _blank_spec(self, entry: Entry, attempt: Attempt, folder: AttemptFolder) -> Spec:
        """Less all that is read only at the grant."""
        return replace(
            self._describe(entry, attempt, folder), limit_s=0, output=None, parameters={}
        )

    def _likeness(self, entry: Entry, attempt: Attempt) -> str | None:
        """All that a kernel's start depends on, but for what is made up for each one."""
        assert entry.work
        mounts = entry.work.walls.mounts if entry.work.walls else []
        try:
            spec = self._blank_spec(entry, replace(attempt, mark=""), AttemptFolder(self._folder))
            # A mount keeps the folder that it was made of, even if another has taken its name.
            sources = [os.stat(mount.source) for mount in mounts if mount.source]
        except OSError:
            return None
        spec = replace(spec, sandbox=spec.sandbox and replace(spec.sandbox, number=0))
        return repr((spec, [(source.st_dev, source.st_ino) for source in sources]))

    def promise(self, entry: Entry) -> str | None:
        """The mark of a spare for this grant, which is about to be stored with that mark."""
        assert entry.attempt
        if self._spares and starts_a_kernel_here(entry):
            likeness = self._likeness(entry, entry.attempt)
            for spare in self._spares:
                if spare.likeness == likeness and not spare.promised and not spare.run.has_exited:
                    spare.promised = True
                    return spare.mark
        return None

    def take(self, mark: str) -> Spare | None:
        if spare := next((spare for spare in self._spares if spare.mark == mark), None):
            self._forget(spare)
            self._wishes = []  # they are out of date
        return spare

    def _forget(self, spare: Spare) -> None:
        self._spares.remove(spare)
        self._watchdog.forget(spare.ward.key)

    def _dismiss(self, spare: Spare) -> None:
        self._forget(spare)
        spare.line.close()
        spare.run.stop(because(End.CANCELLED))
        self._leaving.append(spare.run)

    def offence(self, ward: Ward) -> None:
        for spare in [spare for spare in self._spares if spare.ward is ward]:
            log.warning("A kernel used a card before its job had one, and was stopped.")
            for process in ward.on_cards:
                process.signal(signal.SIGKILL)
            self._failed_at[spare.likeness] = time.monotonic()
            self._dismiss(spare)

    def tick(self) -> None:
        now, ledger = time.monotonic(), self._books.ledger
        self._failed_at = {key: at for key, at in self._failed_at.items() if now - at < _OLDEST_S}
        self._wishes = [wish for wish in self._wishes if wish.entry.id in ledger.waiting]
        for spare in list(self._spares):
            if has_failed := spare.run.has_exited:
                self._failed_at[spare.likeness] = now
            if has_failed or spare.promised or spare.line.age_s > _OLDEST_S:
                self._dismiss(spare)
        for run in [run for run in self._leaving if run.poll()]:
            run.folder.clear()
            self._leaving.remove(run)

    def fill(self, lanes: int) -> None:
        """Start what is wished for, in at most this many lanes."""
        lanes = min(lanes, LANES - sum(spare.line.is_starting(_START_S) for spare in self._spares))
        unclaimed = Counter(spare.likeness for spare in self._spares)
        for wish in self._wishes:
            unclaimed[wish.likeness] -= 1
            if unclaimed[wish.likeness] >= 0 or wish.likeness in self._failed_at:
                continue
            if lanes <= 0 or available_ram_share() < _LEAST_RAM_SHARE or not self._make_room():
                return
            lanes -= 1
            self._start(wish)

    def _make_room(self) -> bool:
        surplus = Counter(spare.likeness for spare in self._spares)
        surplus.subtract(wish.likeness for wish in self._wishes)
        for spare in reversed(self._spares.copy()):
            if len(self._spares) >= self._most and surplus[spare.likeness] > 0:
                surplus[spare.likeness] -= 1
                self._dismiss(spare)
        return len(self._spares) < self._most

    def _start(self, wish: _Wish) -> None:
        mark = secrets.token_hex(24)
        folder = AttemptFolder(self._folder / mark[-16:])
        try:
            spec = self._blank_spec(wish.entry, replace(wish.attempt, mark=mark), folder)
            make_folder(self._folder, 0o711)
            folder.make()
            run = LocalRun(folder, mark, spec.account.uid)
            line = Line(run, spec, self._on_up, spare=True)
        except OSError:
            self._failed_at[wish.likeness] = time.monotonic()
            folder.clear()
            return
        ward = Ward(next(self._keys), run.family, Conduct({}), folder.status, {}, inf)
        self._watchdog.watch(ward)
        self._spares.append(Spare(wish.likeness, mark, run, line, ward))
