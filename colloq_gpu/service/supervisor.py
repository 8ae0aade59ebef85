"""Looks after running jobs: starts or adopts each runner, stops it, and takes its verdict."""

import asyncio
import json
import logging
import os
import signal
import time
from contextlib import suppress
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
from .verdicts import verdict

_OWN_FAILURES = (End.CELL_ERROR, End.EXIT_CODE, End.KERNEL_DIED)
# The runner enforces the time limit. This is for one that has been frozen.
_BACKSTOP_S = 30

log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Running:
    entry: Entry
    attempt: Attempt
    run: LocalRun
    ward: Ward
    give_up_at: float  # monotonic
    result: Result | None = None  # kept until the store has taken it


class Supervisor:
    def __init__(self, home: Home, books: Books, inventory: Inventory, watchdog: Watchdog) -> None:
        self._home = home
        self._books = books
        self._inventory = inventory
        self._watchdog = watchdog
        self._running: dict[int, _Running] = {}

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
        places = inside.Places(_guard.SITE, str(folder.status), str(self._home.simulated_use))
        return specs.build(entry, attempt, environment, folder, places)

    def adopt(self, entry: Entry) -> None:
        """Watch an attempt that an earlier service started, or was about to."""
        running = self._track(entry)
        running.ward.conduct.peak_mib = (read_json(running.ward.status_file) or {}).get("peak_mib")
        running.ward.since = 0

    def start(self, entry: Entry) -> None:
        assert entry.work and entry.attempt
        work, blob = entry.work, self._books.store.claims.blob
        folder = self.folder(entry.id, entry.attempt.number)
        folder.clear()
        running = self._track(entry)
        try:
            for path in (folder.path.parent, folder.path):
                make_folder(path, 0o711)
            make_folder(folder.status.parent, 0o755)
            write_json(folder.status, running.ward.facts, mode=0o644)
            if work.notebook:
                write_atomically(folder.notebook, blob(work.notebook))
            spec = self.spec(entry, entry.attempt, json.loads(blob(work.environment)))
            self._poll_when_it_ends(running, running.run.launch(spec))
        except OSError as error:
            log.warning("Could not start job %d: %s", entry.id, error)
            running.result = Result(because(End.NEVER_LAUNCHED), time.time())

    def _track(self, entry: Entry) -> _Running:
        attempt, work = entry.attempt, entry.work
        assert attempt and work
        folder = self.folder(entry.id, attempt.number)
        run = LocalRun(folder, attempt.mark, work.account.uid)
        conduct = Conduct({share.card: share for share in attempt.grant.shares})
        now = time.monotonic()
        ward = Ward(entry.id, run.family, conduct, folder.status, inside.facts(attempt), now)
        left_s = max(0, attempt.grant.deadline - time.time())
        running = _Running(entry, attempt, run, ward, now + left_s + _BACKSTOP_S)
        self._running[entry.id] = running
        self._watchdog.watch(ward)
        return running

    def _poll_when_it_ends(self, running: _Running, pid: int) -> None:
        """Sooner than the next tick would, so that the slice does not stand idle."""
        loop = asyncio.get_running_loop()

        def ended(descriptor: int) -> None:
            loop.remove_reader(descriptor)
            os.close(descriptor)
            if self._running.get(running.entry.id) is running:
                self._poll(running)

        with suppress(OSError, AttributeError):  # Linux before 5.3
            descriptor = os.pidfd_open(pid)
            loop.add_reader(descriptor, ended, descriptor)

    def stop(self, claim_id: int, reason: Reason) -> None:
        running = self._running[claim_id]
        running.run.stop(reason)
        if reason.code is End.OVER_SLICE:  # its neighbours cannot wait for the runner
            for process in running.ward.on_cards:
                process.signal(signal.SIGKILL)

    def offence(self, ward: Ward, card: Card, reason: Reason) -> None:
        self.stop(int(ward.key), reason)

    def tick(self) -> None:
        for running in list(self._running.values()):
            for card in running.attempt.cards:
                unwatched = card.simulated and not self._inventory.card(card.uuid)
                if self._inventory.health.condition(card.uuid) is Condition.LOST and not unwatched:
                    running.run.stop(because(End.CARD_LOST, card=card.index))
            conduct = running.ward.conduct
            conduct.trace.add(time.time() - running.attempt.grant.start, conduct.used_mib)
            if time.monotonic() > running.give_up_at:
                running.run.stop(because(End.TIMED_OUT, limit_s=running.entry.claim.terms.limit_s))
            self._poll(running)

    def _poll(self, running: _Running) -> None:
        running.result = running.result or running.run.poll()
        if not running.result:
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
