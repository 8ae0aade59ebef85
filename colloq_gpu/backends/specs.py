"""From a job and its grant to the spec that a runner executes. Nothing here starts anything."""

import os
from collections.abc import Mapping

from ..runner.contract import KERNEL_FOLDER, AttemptFolder, Spec, connection_file, ready_file
from ..runner.enclosure import GATE
from ..store.entries import Attempt, Box, Entry, Mount
from . import containers, inside, walls

_LAUNCHER = "_colloq_gpu_guard/kernel.py"
# They describe the kernel that the sender was in, not the job's.
_OF_ANOTHER_KERNEL = ("JPY_PARENT_PID", "JPY_SESSION_NAME", "MPLBACKEND")
# `!command` gets a terminal of its own, on which a prompt would wait until the time limit.
_NOTHING_TO_TYPE = (
    "(lambda shell: hasattr(shell, 'system') and setattr(shell, 'system', "
    "lambda line, run=shell.system: run('exec </dev/null; ' + line)))"
    "(__import__('ipykernel.zmqshell').zmqshell)"
)


def build(
    entry: Entry,
    attempt: Attempt,
    environment: Mapping[str, str],
    folder: AttemptFolder,
    places: inside.Places,
) -> Spec:
    work = entry.work
    assert work
    argv, scratch, container, sandbox = work.argv, None, None, None
    if work.notebook:
        scratch = KERNEL_FOLDER if work.walls else f"/tmp/colloq-gpu-{attempt.mark[-16:]}"
        guard = containers.INSIDE.guard if work.walls or work.box else places.guard
        argv = [
            *(work.python, f"{guard}/{_LAUNCHER}", "-f", str(connection_file(scratch))),
            "--HistoryManager.enabled=False",  # its database would be locked by other jobs
            f"--IPKernelApp.exec_lines={_NOTHING_TO_TYPE}",
            f"--ready={ready_file(scratch)}",
        ]
        if work.walls and work.walls.preload:
            argv.append(f"--preload={','.join(work.walls.preload)}")
    if work.walls:
        sandbox, variables = walls.describe(work, attempt, places)
        argv = [*GATE, *argv]
        if work.walls.engine:
            assert work.walls.image
            box = Box(work.walls.engine, work.walls.image, variables, None, [])
            container = containers.describe(box, attempt)
            flags = containers.walled(container, sandbox, work.walls, attempt, folder, places)
            argv, variables = [*flags, f"--entrypoint={argv[0]}", box.image, *argv[1:]], {}
    elif work.box:
        container = containers.describe(work.box, attempt)
        mounts = [Mount(scratch, scratch)] if scratch else []
        argv = [*containers.argv(container, work, attempt, folder, places, mounts), *argv]
        variables = {}
    else:
        variables = {
            "PYTHONUNBUFFERED": "1",
            **{name: text for name, text in environment.items() if name not in _OF_ANOTHER_KERNEL},
            "PWD": work.folder,
            **inside.in_front(environment, "PATH", os.path.dirname(work.python)),
            **inside.in_front(environment, "PYTHONPATH", places.guard),
            **inside.variables(attempt, places),
        }
        if work.notebook:
            variables["COLLOQ_GPU_FROZEN_PYTHON"] = os.path.dirname(work.python)
    return Spec(
        argv=argv,
        folder=work.folder,
        environment=variables,
        umask=0o022 if sandbox else work.umask,
        account=work.account,
        limit_s=entry.claim.terms.limit_s,
        mark=attempt.mark,
        scratch=scratch,
        output=entry.output,
        parameters=work.parameters,
        container=container,
        sandbox=sandbox,
    )
