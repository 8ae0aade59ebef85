"""Looks after the jobs that one cluster has been handed, and takes their verdicts."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ...clusters.engine import Engine, Launch
from ...clusters.exchange import Exchange
from ...clusters.kubernetes import Kubernetes
from ...clusters.slurm import Slurm
from ...core.cards import Card, cap_mib
from ...core.claims import Claim
from ...core.errors import Refusal
from ...core.overuse import Conduct
from ...core.reasons import DEFERRALS, End, Reason, because
from ...formats.clusters import ClusterPool, SlurmPool
from ...formats.settings import Settings
from ...gpu.watchdog import Ward
from ...store.entries import Attempt, Entry, Remote
from ...system.files import make_folder, write_json
from ...system.home import Home
from ..books import Books
from ..supervisor import Supervisor
from ..verdicts import verdict
from .parcels import Parcel
from .run import ClusterRun

_LONGEST_BACK_OFF_S = 60
_AT_ONCE_S = 15  # what a cluster may take to find a node, when there is one

log = logging.getLogger(__name__)


class ClusterKeeper:
    def __init__(
        self, home: Home, settings: Settings, name: str, books: Books, supervisor: Supervisor
    ) -> None:
        self._settings = settings
        self._pool: ClusterPool = settings.clusters[name]
        self._books = books
        self._supervisor = supervisor
        self._runs: dict[int, ClusterRun] = {}
        self._deferrals: dict[int, int] = {}
        self._watching: asyncio.Task[None] | None = None
        self._complaints: set[str] = set()
        self._home, self._shared = home.path, home.attempts
        if isinstance(self._pool, SlurmPool):
            self._engine: Engine = Slurm(settings, self._pool)
            self._shared = Path(self._pool.shared or home.attempts)
        else:
            owner = books.store.notes.secret(f"owner of the Pods of {name}")[:16]
            self._engine = Kubernetes(self._pool, Path(self._pool.volume_path or home.path), owner)

    def _launch(self, entry: Entry, name: str) -> Launch:
        assert entry.work
        return Launch(name, self._shared / name, entry.work, entry.claim.terms)

    def rehearse(self, entry: Entry) -> dict[str, Any]:
        return self._engine.rehearse(self._launch(entry, "colloq-gpu-job"))

    def start(self, entry: Entry) -> None:
        self._follow(entry, adopted=False)

    def adopt(self, entry: Entry) -> None:
        self._follow(entry, adopted=True)

    def _follow(self, entry: Entry, *, adopted: bool) -> None:
        assert entry.attempt
        attempt, failure = entry.attempt, None
        folder = self._supervisor.folder(entry.id, attempt.number)
        if not adopted:
            folder.clear()
        with suppress(OSError):  # then the job has no log here
            for path in (folder.path.parent, folder.path):
                make_folder(path, 0o711)
        if not (attempt.remote and attempt.remote.id):
            try:
                remote = self._engine.place(entry.claim.terms)
            except Refusal as refusal:  # the settings have changed since it was sent
                remote, failure = Remote(None), because(End.CANNOT_START, error=refusal.message)
            cap = cap_mib(remote.slice_mib, self._settings.context) if remote.slice_mib else None
            attempt = replace(attempt, remote=remote, cap_mib=cap)
        # The mark is a secret, and a part of it is not.
        launch = self._launch(entry, f"colloq-gpu-{entry.id}-{attempt.mark[:12]}")
        hidden = [str(self._home), str(self._shared)]
        parcel = Parcel(self._pool, entry, attempt, self._books.store.claims.blob, hidden)
        run = ClusterRun(self._engine, launch, Exchange(launch.folder), parcel, folder, attempt)
        self._runs[entry.id] = run
        if failure:
            run.stop(failure)
        if not self._watching:  # only now, so that a pool that is not used is never contacted
            self._watching = asyncio.create_task(self._engine.watch(self._names))
        run.begin(adopted=adopted)

    def _names(self) -> list[str]:
        return [run.name for run in self._runs.values()]

    def stop(self, claim_id: int, reason: Reason) -> None:
        self._runs[claim_id].stop(reason)

    def conduct(self, claim_id: int) -> Conduct | None:
        run = self._runs.get(claim_id)
        return run.conduct if run and run.remote.started else None

    def waiting(self, claim_id: int) -> tuple[Reason, float | None]:
        """Why the cluster has not started it, and when it expects to."""
        return self._runs[claim_id].waiting

    def offence(self, ward: Ward, card: Card, reason: Reason) -> None:
        """The node's watchdog deals with those."""

    def tick(self) -> None:
        for claim_id, run in list(self._runs.items()):
            entry = self._books.live[claim_id]
            if run.has_ended:
                self._close(entry, run)
                continue
            if not run.remote.started and (reason := self._why_to_take_back(entry.claim, run)):
                run.stop(reason)
            if entry.attempt and entry.attempt.remote != run.remote:
                self._books.amend(replace(entry, attempt=self._as_it_is(entry, run)))
        if self._watching and not self._runs:
            self._watching.cancel()
            self._watching = self._engine.seen = None

    def _why_to_take_back(self, claim: Claim, run: ClusterRun) -> Reason | None:
        """For a job that the cluster has been handed and has not started."""
        now, ledger, (why, _) = time.time(), self._books.ledger, run.waiting
        if claim.not_after is not None and claim.not_after <= now:
            return because(End.EXPIRED, not_after=claim.not_after)
        if run.without_a_node_s < _AT_ONCE_S:
            return None
        if claim.now_or_never:
            return because(End.NO_ROOM_NOW)
        # While nobody wants its slot, a Pod stays where an autoscaler can see it.
        rivals = (
            other
            for other in ledger.waiting.values()
            if (other.terms.need.pool, other.turn.gpu) == (claim.terms.need.pool, claim.turn.gpu)
            and not ledger.held_back(other, now)
        )
        return why if why.code in DEFERRALS and any(rivals) else None

    def _as_it_is(self, entry: Entry, run: ClusterRun) -> Attempt:
        """Its time counts from its runner's start."""
        assert entry.attempt
        grant = entry.attempt.grant
        if run.remote.started and not entry.started:
            grant = replace(grant, start=run.started_at)
        return replace(entry.attempt, grant=grant, remote=run.remote, cap_mib=run.cap_mib)

    def _close(self, entry: Entry, run: ClusterRun) -> None:
        reason, put_back = run.outcome, False
        attempt = replace(self._as_it_is(entry, run), peak_mib=run.conduct.peak_mib)
        if reason:
            setbacks = self._books.store.claims.setbacks(entry.claim)
            reason, put_back = verdict(entry.kind, attempt, reason, setbacks, crowded=run.crowded)
            self._complain_once(reason)
        attempt = replace(attempt, reason=reason, ended_at=time.time())
        with suppress(OSError):
            write_json(run.folder.trace, asdict(run.conduct.trace))
        tries = self._deferrals.pop(entry.id, 0)
        if attempt.was_deferred:
            self._deferrals[entry.id] = tries + 1
            self._books.defer(attempt, time.time() + min(_LONGEST_BACK_OFF_S, 2 ** min(tries, 9)))
        else:
            self._books.close(attempt, put_back=put_back)
        del self._runs[entry.id]
        run.clear_up()

    def _complain_once(self, reason: Reason) -> None:
        error = reason.values.get("error", "")
        if reason.values.get("case") == "manifest" and error not in self._complaints:
            self._complaints.add(error)
            log.error("The pool's settings make a Pod that can never be valid: %s", error)
