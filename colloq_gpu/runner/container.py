"""The runner's dealings with a container engine, before and after `run` itself."""

import json
import os
from collections.abc import Callable
from math import inf
from subprocess import DEVNULL, STDOUT

from ..core.reasons import End, Reason, because
from ..system.files import write_atomically
from .children import Children
from .contract import AttemptFolder, Container, Spec
from .log import Log, Tail
from .verdicts import last_line

GUARD_PATH = "/run/colloq-gpu/site"
_REMOVE_S = 30.0
_ENGINE_FAILED = (125, 126, 127)  # its own error; the command cannot be run; is not there


def removal(container: Container) -> list[str]:
    """Podman would otherwise give the job ten more seconds."""
    at_once = ["--time=0"] if is_podman(container.engine) else []
    return [*container.engine, "rm", "--force", *at_once, container.name]


def is_podman(engine: list[str]) -> bool:
    return "podman" in os.path.basename(engine[0])


class Engine:
    def __init__(self, spec: Spec, folder: AttemptFolder, children: Children) -> None:
        assert spec.container
        self._container = spec.container
        self._account = spec.account
        self._folder = folder
        self._children = children
        self._may_exist = False

    def prepare(self, stop_reason: Callable[[], Reason | None], log: Log) -> Reason | None:
        """Get the image and write the container's variables. Returns why it cannot run, if so."""
        engine, image = self._container.engine, self._container.image

        def succeeds(arguments: list[str], output: Log | Tail, stderr: int) -> bool:
            child = self._children.start([*engine, *arguments], output.write, stderr=stderr)
            self._children.wait(lambda: child.returncode is not None or stop_reason(), inf)
            self._children.drain()
            return child.returncode == 0

        inspect = ["image", "inspect", "--format={{json .Config.Env}}", image]
        if not succeeds(inspect, answer := Tail(), DEVNULL) and not (
            succeeds(["pull", image], log, STDOUT) and succeeds(inspect, answer := Tail(), DEVNULL)
        ):
            return stop_reason() or because(End.BAD_IMAGE, error=last_line(log.tail.text))
        self._write_environment(answer.text)
        self._may_exist = True
        return self._moved_source()

    def _write_environment(self, of_image: str) -> None:
        """In a file, since a command line is there for every user of the machine to read."""
        variables = dict(self._container.environment)
        try:
            built_in = dict(entry.partition("=")[::2] for entry in json.loads(of_image) or ())
        except ValueError:
            built_in = {}
        path = variables.get("PYTHONPATH", built_in.get("PYTHONPATH"))
        variables["PYTHONPATH"] = f"{GUARD_PATH}:{path}" if path else GUARD_PATH
        lines = "".join(f"{name}={value}\n" for name, value in variables.items())
        write_atomically(self._folder.container_environment, os.fsencode(lines))

    def _moved_source(self) -> Reason | None:
        """The engine mounts as root, and a link made since admission could lead anywhere."""
        for source in self._container.sources:
            with self._account.borrowed():
                os.stat(source)
            if os.path.realpath(source) != source:
                return because(End.START_FAILED, error=f"{source} has become a link.")
        return None

    def remove(self) -> None:
        if self._may_exist:
            self._may_exist = False
            child = self._children.start(removal(self._container), Tail().write, stderr=STDOUT)
            self._children.wait(lambda: child.returncode is not None, _REMOVE_S)

    def refine(self, reason: Reason, output: str) -> Reason:
        """What an exit status means when it comes through the engine."""
        if reason.code is End.HOST_OUT_OF_MEMORY and self._container.ram_mib:
            return reason.adding(case="limit", ram_mib=self._container.ram_mib)
        if reason.values.get("status") in _ENGINE_FAILED:
            return because(End.START_FAILED, error=last_line(output.partition("Run 'docker")[0]))
        return reason
