"""One attempt on a cluster, from its hand-over until nothing of it is left there."""

import asyncio
import logging
import os
import time
from contextlib import suppress
from dataclasses import replace
from math import inf

from ...clusters import report
from ...clusters.engine import Declined, Engine, Launch, NoAnswer, Phase, Sighting
from ...clusters.exchange import NODE_LOG, REPORT, TAKEN, Exchange
from ...clusters.report import MOST_REPORT_BYTES, Report
from ...core.errors import Refusal
from ...core.overuse import Conduct
from ...core.reasons import DEFERRALS, End, Reason, Wait, because
from ...runner.contract import AttemptFolder
from ...runner.log import MOST_LOG_BYTES
from ...runner.verdicts import last_line
from ...store.entries import Attempt
from .parcels import Parcel

_PULSE_S = 0.25
_SETTLE_S = 3.0  # for a request whose reply was lost to take effect
_OWN_WAY_S = 20.0  # for a runner to stop its job and save it, before the cluster is asked to
_ASK_AGAIN_S = 5.0
_FORCE_S = 180.0  # a Pod on a node that is lost would never go
_BACKSTOP_S = 120.0
_SLOW_FILES_S = 5.0  # a network's file system may show the last report late
_MOST_COPIED_BYTES = MOST_LOG_BYTES + (64 << 10)

log = logging.getLogger(__name__)


class ClusterRun:
    def __init__(
        self,
        engine: Engine,
        launch: Launch,
        exchange: Exchange,
        parcel: Parcel,
        folder: AttemptFolder,
        attempt: Attempt,
    ) -> None:
        assert attempt.remote
        self._engine, self._launch, self._exchange, self._parcel = engine, launch, exchange, parcel
        self._stop = folder.read_stop()
        self._stop_by = time.monotonic() + _OWN_WAY_S if self._stop else inf
        self._asked_at = self._starting_since = self._waiting_since = inf
        self._report: Report | None = None
        self._last: Sighting | None = None
        self._clusters_reason: Reason | None = None
        self.name, self.folder = launch.name, folder
        self.remote, self.cap_mib = attempt.remote, attempt.cap_mib
        self.started_at = attempt.grant.start
        # On a clock that nobody can step.
        self._began = time.monotonic() - max(0, time.time() - self.started_at)
        self.conduct = Conduct({})
        self.waiting: tuple[Reason, float | None] = because(Wait.IN_CLUSTER), None

    def begin(self, *, adopted: bool) -> None:
        self._task = asyncio.create_task(self._persist(adopted=adopted))

    async def _persist(self, *, adopted: bool) -> Reason | None:
        """A fault of ours must not give up a job that the cluster may be running."""
        while True:
            try:
                return await self._see_through(adopted=adopted)
            except Exception:
                log.exception("Could not follow %s, and will try again", self.name)
            adopted = True
            await asyncio.sleep(_OWN_WAY_S)

    @property
    def has_ended(self) -> bool:
        return self._task.done()

    @property
    def outcome(self) -> Reason | None:
        """A cancel that came too late to stop it still keeps it from being put back."""
        reason = self._task.result()
        return self._stop if reason and self._stop and self._stop.code is End.CANCELLED else reason

    @property
    def without_a_node_s(self) -> float:
        waits = self._last and self._last.phase is Phase.WAITING
        return time.monotonic() - self._waiting_since if waits else 0

    @property
    def crowded(self) -> bool:
        return bool(self._report and self._report.crowded)

    def stop(self, reason: Reason) -> None:
        if not self._stop or (self._stop.code in DEFERRALS and reason.code is End.CANCELLED):
            self._stop, self._stop_by = reason, time.monotonic() + _OWN_WAY_S
            with suppress(OSError):
                self.folder.write_stop(reason)

    def clear_up(self) -> None:
        """Only once the verdict is stored: until then a new service must find the report."""
        asyncio.get_running_loop().run_in_executor(None, self._exchange.remove)

    async def _see_through(self, *, adopted: bool) -> Reason | None:
        try:
            await self._hand_over(unsure=adopted)
        except Declined as declined:
            return self._stop or declined.reason
        await self._follow()
        reason = await self._conclude()
        while True:
            with suppress(NoAnswer):
                await self._engine.remove(self.name)
                return reason
            await asyncio.sleep(_ASK_AGAIN_S)

    async def _hand_over(self, *, unsure: bool) -> None:
        while not (unsure and await self._has_arrived()):
            if self._stop:
                raise Declined(self._stop)
            try:
                await asyncio.to_thread(self._parcel.pack, self._exchange)
                await self._engine.submit(self._launch)
                return
            except NoAnswer as error:
                unsure, self.waiting = True, (because(Wait.CLUSTER_SILENT, error=str(error)), None)
            except Refusal as refusal:
                raise Declined(because(End.CANNOT_START, error=refusal.message)) from None
            except OSError as error:
                log.warning("Could not hand over %s: %s", self.name, error)
                code = End.START_FAILED if self._launch.work.script else End.DEFERRED
                raise Declined(
                    because(code, error=f"{error.filename}: {error.strerror}.")
                ) from None

    async def _has_arrived(self) -> bool:
        """It has not only if two answers, some time apart, both lack it."""
        absences = 0
        while not (self.remote.id or await asyncio.to_thread(self._exchange.read, TAKEN, 0) == b""):
            await self._engine.look()
            if (seen := self._engine.seen) is None:
                self.waiting = because(Wait.CLUSTER_SILENT, error=self._engine.trouble), None
            elif self.name in seen:
                break
            absences = 0 if seen is None else absences + 1
            if absences == 2:
                return False
            await asyncio.sleep(_SETTLE_S)
        return True

    async def _follow(self) -> None:
        """Until the cluster itself says that it has ended, or no longer knows it."""
        while True:
            await self._hear_the_node()
            ending = self._stop or (self._report and self._report.ended)
            known = self.name in (self._engine.seen or ())
            if not known or (ending and self._engine.is_polled):
                await self._engine.look()
            if (seen := self._engine.seen) is None:
                self.waiting = because(Wait.CLUSTER_SILENT, error=self._engine.trouble), None
            elif sighting := seen.get(self.name):
                self._note(sighting)
                if sighting.phase is Phase.ENDED:
                    return
                await self._hasten_its_end(sighting)
            elif not known:
                self._clusters_reason = self._clusters_reason or self._engine.vanished
                return
            await asyncio.sleep(_PULSE_S)

    def _note(self, sighting: Sighting) -> None:
        now, self._last = time.monotonic(), sighting
        self.remote = replace(self.remote, id=sighting.id, node=sighting.node or self.remote.node)
        self.waiting = because(Wait.IN_CLUSTER), None
        self._waiting_since = min(now, self._waiting_since)
        if not sighting.reason:
            return
        if sighting.phase is Phase.HOPELESS:
            self.stop(sighting.reason)
        elif sighting.phase in (Phase.RUNNING, Phase.ENDED):
            self._clusters_reason = self._clusters_reason or sighting.reason
        else:
            self.waiting = sighting.reason, sighting.eta
        if sighting.phase is Phase.STARTING:
            self._starting_since = min(now, self._starting_since)
            if now - self._starting_since > (most := self._engine.start_s):
                error = sighting.reason.values["error"]
                self.stop(because(End.BAD_IMAGE, case="slow", limit_s=most, error=error))

    async def _hasten_its_end(self, sighting: Sighting) -> None:
        now, limit_s = time.monotonic(), self._launch.terms.limit_s
        if self.remote.started and now > self._began + limit_s + _BACKSTOP_S:
            self.stop(because(End.TIMED_OUT, limit_s=limit_s))
        if (self._report and self._report.ended) or self._clusters_reason:
            self._stop_by = min(self._stop_by, now + _OWN_WAY_S)
        if self._stop:
            await asyncio.to_thread(self._exchange.ask_to_stop, self._stop)
        due = now >= self._stop_by or (self._stop and sighting.phase is not Phase.RUNNING)
        if due and not 0 <= now - self._asked_at < _ASK_AGAIN_S:
            self._asked_at = now
            with suppress(NoAnswer):
                await self._engine.remove(self.name, at_once=now > self._stop_by + _FORCE_S)

    async def _hear_the_node(self) -> None:
        content = await asyncio.to_thread(self._copy_log_and_read_report)
        if not (heard := report.parse(content)):
            return
        if not self.remote.started:
            self.started_at, self._began = time.time(), time.monotonic()
        whole_mib = heard.card_mib if self._launch.terms.need.cards and not self.cap_mib else None
        self.remote = replace(
            self.remote,
            started=True,
            slice_mib=whole_mib or self.remote.slice_mib,
            cards=heard.cards,
            layers=list(heard.layers),
            cardless=heard.cardless,
        )
        self.conduct.told(heard.used_mib, heard.peak_mib)
        self.conduct.trace.add(time.monotonic() - self._began, heard.used_mib)
        if heard.cell and heard.cells and heard.cell != (self._report and self._report.cell):
            with suppress(OSError):
                self.folder.write_progress(heard.cell, heard.cells)
        self._report = heard

    def _copy_log_and_read_report(self) -> bytes | None:
        content, ours = self._exchange.read(REPORT, MOST_REPORT_BYTES), self.folder.log
        with suppress(OSError):
            size, account = ours.stat().st_size if ours.exists() else 0, self._launch.work.account
            if more := self._exchange.read(ours.name, max(0, _MOST_COPIED_BYTES - size), size):
                with open(
                    os.open(ours, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "ab"
                ) as file:
                    file.write(more)
                if not account.is_ours:
                    os.chown(ours, account.uid, account.gid)
        return content

    async def _conclude(self) -> Reason | None:
        give_up = time.monotonic() + (0 if self._stop or self._clusters_reason else _SLOW_FILES_S)
        await self._hear_the_node()
        while not (self._report and self._report.ended) and time.monotonic() < give_up:
            await asyncio.sleep(_PULSE_S)
            await self._hear_the_node()
        heard = self._report
        succeeded = bool(heard and heard.ended and not heard.ending)
        wrong = await asyncio.to_thread(
            self._parcel.unpack, self._exchange, self.folder, succeeded=succeeded
        )
        if succeeded:
            return wrong
        reason = self._stop or await self._why_it_failed(heard)
        cell = heard and ((heard.ending and heard.ending.cell) or heard.cell)
        return reason.adding(cell=cell) if cell else reason

    async def _why_it_failed(self, heard: Report | None) -> Reason:
        own = heard and heard.ending and heard.ending.reason(**self._parcel.known)
        # What a signal from the cluster has cut short is not the job's own failure.
        if own and not (own.code is End.RUNNER_DIED or "signal" in own.values):
            return own
        if reason := self._clusters_reason or own:
            return reason
        if heard:
            return because(End.RUNNER_DIED)
        said = await asyncio.to_thread(self._exchange.read, NODE_LOG, MOST_REPORT_BYTES) or b""
        error = last_line(said.decode(errors="replace")) or (self._last and self._last.said)
        path = str(self._exchange.path.parent)
        return because(End.START_FAILED, case="silent", path=path, error=error)
