"""From an order to the jobs that it means. This reads no file and changes nothing."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod
from pathlib import PurePath
from typing import Any

from ..core.claims import Claim, Need, Terms
from ..core.door import find_pool, time_limit
from ..core.errors import bad_input, did_you_mean, quoted
from ..core.ledger import Ledger
from ..core.units import GIB
from ..formats import jobfile, notebook, variables
from ..formats.clusters import KubernetesPool
from ..formats.limits import MOST_JOBS
from ..formats.order import File, Options, Order, Value
from ..formats.quantities import timestamp
from ..formats.schema import parsed
from ..formats.settings import Settings
from ..store.entries import Box, Mount
from .clusters import routes

_PLACEHOLDER = re.compile(r"\{(\w[\w.-]{0,99})\}")
_MOST_STEM_BYTES = 200


@dataclass(frozen=True)
class Draft:
    """A job before it has an id."""

    name: str
    stem: str  # of its output's file name
    claim: Claim
    folder: str
    python: str
    environment: dict[str, str]
    argv: list[str] = field(default_factory=list)
    script: str | None = None
    source: str | None = None  # a notebook's file
    notebook: bytes | None = None
    box: Box | None = None
    mounts_storage: bool = False  # rather than its own folder, so the admin's roots apply
    parameters: dict[str, Any] = field(default_factory=dict)
    likeness: str = ""
    own_variables: dict[str, str] = field(default_factory=dict)  # its job file's
    in_a_pod: bool = False


class Drafter:
    def __init__(
        self, order: Order, user: str, settings: Settings, ledger: Ledger, target: str | None
    ) -> None:
        self._order = order
        self._options = order.options
        self._user = user
        self._settings = settings
        self._ledger = ledger
        self._pools = list(ledger.pools.values())
        self._target = target
        self._environment = variables.for_a_job(order.sender.environment)
        self.warnings: list[str] = []

    def drafts(self) -> list[Draft]:
        points = list(_points(self._options, max(1, len(self._order.files))))
        sources = [self._file(file) for file in self._order.files] or [self._command()]
        sources = [self._on_its_cluster(source) for source in sources]
        fixed = {name: value.text for name, value in self._options.parameters.items()}
        return [
            self._at(replace(source, likeness=json.dumps([source.likeness, fixed])), point)
            for source in sources
            for point in points
        ]

    def _on_its_cluster(self, draft: Draft) -> Draft:
        asked, terms = (
            draft.claim.terms.need,
            routes.routed(self._settings, self._ledger, draft.claim.terms),
        )
        draft, pool = replace(draft, claim=replace(draft.claim, terms=terms)), terms.need.pool
        if (asked.models, asked.least_card_gib) != (terms.need.models, terms.need.least_card_gib):
            self.warnings.append(
                f"In the pool {pool} the cluster picks the card, so gpuModel and gpuMemoryGb have "
                "no effect."
            )
        cluster = self._settings.clusters.get(pool or "")
        return self._in_a_pod(draft, cluster) if isinstance(cluster, KubernetesPool) else draft

    def _in_a_pod(self, draft: Draft, pool: KubernetesPool) -> Draft:
        """It has an image's Python and variables, and none of its sender's files."""
        box, options = draft.box or Box([], "", draft.own_variables, None, []), self._options
        if draft.mounts_storage and box.mounts:
            raise bad_input("A Pod mounts no storage of a job's. Remove docker.storage.")
        if not (draft.argv or draft.notebook):
            raise bad_input(
                "A Pod does not run its image's own command. Name one in docker.command."
            )
        if draft.claim.terms.need.whole and pool.slice:
            self.warnings.append(
                f"A card of this pool is a slot, with a slice of {pool.slice} MiB."
            )
        python = draft.python if options.python or options.env or box.image else pool.python
        if draft.mounts_storage and not options.python:
            python = "python3"
        own_python = draft.argv[:1] == [draft.python]
        return replace(
            draft,
            python=python,
            argv=[python, *draft.argv[1:]] if own_python else draft.argv,
            box=replace(
                box, mounts=[], working_dir=box.working_dir if draft.mounts_storage else None
            ),
            in_a_pod=True,
        )

    def _command(self) -> Draft:
        argv = self._order.command
        name, stem = " ".join(argv), os.path.basename(argv[0])
        draft = self._plain(name, stem, self._order.sender.folder)
        chosen = (self._options.python or self._options.env) and argv[0] in ("python", "python3")
        return replace(draft, argv=[draft.python, *argv[1:]] if chosen else argv)

    def _file(self, file: File) -> Draft:
        path = PurePath(file.path)
        if file.job_file is not None:
            return self._job_file(file.job_file, path)
        draft = self._plain(path.name, path.stem, str(path.parent))
        if file.notebook is None:
            return replace(draft, argv=[draft.python, file.path], script=file.path)
        cleaned = notebook.clean(file.notebook, path.name)
        names = [*self._options.parameters, *self._options.sweep]
        for name in names:
            notebook.check_parameter_name(name)
        self.warnings += [f"{path.name}: {text}" for text in notebook.unheeded(cleaned, names)]
        return replace(draft, notebook=json.dumps(cleaned).encode(), source=file.path)

    def _plain(self, name: str, stem: str, folder: str) -> Draft:
        python, image = self._runtime()
        claim = self._claim(Need(), jobfile.Scheduling())
        box = Box([], image, {}, folder, [Mount(folder, folder)]) if image else None
        likeness = json.dumps([self._user, folder, name, bool(claim.terms.need.cards)])
        return Draft(
            name, stem, claim, folder, python, self._environment, box=box, likeness=likeness
        )

    def _runtime(self) -> tuple[str, str | None]:
        """The job's Python, and the image that it is in, if any."""
        name, known = self._options.env, self._settings.environments
        if name is None:
            return self._options.python or self._order.sender.python, None
        if name not in known:
            hint = did_you_mean(name, known) or " The admin names them in config.toml."
            raise bad_input(f"There is no environment {quoted(name)}.{hint}")
        return known[name].python or "python3", known[name].image

    def _job_file(self, text: str, path: PurePath) -> Draft:
        job, warnings = jobfile.parse(text, path.name)
        docker = job.request.docker
        own = variables.for_a_job(docker.environment)
        self.warnings += warnings + [
            f"{path.name}: the variable {name} is set by colloq-gpu, so it has no effect here."
            for name in docker.environment
            if name not in own or name in ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES")
        ]
        draft = replace(
            self._plain(job.name, job.name, str(path.parent)),
            claim=self._claim(job.request.resources.need(self._pools), job.request.scheduling),
            argv=docker.command,
            likeness=json.dumps([self._user, job.name, docker.image, docker.command]),
        )
        if image := docker.image or (draft.box and draft.box.image):
            mounts = [_mount(entry) for entry in docker.storage]
            box = Box([], image, own, docker.working_dir, mounts)
            return replace(draft, box=box, mounts_storage=True)
        folder = str(PurePath(docker.working_dir or draft.folder))
        return replace(draft, folder=folder, environment=self._environment | own, own_variables=own)

    def _claim(self, need: Need, scheduling: jobfile.Scheduling) -> Claim:
        """Options win over what a job file says."""
        options, settings = self._options, self._settings
        if options.cpu:
            need = Need(cards=0, pool=need.pool, cpus=need.cpus, ram_mib=need.ram_mib)
        elif options.gpus or options.gpu_memory:
            whole = bool(options.gpus)
            need = need._replace(cards=options.gpus or 1, whole=whole, slice_mib=options.gpu_memory)
        if options.pool:
            need = need._replace(pool=find_pool(self._pools, options.pool))
        limit_s = time_limit(options.time or scheduling.max_duration, settings.max_time)
        named = [] if options.reservation is None else [options.reservation]
        reservations = scheduling.reservations.union(named)
        terms = Terms(need, limit_s, reservations, self._target, scheduling.bucket)
        window = scheduling.window(lambda key, text: parsed(timestamp, key, text, settings.zone))
        return Claim(0, self._user, terms, 0, *window, now_or_never=scheduling.interactive)

    def _at(self, draft: Draft, point: dict[str, Value]) -> Draft:
        """The job for one point of the sweep, with every parameter in its place."""
        values = {**self._options.parameters, **point}
        if draft.script:
            flags = [f"--{name}={value.text}" for name, value in values.items()]
            draft = replace(draft, argv=draft.argv + flags)
        elif not draft.notebook:
            draft = _filled_in(draft, {name: value.text for name, value in values.items()})
        label = [f"{name}={value.text}" for name, value in point.items()]
        return replace(
            draft,
            name=_printable(" ".join([draft.name, *label])),
            stem=_file_name("-".join([draft.stem, *label])),
            parameters={name: value.value for name, value in values.items()},
        )


def _points(options: Options, files: int) -> Iterator[dict[str, Value]]:
    for name in (*options.parameters, *options.sweep):
        if not _PLACEHOLDER.fullmatch(f"{{{name}}}"):
            raise bad_input(f"{quoted(name)} cannot name a parameter. Write it like -p lr 0.1.")
    for name, values in options.sweep.items():
        if name in options.parameters:
            raise bad_input(f"{name} is given with both -p and --sweep. Keep one.")
        if not values:
            raise bad_input(f"--sweep {name} has no values. Write it like {name}=1,2,3.")
    if (count := files * prod(map(len, options.sweep.values()))) > MOST_JOBS:
        raise bad_input(f"That is {count} jobs, and the limit is {MOST_JOBS} at a time. Split it.")
    for values in product(*options.sweep.values()):  # type: ignore[assignment]
        yield dict(zip(options.sweep, values, strict=True))


def _filled_in(draft: Draft, texts: dict[str, str]) -> Draft:
    """Each value stays inside its argument, and is not searched for placeholders itself."""
    used = {name for argument in draft.argv for name in _PLACEHOLDER.findall(argument)}
    if unused := sorted(texts.keys() - used):
        raise bad_input(
            f"The command has no {{{unused[0]}}}, so the value of {unused[0]} would go nowhere. "
            f"Put {{{unused[0]}}} where it belongs."
        )
    argv = [_PLACEHOLDER.sub(lambda m: texts.get(m[1], m[0]), argument) for argument in draft.argv]
    return replace(draft, argv=argv)


def _mount(entry: jobfile.Storage) -> Mount:
    source = entry.host_path or entry.container_path or ""
    target = entry.container_path or source
    return Mount(None, target, entry.size_gb * GIB) if entry.size_gb else Mount(source, target)


def _printable(name: str) -> str:
    shown = "".join(char if char.isprintable() else " " for char in name[:201])
    return shown if len(shown) <= 200 else shown[:199] + "…"


def _file_name(stem: str) -> str:
    safe = "".join(char if char.isprintable() and char != "/" else "_" for char in stem)
    return safe.encode()[:_MOST_STEM_BYTES].decode(errors="ignore").lstrip(".") or "job"
