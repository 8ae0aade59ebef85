"""GPULab's job file, with our one addition, `gpuSlice`."""

import re
import shlex
from collections.abc import Callable, Iterable
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ..core.cards import Pool
from ..core.claims import LEAST_SLICE_MIB, Bucket, Need
from ..core.door import find_pool
from ..core.errors import quoted
from ..core.reservations import tidy_id
from ..core.units import GIB
from .quantities import size_mib
from .schema import (
    Camel,
    Count,
    Duration,
    FullPath,
    Image,
    Name,
    OneOrMore,
    Positive,
    Text,
    validated,
)
from .text import lenient_json


def slice_mib(value: object) -> int:
    if (mib := size_mib(value)) < LEAST_SLICE_MIB:
        raise ValueError(
            f"{quoted(value)} is {mib} MiB, and a slice is 1 GiB or more. Write it like 6G."
        )
    return mib


def _gpu_slice(value: object) -> int:
    """0 is the default slice."""
    return 0 if str(value).strip().lower() == "default" else slice_mib(value)


def _argv(command: object) -> object:
    try:
        return shlex.split(command) if isinstance(command, str) else command
    except ValueError:
        raise ValueError("has a quote that is never closed.") from None


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.-]*", name):
        raise ValueError("cannot name a variable. Use letters, digits and underscores.")
    return name


def _variable_value(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


Argv = Annotated[list[Text], BeforeValidator(_argv), Field(max_length=10_000)]
Variables = dict[
    Annotated[str, AfterValidator(_variable_name)],
    Annotated[Text, BeforeValidator(_variable_value)],
]


class _Part(Camel):
    """A part of the file, with the keys of GPULab's that we know and do not act on."""

    UNUSED: ClassVar[tuple[str, ...]] = ()

    def unused(self, path: str = "") -> list[str]:
        found = []
        for name, field in type(self).model_fields.items():
            value, where = getattr(self, name), f"{path}{field.alias}"
            if isinstance(value, _Part):
                found += value.unused(f"{where}.")
            elif name in self.UNUSED and name in self.model_fields_set:
                found.append(where)
        return found


class Resources(_Part):
    UNUSED = ("features", "min_cuda_version", "slave_name", "slave_instance_id")

    gpus: Count
    gpu_slice: Annotated[int, BeforeValidator(_gpu_slice)] | None = None
    gpu_model: OneOrMore[Name] = Field(default=[])
    gpu_memory_gb: Count = 0
    cpus: Count = 0
    cpu_memory_gb: Count = 0
    cluster_id: Count | None = None
    features: Any = None
    min_cuda_version: Any = None
    slave_name: Any = None
    slave_instance_id: Any = None

    @model_validator(mode="after")
    def _slice_is_of_one_card(self) -> Self:
        if self.gpu_slice is not None and self.gpus != 1:
            raise ValueError('gpuSlice is a part of one card, so it needs "gpus": 1.')
        return self

    def need(self, pools: Iterable[Pool]) -> Need:
        return Need(
            cards=self.gpus,
            whole=self.gpus > 0 and self.gpu_slice is None,
            slice_mib=self.gpu_slice or None,
            models=tuple(self.gpu_model),
            least_card_gib=self.gpu_memory_gb,
            pool=None if self.cluster_id is None else find_pool(pools, self.cluster_id),
            cpus=self.cpus,
            ram_mib=self.cpu_memory_gb * GIB,
        )


def _bucket(value: object) -> object:
    return {"bucketMax": value} if isinstance(value, int | float | str) else value


class Simultaneous(Camel):
    bucket_name: Name = "default"
    bucket_max: Positive


class Scheduling(_Part):
    UNUSED = ("min_duration", "killable_after", "restartable", "allow_halt_without_signal")

    max_duration: Duration | None = None
    max_simultaneous_jobs: Annotated[Simultaneous, BeforeValidator(_bucket)] | None = None
    reservation_id: OneOrMore[str] = Field(default=[])
    reservation_ids: OneOrMore[str] = Field(default=[])
    not_before: str | None = None
    not_after: str | None = None
    interactive: bool = False
    min_duration: Any = None
    killable_after: Any = None
    restartable: Any = None
    allow_halt_without_signal: Any = None

    @model_validator(mode="after")
    def _interactive_is_now(self) -> Self:
        if self.interactive and (self.not_before or self.not_after):
            raise ValueError("an interactive job starts now, so remove notBefore and notAfter.")
        return self

    @property
    def reservations(self) -> frozenset[str]:
        return frozenset(map(tidy_id, self.reservation_id + self.reservation_ids))

    @property
    def bucket(self) -> Bucket | None:
        asked = self.max_simultaneous_jobs
        return Bucket(asked.bucket_name, asked.bucket_max) if asked else None

    def window(self, read: Callable[[str, str], float]) -> tuple[float | None, float | None]:
        """notBefore and notAfter. `read` takes a key's name and its text."""
        return (
            read("notBefore", self.not_before) if self.not_before else None,
            read("notAfter", self.not_after) if self.not_after else None,
        )


class Storage(Camel):
    host_path: Text | None = None
    container_path: FullPath | None = None
    size_gb: Positive | None = None

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if self.host_path == "tmpfs":
            if not self.container_path or not self.size_gb:
                raise ValueError("a tmpfs needs containerPath and sizeGb.")
        elif not (self.host_path or self.container_path or "").startswith("/"):
            raise ValueError("needs a hostPath or a containerPath that starts with /.")
        elif self.size_gb:
            raise ValueError('sizeGb goes only with "hostPath": "tmpfs".')
        return self


def _storage(entry: object) -> object:
    return {"hostPath": entry} if isinstance(entry, str) else entry


class Docker(_Part):
    UNUSED = ("port_mappings", "user", "group_add", "project_gid_variable_name")

    image: Image | None = None
    command: Argv = Field(default=[])
    environment: Variables = Field(default={})
    working_dir: FullPath | None = None
    storage: OneOrMore[Annotated[Storage, BeforeValidator(_storage)]] = Field(default=[])
    port_mappings: Any = None
    user: Any = None
    group_add: Any = None
    project_gid_variable_name: Any = None


class Extra(_Part):
    UNUSED = (
        "ssh_pub_keys",
        "email_on_queue",
        "email_on_run",
        "email_on_end",
        "email_on_halt",
        "email_on_restart",
    )

    ssh_pub_keys: Any = None
    email_on_queue: Any = None
    email_on_run: Any = None
    email_on_end: Any = None
    email_on_halt: Any = None
    email_on_restart: Any = None


class Request(_Part):
    resources: Resources
    scheduling: Scheduling = Field(default_factory=Scheduling)
    docker: Docker = Field(default_factory=Docker)
    extra: Extra = Field(default_factory=Extra)


class JobFile(_Part):
    UNUSED = ("owner", "deployment_environment", "state", "restart_info")

    name: Name
    description: Annotated[str, Field(max_length=10_000)] | None = None
    request: Request
    owner: Any = None
    deployment_environment: Any = None
    state: Any = None
    restart_info: Any = None

    @model_validator(mode="after")
    def _has_something_to_run(self) -> Self:
        if not self.request.docker.image and not self.request.docker.command:
            raise ValueError("request.docker needs a command, an image, or both.")
        return self


def parse(text: str, name: str) -> tuple[JobFile, list[str]]:
    """The job, and a warning for each key that will have no effect."""
    job = validated(JobFile, lenient_json(text, name), name)
    warnings = [f"{name}: {key} has no effect here." for key in job.unused()]
    resources, docker = job.request.resources, job.request.docker
    if operators := {"&&", "||", "|", ">", ">>", "<", ";", "&"}.intersection(docker.command):
        warnings.append(
            f"{name}: no shell runs the command, so {min(operators)} is only an argument. "
            'For a shell, write ["sh", "-c", "..."].'
        )
    if docker.storage and not docker.image:
        warnings.append(f"{name}: request.docker.storage has no effect without an image.")
    if not resources.gpus and (resources.gpu_model or resources.gpu_memory_gb):
        warnings.append(f'{name}: gpuModel and gpuMemoryGb have no effect with "gpus": 0.')
    return job, warnings
