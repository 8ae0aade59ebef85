"""What goes to a node with a job, and what comes back. The file work blocks."""

import json
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ...backends.walls import own_variables
from ...clusters import pods
from ...clusters.exchange import EXECUTED, SCRIPT, Exchange, Order
from ...core.reasons import End, Reason, because
from ...formats.clusters import ClusterPool, KubernetesPool
from ...formats.notebook import MOST_FILE_BYTES, distrust
from ...formats.text import MB
from ...runner.contract import AttemptFolder
from ...runner.keep import MOST_KEPT_BYTES
from ...store.entries import Attempt, Entry
from ...system.files import write_atomically

_MOST_SCRIPT_BYTES = 16 * MB


class Parcel:
    def __init__(
        self,
        pool: ClusterPool,
        entry: Entry,
        attempt: Attempt,
        blob: Callable[[str], bytes],
        hidden: list[str],
    ) -> None:
        assert entry.work and attempt.remote
        self._work, self._output = entry.work, entry.output
        self._pod = pool if isinstance(pool, KubernetesPool) else None
        self._notebook = entry.work.notebook and blob(entry.work.notebook)
        self._order = Order(
            entry.claim,
            entry.work,
            entry.output,
            json.loads(blob(entry.work.environment)),
            attempt.mark,
            attempt.remote.slice_mib,
            attempt.cap_mib,
            hidden,
        )

    @property
    def known(self) -> dict[str, object]:
        """The values of an ending that need not be taken from the node."""
        keep = self._work.walls and self._work.walls.keep
        return {"limit_s": self._order.claim.terms.limit_s, "path": self._output, "keep": keep}

    def pack(self, exchange: Exchange) -> None:
        work, order, notebook = self._work, self._order, self._notebook
        owner, files = (work.account.uid, work.account.gid), {}
        if self._pod:
            order, owner = self._for_a_pod(), (pods.uid(self._pod),) * 2
            if work.walls and notebook:
                notebook = json.dumps(distrust(json.loads(notebook))).encode()
            if work.script:
                files[SCRIPT] = self._script(work.script)
        if notebook:
            files[AttemptFolder(exchange.path).notebook.name] = notebook
        exchange.prepare(order, files, owner)

    def _script(self, path: str) -> bytes:
        content = self._work.account.read(path, _MOST_SCRIPT_BYTES + 1)
        if content is None or len(content) > _MOST_SCRIPT_BYTES:
            raise FileNotFoundError(0, "it cannot be read, or is larger than 16 MB", path)
        return content

    def _for_a_pod(self) -> Order:
        """The Pod is its container or its sandbox, so inside that it is a plain job."""
        work, box, walls = self._work, self._work.box, self._work.walls
        variables = {"HOME": "/tmp", "USER": "runner", **(box.environment if box else {})}
        if walls:
            variables = own_variables(self._order.claim.terms.need.cpus) | walls.environment
        argv = [f"{pods.FOLDER}/{SCRIPT}" if word == work.script else word for word in work.argv]
        folder = (box and box.working_dir) or pods.WORKING_FOLDER
        return replace(
            self._order,
            work=replace(work, argv=argv, folder=folder, box=None, walls=None, umask=0o022),
            output=f"{pods.FOLDER}/{EXECUTED}" if self._output else None,
            environment=variables,
            in_a_pod=True,
            keep=walls.keep if walls else None,
        )

    def unpack(
        self, exchange: Exchange, folder: AttemptFolder, *, succeeded: bool
    ) -> Reason | None:
        """Returns what is wrong with a job that had succeeded, if anything."""
        work, wrong = self._work, None
        try:
            if self._pod and self._output:
                wrong = self._deliver(exchange, self._output, folder)
            if work.walls and succeeded:
                if (kept := exchange.read(folder.kept.name, MOST_KEPT_BYTES)) is None:
                    return because(End.NO_OUTPUT_FILE, keep=work.walls.keep)
                write_atomically(folder.kept, kept, durable=True)
        except OSError as error:
            wrong = error.strerror
        path = self._output or str(folder.kept)
        return because(End.OUTPUT_UNSAVED, path=path, error=wrong) if wrong else None

    def _deliver(self, exchange: Exchange, output: str, folder: AttemptFolder) -> str | None:
        if (content := exchange.read(EXECUTED, MOST_FILE_BYTES)) is None:
            return "the Pod left none"
        if self._work.walls or Path(output).parent == folder.path.parent:  # one of our own files
            os.makedirs(Path(output).parent, 0o755, exist_ok=True)
            write_atomically(Path(output), content)
            return None
        return self._work.account.write(output, content, self._work.umask)
