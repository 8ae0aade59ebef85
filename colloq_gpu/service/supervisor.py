"""Looks after running jobs: starts or adopts each runner, stops it, and takes its verdict."""

import asyncio
import json
import logging
import os
import signal
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace

from .. import _guard
from ..backends import inside, specs
from ..backends.local import LocalRun
from ..core.cards import Card, Condition
from ..core.overuse import Conduct, Trace
from ..core.reasons import End, Reason, because
from ..gpu.watchdog import Ward, Watchdog
from ..runner.contract import AttemptFolder, Result, Spec
from ..store.entries import Attempt, Entry
from ..system.files import make_folder, read_json, write_atomically, write_json
from ..system.home import Home
from .books import Books
from .inventory import Inventory
from .lines import LANES, Line
from .spares import Spares, starts_a_kernel_here
from .verdicts import verdict

_OWN_FAILURES = (End.CELL_ERROR, End.EXIT_CODE, End.KERNEL_DIED)
# The runner enforces the time limit. This is for one that has been frozen.
_BACKSTOP_S = 30
_LANE_S = 5  # for which one kernel's start may hold up the next
# How long a job may wait for its turn to start, and how much of its time limit that may be.
_IN_LINE_S, _IN_LINE_SHARE = 10, 0.1

log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Running:
    entry: Entry
    attempt: Attempt
    run: LocalRun
    ward: Ward
    give_up_at: float  # monotonic
    result: Result | None = None  # kept until the store has taken it
    line: Line | None = None
    was_spare: bool = False


class Supervisor:
    def __init__(self, home: Home, books: Books, inventory: Inventory, watchdog: Watchdog) -> None:
        self._home = home
        self._books = books
        self._inventory = inventory
        self._watchdog = watchdog
        self._running: dict[int, _Running] = {}
        self._in_line: list[_Running] = []  # they have their slices, and wait for a CPU
        self.spares = Spares(home, books, watchdog, self._describe, self._advance)
        books.mark_for = self.spares.promise

    def folder(self, claim_id: int, attempt: int) -> AttemptFolder:
        return AttemptFolder(self._home.jobs / str(claim_id) / str(attempt))

    def conduct(self, claim_id: int) -> Conduct | None:
        running = self._running.get(claim_id)
        return running.ward.conduct if running else None

    def trace(self, entry: Entry) -> Trace:
        if conduct := self.conduct(entry.id):
            return conduct.trace
        stored = entry.ran and read_json(self.folder(entry.id, entry.ran.number).trace)
        return Trace(**stored or {})

    def spec(self, entry: Entry, attempt: Attempt, environment: dict[str, str]) -> Spec:
        folder = self.folder(entry.id, attempt.number)
        return specs.build(entry, attempt, environment, folder, self._places(folder))

    def _describe(self, entry: Entry, attempt: Attempt, folder: AttemptFolder) -> Spec:
        assert entry.work
        environment = json.loads(self._books.store.claims.blob(entry.work.environment))
        return specs.build(entry, attempt, environment, folder, self._places(folder))

    def _places(self, folder: AttemptFolder) -> inside.Places:
        return inside.Places(_guard.SITE, str(folder.status), str(self._home.simulated_use))

    def adopt(self, entry: Entry) -> None:
        """Watch an attempt that an earlier service started, or was about to."""
        running = self._track(entry)
        running.ward.conduct.peak_mib = (read_json(running.ward.status_file) or {}).get("peak_mib")
        running.ward.since = 0

    def start(self, entry: Entry) -> None:
        assert entry.attempt
        self.folder(entry.id, entry.attempt.number).clear()
        if spare := self.spares.take(entry.attempt.mark):
            self._hand_over(self._track(entry, spare.run), spare.line)
        else:
            self._start_cold(self._track(entry))

    def _furnish(self, running: _Running) -> None:
        folder, work = running.run.folder, running.entry.work
        assert work
        write_json(folder.status, running.ward.facts, mode=0o644)
        if work.notebook:
            write_atomically(folder.notebook, self._books.store.claims.blob(work.notebook))

    def _hand_over(self, running: _Running, line: Line) -> None:
        run, folder = running.run, self.folder(running.entry.id, running.attempt.number)
        running.line, running.was_spare = line, True
        self._poll_when_it_ends(running)
        try:
            make_folder(folder.path.parent, 0o711)
            run.move(folder)
            folder.write_spec(self._describe(running.entry, running.attempt, folder))
            self._furnish(running)
            line.grant(run)
        except OSError:
            line.close()

    def _start_cold(self, running: _Running) -> None:
        with self._starting(running):
            make_folder(running.run.folder.path.parent, 0o711)
            running.run.folder.make()
            self._furnish(running)
            if starts_a_kernel_here(running.entry):
                self._in_line.append(running)
                self._advance()
            else:
                self._launch(running)

    @contextmanager
    def _starting(self, running: _Running) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            log.warning("Could not start job %d: %s", running.entry.id, error)
            running.run.folder.discard_inputs()
            running.result = Result(because(End.NEVER_LAUNCHED), time.time())

    def _launch(self, running: _Running) -> None:
        with self._starting(running):
            spec = self._describe(running.entry, running.attempt, running.run.folder)
            if starts_a_kernel_here(running.entry):
                spec = replace(spec, waited_s=time.monotonic() - running.ward.since)
                running.line = Line(running.run, spec, self._advance, spare=False)
            else:
                running.run.launch(spec)
            self._poll_when_it_ends(running)

    def _advance(self) -> None:
        """Start kernels in the order of their grants, and then spare ones."""
        lines = (running.line for running in self._running.values())
        free = LANES - sum(line.is_starting(_LANE_S) for line in lines if line)
        for running in self._in_line.copy():
            patience_s = min(_IN_LINE_S, running.entry.claim.terms.limit_s * _IN_LINE_SHARE)
            if free > 0 or time.monotonic() - running.ward.since > patience_s:
                free -= 1
                self._in_line.remove(running)
                self._launch(running)
        self.spares.fill(free)

    def launch_the_rest(self) -> None:
        """For a service that is leaving: the next would have to put them back."""
        while self._in_line:
            self._launch(self._in_line.pop(0))

    def _track(self, entry: Entry, run: LocalRun | None = None) -> _Running:
        attempt, work = entry.attempt, entry.work
        assert attempt and work
        folder = self.folder(entry.id, attempt.number)
        run = run or LocalRun(folder, attempt.mark, work.account.uid)
        conduct = Conduct({share.card: share for share in attempt.grant.shares})
        now = time.monotonic()
        ward = Ward(entry.id, run.family, conduct, folder.status, inside.facts(attempt), now)
        left_s = max(0, attempt.grant.deadline - time.time())
        running = _Running(entry, attempt, run, ward, now + left_s + _BACKSTOP_S)
        self._running[entry.id] = running
        self._watchdog.watch(ward)
        return running

    def _poll_when_it_ends(self, running: _Running) -> None:
        """Sooner than the next tick would, so that the slice does not stand idle."""
        loop = asyncio.get_running_loop()

        def ended(descriptor: int) -> None:
            loop.remove_reader(descriptor)
            os.close(descriptor)
            if self._running.get(running.entry.id) is running:
                with suppress(sqlite3.Error):  # the next tick tries again, and tells the admin
                    self._poll(running)

        with suppress(OSError, AttributeError):  # Linux before 5.3
            assert running.run.pid
            descriptor = os.pidfd_open(running.run.pid)
            loop.add_reader(descriptor, ended, descriptor)

    def stop(self, claim_id: int, reason: Reason) -> None:
        running = self._running[claim_id]
        if running in self._in_line:
            self._in_line.remove(running)
        running.run.stop(reason)
        if reason.code is End.OVER_SLICE:  # its neighbours cannot wait for the runner
            for process in running.ward.on_cards:
                process.signal(signal.SIGKILL)

    def offence(self, ward: Ward, card: Card, reason: Reason) -> None:
        if int(ward.key) in self._running:
            self.stop(int(ward.key), reason)
        else:
            self.spares.offence(ward)

    def tick(self) -> None:
        for running in list(self._running.values()):
            for card in running.attempt.cards:
                unwatched = card.simulated and not self._inventory.card(card.uuid)
                if self._inventory.health.condition(card.uuid) is Condition.LOST and not unwatched:
                    self.stop(running.entry.id, because(End.CARD_LOST, card=card.index))
            conduct = running.ward.conduct
            conduct.trace.add(time.time() - running.attempt.grant.start, conduct.used_mib)
            if time.monotonic() > running.give_up_at:
                limit_s = running.entry.claim.terms.limit_s
                self.stop(running.entry.id, because(End.TIMED_OUT, limit_s=limit_s))
            if running not in self._in_line:
                self._poll(running)
        self.spares.tick()
        self._advance()

    def _poll(self, running: _Running) -> None:
        running.result = running.result or running.run.poll()
        if not running.result:
            return
        if running.line:
            running.line.close()
        if (
            running.was_spare
            and running.result.reason
            and running.result.reason.code is End.NEVER_LAUNCHED
        ):
            running.run.folder.clear()  # it failed before any of the job had run
            self.start(running.entry)
            return
        reason, put_back = self._judge(running, running.result.reason)
        attempt = replace(
            running.attempt,
            peak_mib=running.ward.conduct.peak_mib,
            reason=reason,
            ended_at=running.result.ended_at,
        )
        with suppress(OSError):
            write_json(running.run.folder.trace, asdict(running.ward.conduct.trace))
        self._books.close(attempt, put_back=put_back)
        del self._running[running.entry.id]
        self._watchdog.forget(running.entry.id)

    def _judge(self, running: _Running, reason: Reason | None) -> tuple[Reason | None, bool]:
        """The attempt's verdict, and whether the job is owed another."""
        if reason is None:
            return None, False
        cards = running.attempt.cards
        failing = [card for card in cards if self._inventory.health.is_failing(card.uuid)]
        if failing and reason.code in _OWN_FAILURES:
            reason = because(End.CARD_LOST, card=failing[0].index)
        crowded = running.ward.conduct.was_crowded(time.monotonic())
        setbacks = self._books.store.claims.setbacks(running.entry.claim)
        return verdict(running.entry.kind, running.attempt, reason, setbacks, crowded=crowded)
