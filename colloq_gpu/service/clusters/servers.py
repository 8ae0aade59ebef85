"""Hub servers that a cluster runs. Each has a claim from its start to its stop, or none."""

import json
import time
from dataclasses import replace
from typing import Any

from ... import _guard
from ...clusters import pods, sbatch
from ...core.cards import Card, cap_mib
from ...core.claims import Claim, Need, Terms
from ...core.door import time_limit
from ...core.errors import N_, Refusal, Worded, bad_input, bad_setting
from ...core.overuse import Conduct
from ...core.reasons import End, Note, Reason, Wait, because
from ...core.schedule import settle
from ...core.vacancies import LEAST_STAY_S, Vacancies, vacancies
from ...formats.clusters import ClusterPool, KubernetesPool, SlurmPool
from ...formats.quantities import duration_s
from ...formats.schema import parsed
from ...formats.settings import Settings
from ...formats.spawning import UNTIL_RESERVATION, Spawn
from ...gpu.watchdog import Ward
from ...store.entries import Attempt, Entry, Kind
from ..admission import Admission
from ..books import Books
from ..dispatcher import Dispatcher
from ..people import People, Person
from ..reservations import Reservations
from ..seats.room import Room
from . import routes

# The cluster ends a server at its limit, which in Slurm counts from the end of its wait.
_OVERTIME_S = 900


def _name(server: str) -> str:
    return f"Jupyter server {server}".strip()


class ClusterServers:
    def __init__(
        self,
        settings: Settings,
        books: Books,
        dispatcher: Dispatcher,
        admission: Admission,
        reservations: Reservations,
        people: People,
        room: Room,
    ) -> None:
        self._settings = settings
        self._books = books
        self._dispatcher = dispatcher
        self._admission = admission
        self._reservations = reservations
        self._people = people
        self._room = room
        self.live: set[int] = set()

    def _pool(self, backend: str) -> tuple[str, ClusterPool]:
        kind = SlurmPool if backend == "slurm" else KubernetesPool
        if not (name := routes.first_of(self._settings, kind)):
            raise bad_setting(
                f'The Hub\'s spawner needs a pool with backend = "{backend}", and the GPU service '
                "has none. The admin should add one to config.toml."
            )
        return name, self._settings.clusters[name]

    def _target(self, person: Person, pool: ClusterPool) -> str | None:
        """The first lane that is for a group of theirs."""
        groups = self._room.seat(person.name).groups
        for target in self._settings.lanes if isinstance(pool, SlurmPool) else ():
            named = self._settings.targets.get(target)
            if self._people.belongs(person, named) if named else target in groups:
                return target
        return None

    def vacancies(self, person: Person, backend: str) -> Vacancies:
        name, pool = self._pool(backend)
        if isinstance(pool, KubernetesPool):
            found = vacancies(self._books.ledger, frozenset(), time.time(), "", name)
            if not pool.slice and found.note.code is Note.SLICES_FREE:
                found = found._replace(note=found.note.adding(case="unsized"))
            return found
        try:
            lane = sbatch.lane_of(self._settings, self._target(person, pool))
        except Refusal:
            return Vacancies(because(Note.ON_A_CLUSTER, case="no_lane"))
        note = because(Note.ON_A_CLUSTER, case="lane", partition=lane.partition)
        return Vacancies(note, has_cards=True, slices=1, whole_cards=1)

    def choices(self, backend: str) -> list[str]:
        pool = self._pool(backend)[1]
        only_slices = isinstance(pool, KubernetesPool) and pool.slice
        return ["slice", "none"] if only_slices else ["slice", "card", "none"]

    def open(self, person: Person, asked: Spawn) -> dict[str, Any]:
        """A server is about to start. What the ledger cannot grant now is refused."""
        assert asked.backend
        (name, pool), gpu = self._pool(asked.backend), asked.options.gpu or "none"
        if gpu not in (choices := self.choices(asked.backend)):
            raise bad_input(f"gpu: {gpu} is not on offer here. Choose from: {', '.join(choices)}.")
        if not asked.only_check:
            self.close(person.name, asked.server)
        if gpu == "none":
            return self._outfit(pool, Terms(Need(cards=0), self._settings.max_time), None)
        need = Need(whole=gpu == "card", pool=name, counted=False)
        claim = self._claim(person, asked, need, self._target(person, pool))
        if asked.only_check:
            return {}
        entry = Entry(claim, Kind.SERVER, _name(asked.server), time.time(), f"a server in {name}")
        self._books.queue([entry])
        self._dispatcher.settle_now()
        if not ((granted := self._books.live.get(claim.id)) and granted.ran):
            raise self._no_room(person, because(Wait.CARDS_FULL))
        return self._outfit(pool, claim.terms, granted.ran)

    def _claim(self, person: Person, asked: Spawn, need: Need, target: str | None) -> Claim:
        """One that the scheduler would grant now."""
        usual, options, claims = self._settings.servers, asked.options, self._books.store.claims
        shorten = options.duration in (None, UNTIL_RESERVATION)
        limit_s = None if shorten else parsed(duration_s, "duration", options.duration)
        limit_s = time_limit(limit_s or min(usual.time, usual.max_time), usual.max_time)
        terms = Terms(need, limit_s, frozenset(filter(None, [options.reservation_id])), target)
        claim = Claim(claims.next_id(), person.name, terms, claims.next_arrival())
        (claim,) = self._admission.check(person, [claim])
        if (reason := self._obstacle(claim)) and shorten and reason.code is not Wait.RESERVED:
            left_s = reason.values.get("until", 0) - time.time() - 1
            if left_s >= LEAST_STAY_S:
                claim = replace(claim, terms=claim.terms._replace(limit_s=min(left_s, limit_s)))
                reason = self._obstacle(claim)
        if reason:
            raise self._no_room(person, reason)
        return replace(claim, now_or_never=True)

    def _obstacle(self, claim: Claim) -> Reason | None:
        ledger, now = self._books.ledger.copy(), time.time()
        ledger.add(claim)
        reason = settle(ledger, now).why_waiting(ledger, claim, now)
        return None if claim.id in ledger.grants else reason

    def _no_room(self, person: Person, reason: Reason) -> Refusal:
        why = self._room.say(self._room.seat(person.name), reason)
        template = N_("That cannot be had just now. {why} Try again later, or start with no GPU.")
        return Worded("gpu_unavailable", template, why=why)

    def _outfit(self, pool: ClusterPool, terms: Terms, attempt: Attempt | None) -> dict[str, Any]:
        environment = {}
        if attempt and attempt.remote:
            facts = {
                "cards": attempt.remote.cards,
                "model": attempt.cards[0].model,
                "slice_mib": attempt.slice_mib,
                "deadline": attempt.grant.deadline,
                "enforced_by": attempt.remote.layers,
            }
            environment["COLLOQ_GPU_FACTS"] = json.dumps(facts)
            environment["COLLOQ_GPU_STATUS"] = "/dev/null"  # no watchdog writes one
            if attempt.cap_mib:
                environment["COLLOQ_GPU_MEMORY_MB"] = str(attempt.cap_mib)
        if isinstance(pool, SlurmPool):
            flags = sbatch.flags(self._settings, pool, terms)
            if not attempt:  # its time is the Hub's to set
                flags = [flag for flag in flags if not flag.startswith("--time=")]
            return {"environment": environment, "guard": _guard.SITE, "sbatch": flags}
        if not attempt:
            return {"environment": {"NVIDIA_VISIBLE_DEVICES": "void"}}
        pod = pods.for_a_gpu(pool, terms)
        pod["spec"]["activeDeadlineSeconds"] = max(1, int(terms.limit_s))
        return {"environment": environment, "pod": pod}

    def _entries(self) -> list[Entry]:
        return [self._books.live[claim_id] for claim_id in self.live]

    def close(self, user: str, server: str) -> None:
        for entry in self._entries():
            if (entry.user, entry.name) == (user, _name(server)):
                self._end(entry, None)

    def reconcile(self, users: dict[str, Any], settled_at: float) -> None:
        """With the Hub's own list, for those that were asked for before `settled_at`."""
        for entry in self._entries():
            listed = map(_name, users[entry.user]["servers"]) if entry.user in users else ()
            if entry.submitted_at < settled_at and entry.name not in listed:
                self._end(entry, None)

    def _end(self, entry: Entry, reason: Reason | None) -> None:
        assert entry.ran
        self._books.close(replace(entry.ran, reason=reason, ended_at=time.time()), put_back=False)
        self.live.remove(entry.id)

    def start(self, entry: Entry) -> None:
        assert entry.attempt
        self.live.add(entry.id)
        terms, pool = entry.claim.terms, self._settings.clusters[entry.attempt.grant.pool]
        if isinstance(pool, SlurmPool):
            remote, cards = sbatch.place(self._settings, pool, terms), [0]
        else:
            remote, cards = pods.place(pool, terms), [entry.attempt.cards[0].index]
        cap = cap_mib(remote.slice_mib, self._settings.context) if remote.slice_mib else None
        remote = replace(remote, started=True, cards=cards, layers=["guard"] * bool(cap))
        self._books.amend(
            replace(entry, attempt=replace(entry.attempt, remote=remote, cap_mib=cap))
        )

    def adopt(self, entry: Entry) -> None:
        self.live.add(entry.id)

    def stop(self, claim_id: int, reason: Reason) -> None:
        raise bad_input(f"{claim_id} is a server that a cluster runs. Stop it in the Hub.")

    def conduct(self, claim_id: int) -> Conduct | None:
        return None

    def offence(self, ward: Ward, card: Card, reason: Reason) -> None:
        """Nothing watches them."""

    def tick(self) -> None:
        for entry in self._entries():
            if entry.ran and time.time() > entry.ran.grant.deadline + _OVERTIME_S:
                self._end(entry, because(End.TIMED_OUT, case="cluster"))
