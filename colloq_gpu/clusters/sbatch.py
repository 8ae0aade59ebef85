"""From the settings and a job's terms to sbatch's arguments. Nothing of a user's is in them."""

import shlex
import sys
from math import ceil

from ..core.claims import Terms
from ..core.errors import Refusal, bad_input, quoted
from ..formats.clusters import SlurmPool
from ..formats.lanes import Lane
from ..formats.settings import LONGEST_JOB_S, Settings
from ..store.entries import Remote
from .engine import Launch, sliced
from .exchange import NODE_LOG, NODE_PROGRAM


def lane_of(settings: Settings, target: str | None) -> Lane:
    if lane := settings.lanes.get(target or ""):
        return lane
    if settings.gpu_partition:
        return Lane(partition=settings.gpu_partition, account=settings.gpu_account)
    whose = f"the target {quoted(target)} has no lane" if target else "it names no target"
    raise Refusal(
        "gpu_unavailable",
        f"No Slurm partition is set for this GPU job: {whose}, and COLLOQ_GPU_PARTITION is unset. "
        "Name a target that has a lane with --target, or ask the admin to set one.",
    )


def place(settings: Settings, pool: SlurmPool, terms: Terms) -> Remote:
    if terms.need.cards > pool.max_gpus:
        raise bad_input(f"A job may have {pool.max_gpus} cards here. Ask for fewer.")
    lane = lane_of(settings, terms.target) if terms.need.cards else None
    return sliced(terms.need, (lane and lane.slice) or pool.slice)


def flags(settings: Settings, pool: SlurmPool, terms: Terms) -> list[str]:
    """For a job or a server. The lane's extras come first, since the last of two flags wins."""
    need = terms.need
    lane = lane_of(settings, terms.target) if need.cards else None
    ram_mib = need.ram_mib or pool.job_memory
    ours: dict[str, object] = {
        "partition": lane.partition if lane else pool.partition,
        "account": (lane and lane.account) or pool.account,
        "qos": pool.qos,
        "nice": pool.nice,
        "nodes": 1,
        "cpus-per-task": need.cpus or pool.job_cpus,
        "mem": ram_mib and f"{ram_mib}M",
        # Where nobody has named a limit, ours would pass the partition's, and never start.
        "time": ceil(terms.limit_s / 60) if terms.limit_s != LONGEST_JOB_S else None,
    }
    if lane:
        kind = "shard" if place(settings, pool, terms).slice_mib else "gpu"
        if lane.gpu_type or kind == "shard":
            ours["gres"] = ":".join(filter(None, (kind, lane.gpu_type, str(need.cards))))
        else:
            ours["gpus-per-node"] = need.cards
    given = (f"--{name}={value}" for name, value in ours.items() if value is not None)
    return [*(lane.extra if lane else ()), *given]


def argv(settings: Settings, pool: SlurmPool, launch: Launch) -> list[str]:
    own = [f"--job-name={launch.name}", "--chdir=/", "--output=/dev/null", "--parsable"]
    return ["sbatch", *flags(settings, pool, launch.terms), *own]


def script(pool: SlurmPool, launch: Launch) -> str:
    """sbatch reads directives only up to the first command."""
    program = [pool.python or sys.executable, "-P", "-m", NODE_PROGRAM, str(launch.folder)]
    return "\n".join(
        [
            "#!/bin/bash",
            "#SBATCH --no-requeue",
            f"exec >>{shlex.quote(str(launch.folder / NODE_LOG))} 2>&1",
            pool.setup,
            f"exec {shlex.join(program)}\n",
        ]
    )
