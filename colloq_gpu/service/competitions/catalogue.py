"""The competitions that there are, and what a teacher does to them."""

import asyncio
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

from ...backends import containers, sandbox
from ...competitions import folder as checks
from ...core.cards import Backend, Role
from ...core.claims import Need, Terms
from ...core.door import find_pool
from ...core.errors import N_, Refusal, Worded, bad_input, did_you_mean, quoted
from ...formats import competition
from ...formats.clusters import ClusterPool
from ...formats.competition import Rules
from ...formats.settings import Settings
from ...store.competitions import Purpose, Stage, Submission
from ...system.files import make_folder, write_atomically
from ...system.home import Home
from ..books import Books
from ..clusters import routes
from ..people import Person
from . import files
from .files import Folder

MOST_COMPETITIONS = 500
# A change of these makes the baseline's check stale.
_CONDITIONS = {
    "metric",
    "id_column",
    "gpu",
    "environment",
    "weights",
    "preload",
    "time_limit",
    "cpus",
    "memory",
    "pool",
}


class Runtime(NamedTuple):
    python: str
    image: str | None = None


@dataclass(frozen=True)
class Competition:
    name: str
    folder: Folder
    rules: Rules
    stage: Stage


class Competitions:
    def __init__(self, home: Home, settings: Settings, books: Books) -> None:
        self._home = home
        self._settings = settings
        self._books = books
        self._stored = books.store.competitions
        self._changing = asyncio.Lock()
        self._examined: sandbox.Examination | None = None
        self.engine: list[str] | None = None  # the latest that was found to work
        self.on_change: Callable[[Competition, bool], None] = lambda *_: None
        self._cuda: dict[Runtime, bool] = {}

    @cached_property
    def all(self) -> dict[str, Competition]:
        return {name: self._load(name, stage) for name, stage in self._stored.stages().items()}

    def _load(self, name: str, stage: Stage) -> Competition:
        folder = Folder(self._home.competitions / name)
        return Competition(name, folder, self._rules(folder.path), stage)

    def _rules(self, folder: Path) -> Rules:
        return competition.read(folder, self._settings.zone, assume_higher=True)

    def _save(self, name: str, stage: Stage) -> Competition:
        self._stored.save_stage(name, stage)
        self.all[name] = self._load(name, stage)
        self._books.announce()
        return self.all[name]

    def visible(self, person: Person) -> dict[str, Competition]:
        return {name: each for name, each in self.all.items() if each.stage.is_open or person.admin}

    def find(self, person: Person, name: str) -> Competition:
        if not (found := self.visible(person).get(name)):
            hint = did_you_mean(name, self.visible(person))
            raise Worded(
                "not_found",
                N_("There is no competition {name}.{hint}")
                if person.admin
                else N_("There is no open competition {name}.{hint}"),
                name=quoted(name),
                hint=hint,
            )
        return found

    def terms(self, rules: Rules) -> Terms:
        ledger = self._books.ledger
        pool = rules.pool and find_pool(ledger.pools.values(), rules.pool)
        # On a card the slice is what is scarce. With its CPUs set aside, CPU work would wait.
        need = Need(
            int(rules.gpu), pool=pool, cpus=rules.cpus, ram_mib=rules.memory, counted=not rules.gpu
        )
        terms = routes.routed(
            self._settings, ledger, Terms(need, rules.time_limit, target=rules.target)
        )
        need = terms.need
        if not rules.gpu:
            hosts = (p.host for p in ledger.pools.values() if need.accepts(p.name, p.backend))
            need = need._replace(cpus=min(rules.cpus, max(h.cpus or rules.cpus for h in hosts)))
        elif need.pool not in self._settings.clusters:  # which have no cards to set aside
            need = need._replace(role=Role.SUBMISSIONS)
        return terms._replace(need=need)

    def cluster(self, rules: Rules) -> ClusterPool | None:
        return self._settings.clusters.get(self.terms(rules).need.pool or "")

    def runtime(self, rules: Rules) -> Runtime:
        if rules.environment is None:
            pool = self.cluster(rules)
            return Runtime((pool and pool.python) or sys.executable)
        if not (named := self._settings.environments.get(rules.environment)):
            hint = did_you_mean(rules.environment, self._settings.environments)
            raise bad_input(
                f"There is no environment {quoted(rules.environment)}.{hint} Make one with "
                "`colloq-gpu env build`, and name it in config.toml."
            )
        return Runtime(named.python or "python3", named.image)

    async def preload_warnings(self, rules: Rules) -> list[str]:
        """Only a Python of this machine can be asked."""
        python, image = self.runtime(rules)
        if image or self.cluster(rules) or not rules.preload:
            return []
        missing = await asyncio.to_thread(sandbox.lacks, python, rules.preload)
        return [f"preload names {name}, which its environment does not have." for name in missing]

    async def bubblewrap(self) -> sandbox.Examination:
        """A failure is tried again each time, since the admin may have mended it."""
        if not (self._examined and self._examined.available):
            make_folder(self._home.spares, 0o711)  # if we are killed, the next service clears it
            self._examined = await asyncio.to_thread(sandbox.examine, self._home.spares)
        return self._examined

    async def find_engine(self) -> list[str]:
        configured = self._settings.containers.engine
        self.engine = await asyncio.to_thread(containers.find_engine, configured)
        return self.engine

    async def can_use_a_gpu(self, rules: Rules) -> bool:
        cards = [c for c in self._books.ledger.cards.values() if c.backend is Backend.LOCAL]
        runtime = self.runtime(rules)
        # What a cluster's nodes have shows only there, in the baseline's check.
        if self.cluster(rules.model_copy(update={"gpu": True})) or (
            cards and all(card.simulated for card in cards)
        ):
            return True
        if not self._cuda.get(runtime):
            inside = []
            if runtime.image:
                engine = await self.find_engine()
                inside = [*engine, "run", "--rm", "--network=none", "--entrypoint=", runtime.image]
            self._cuda[runtime] = await asyncio.to_thread(sandbox.has_cuda, runtime.python, inside)
        return self._cuda[runtime]

    async def _check_rules(self, rules: Rules) -> None:
        if self.runtime(rules).image and not self.cluster(rules):
            await self.find_engine()
        if not all(map(find_spec, ("sklearn", "pandas"))):
            raise bad_input("Scoring needs scikit-learn and pandas. Install colloq-gpu with [all].")
        if rules.gpu and not await self.can_use_a_gpu(rules):
            raise Worded(
                "gpu_unavailable",
                N_(
                    "The GPU cannot be turned on: this environment has no framework with CUDA. "
                    "Choose one that has, such as kaggle-gpu."
                ),
            )
        if rules.weights:
            weights, home = Path(rules.weights).resolve(), self._home.path.resolve()
            if not weights.is_dir() or home.is_relative_to(weights) or weights.is_relative_to(home):
                raise bad_input(
                    f"weights: {weights} should be a folder apart from the service's home."
                )

    def _check_new(self, name: str) -> None:
        if competition.check_name(name) in self.all:
            raise bad_input(f"There is a competition {name} already. To change it, add --update.")
        if len(self.all) >= MOST_COMPETITIONS:
            raise bad_input(f"There are {MOST_COMPETITIONS} competitions, the limit. Delete some.")

    async def unpack(self, name: str, archive: Path, *, update: bool) -> Competition:
        """From a zip of its whole folder."""
        if not (update and name in self.all):
            self._check_new(name)
        return await self._change(name, lambda draft: checks.unpack(archive, draft), complete=True)

    async def set_rules(self, name: str, rules: Rules, *, new: bool) -> Competition:
        text = competition.dumps(rules, self._settings.zone).encode()
        if new:
            self._check_new(name)

        def edit(draft: Path) -> None:
            files.draft_from(self._home.competitions / name, draft)
            write_atomically(draft / competition.FILE, text)

        return await self._change(name, edit, rules_only=True)

    async def put(self, found: Competition, part: str, name: str, upload: Path) -> Competition:
        def edit(draft: Path) -> None:
            files.draft_from(found.folder.path, draft)
            files.put(draft, part, name, upload)

        return await self._change(found.name, edit)

    async def _change(
        self,
        name: str,
        edit: Callable[[Path], object],
        *,
        complete: bool = False,
        rules_only: bool = False,
    ) -> Competition:
        """On a draft, which takes the competition's place only if it is sound."""
        async with self._changing:
            before, scratch = self.all.get(name), Path(mkdtemp(dir=self._home.uploads))
            (draft := scratch / name).mkdir()
            (old := scratch / ".old").mkdir()
            try:
                if not before:  # what a crash during a delete has left
                    await asyncio.to_thread(shutil.rmtree, self._home.competitions / name, True)
                await asyncio.to_thread(edit, draft)
                rules = self._rules(draft)
                await self._check_rules(rules)
                stage = before.stage if before else Stage()
                if complete or stage.is_open:
                    await asyncio.to_thread(checks.check, draft, rules)
                stale = await asyncio.to_thread(_scores_differ, before, draft, rules)
                if rules_only and before:  # runs that are under way keep their data
                    (draft / competition.FILE).chmod(0o644)
                    (draft / competition.FILE).rename(before.folder.path / competition.FILE)
                else:
                    await asyncio.to_thread(files.finish, draft)
                    self._require_no_runs(name)
                    files.swap_in(draft, self._home.competitions / name, old)
                same = rules_only and before and _conditions(before.rules) == _conditions(rules)
                changed = self._save(name, stage._replace(revision=stage.revision + (not same)))
                self.on_change(changed, stale)
                if stage.is_open and not rules_only:
                    await self._publish(changed)
                return changed
            finally:
                await asyncio.to_thread(shutil.rmtree, scratch, True)

    def _require_no_runs(self, name: str) -> None:
        unjudged = (each for each in self._stored.unjudged() if each.competition == name)
        if any(each.id in self._books.ledger.grants or each.scoring for each in unjudged):
            raise Refusal(
                "busy", f"Submissions to {name} are running. Try again when they have ended."
            )

    def open_data(self, found: Competition) -> Path:
        """Where people's own servers can read it, once the competition is open."""
        return self._home.open_data / found.name

    async def data_zip(self, found: Competition) -> Path:
        async with self._changing:
            return await asyncio.to_thread(files.zipped_data, found.folder)

    async def _publish(self, found: Competition) -> None:
        await asyncio.to_thread(files.publish, found.folder.data, self.open_data(found))

    def baseline(self, found: Competition) -> Submission | None:
        """The latest check that is not stale."""
        checked = self._stored.of(found.name, Purpose.BASELINE)
        return next((c for c in reversed(checked) if c.revision == found.stage.revision), None)

    async def open(self, found: Competition) -> Competition:
        if not (baseline := self.baseline(found)) or baseline.public is None:
            raise Worded(
                "baseline_due",
                N_("A competition opens once its baseline has scored. Check it first."),
            )
        async with self._changing:
            await self._publish(found)
            return self._save(found.name, self.all[found.name].stage._replace(is_open=True))

    def close(self, found: Competition) -> None:
        self._save(found.name, found.stage._replace(is_open=False))

    async def erase(self, found: Competition) -> None:
        async with self._changing:
            self._stored.delete(found.name)
            self.all.pop(found.name, None)
            for path in (found.folder.path, self.open_data(found)):
                await asyncio.to_thread(shutil.rmtree, path, True)


def _conditions(rules: Rules) -> dict[str, object]:
    return rules.model_dump(include=_CONDITIONS)


def _scores_differ(before: Competition | None, draft: Path, rules: Rules) -> bool:
    def basis(folder: Path, rules: Rules) -> tuple[object, ...]:
        paths = (folder / name for name in ("solution.csv", "metric.py"))
        contents = (path.exists() and path.read_bytes() for path in paths)
        return rules.metric, rules.id_column, rules.public_share, *contents

    return before is not None and basis(before.folder.path, before.rules) != basis(draft, rules)
