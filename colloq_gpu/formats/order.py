"""The body of a request to run something, as the client sends it."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ..core.errors import quoted
from .jobfile import slice_mib
from .limits import MOST_JOBS
from .schema import Duration, FullPath, Name, Positive, Strict, Text, validated


def _plain(value: object, depth: int = 0) -> object:
    """Only what `repr` writes as a Python literal."""
    if depth > 20:
        raise ValueError("is nested too deeply.")
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            _plain(item, depth + 1)
    elif isinstance(value, float) and value - value != 0:
        raise ValueError(f"{quoted(value)} is not a finite number.")
    return value


class Value(Strict):
    """A parameter's value: typed for a notebook, and as it was written for a command."""

    value: Annotated[Any, BeforeValidator(_plain)] = None
    text: Text


class File(Strict):
    path: FullPath
    notebook: dict[str, Any] | None = None
    job_file: str | None = None  # neither: a script, which is read when it starts


def _variable_name(name: str) -> str:
    if "=" in name:
        raise ValueError("cannot name a variable, since it has = in it.")
    return name


class Sender(Strict):
    folder: FullPath
    python: FullPath
    environment: dict[Annotated[Text, AfterValidator(_variable_name)], Text] = Field(default={})
    umask: Annotated[int, Field(ge=0, le=0o777)] = 0o022


class Options(Strict):
    gpu_memory: Annotated[int, BeforeValidator(slice_mib)] | None = None
    gpus: Positive | None = None
    cpu: bool = False
    time: Duration | None = None
    out: FullPath | None = None
    parameters: Annotated[dict[str, Value], Field(max_length=1000)] = Field(default={})
    sweep: Annotated[dict[str, list[Value]], Field(max_length=20)] = Field(default={})
    reservation: str | None = None
    pool: Name | None = None
    target: Name | None = None
    python: FullPath | None = None
    env: Name | None = None
    after: Annotated[list[str], Field(max_length=MOST_JOBS)] = Field(default=[])
    dry_run: bool = False

    @model_validator(mode="after")
    def _one_kind_of_hardware(self) -> Self:
        if sum(map(bool, (self.gpu_memory, self.gpus, self.cpu))) > 1:
            raise ValueError("give only one of --gpu-memory, --gpus and --cpu.")
        if self.python and self.env:
            raise ValueError("give only one of --python and --env.")
        return self


class Order(Strict):
    key: Annotated[Name, Field(min_length=8)] | None = None  # sending it again adds nothing
    sender: Sender
    files: Annotated[list[File], Field(max_length=MOST_JOBS)] = Field(default=[])
    command: Annotated[list[Text], Field(max_length=10_000)] = Field(default=[])
    options: Options = Field(default_factory=Options)

    @model_validator(mode="after")
    def _files_or_a_command(self) -> Self:
        if bool(self.files) == bool(self.command):
            raise ValueError("name either files to run or a command after --, and not both.")
        return self


def parse(body: object) -> Order:
    def as_flag(path: str) -> str | None:
        part, _, key = path.partition(".")
        if part == "options":
            return f"--{key.replace('_', '-')}" if key else "Options"
        return None

    return validated(Order, body, "Request", label=as_flag)
