"""The command line that runs a job in Docker or Podman, and finding one of them that works."""

import csv
import io
import os
import shutil
import subprocess

from ..core.errors import Refusal
from ..core.units import GIB
from ..runner.container import GUARD_PATH, is_podman
from ..runner.contract import AttemptFolder, Container
from ..runner.verdicts import last_line
from ..store.entries import Attempt, Box, Mount, Work
from . import inside

_INSIDE = inside.Places(
    GUARD_PATH, "/run/colloq-gpu/slice/status.json", "/run/colloq-gpu/simulated"
)
_DEFAULT_SHM_MIB = GIB
_ANSWER_S = 15


def _installed(configured: list[str] | None) -> list[list[str]]:
    engines = [configured] if configured else [["docker"], ["podman"]]
    return [engine for engine in engines if shutil.which(engine[0])]


def find_engine(configured: list[str] | None, *, ask: bool = True) -> list[str]:
    """The first engine that answers, or without `ask`, the first that is installed. Blocks."""
    causes = []
    for engine in _installed(configured):
        if not ask or not (cause := _trouble(engine)):
            return engine
        causes.append(f"{engine[0]} does not work ({cause})")
    absent = f"{configured[0]} is not installed" if configured else "neither is installed"
    raise Refusal(
        "no_container_engine",
        f"An image needs Docker or Podman, and {' and '.join(causes) or absent}. "
        "Ask the admin for one, or leave the image out to run the command on this machine.",
    )


def _trouble(engine: list[str]) -> str | None:
    try:
        answer = subprocess.run(
            [*engine, "version"], capture_output=True, text=True, timeout=_ANSWER_S
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return (last_line(answer.stderr) or "it fails") if answer.returncode else None


def describe(box: Box, attempt: Attempt) -> Container:
    real = "" if attempt.simulated else ",".join(card.uuid for card in attempt.cards)
    return Container(
        engine=box.engine,
        name=f"colloq-gpu-{attempt.grant.claim.id}-{attempt.mark[:8]}",
        image=box.image,
        environment={
            "HOME": "/tmp",  # the image knows nothing of the sender's uid
            "PYTHONUNBUFFERED": "1",
            **box.environment,
            **inside.variables(attempt, _INSIDE),
            # CUDA images say "all", which an engine whose default runtime is NVIDIA's obeys.
            "NVIDIA_VISIBLE_DEVICES": real or "void",
        },
        sources=[mount.source for mount in box.mounts if mount.source],
        ram_mib=attempt.grant.claim.terms.need.ram_mib,
    )


def argv(
    container: Container,
    work: Work,
    attempt: Attempt,
    folder: AttemptFolder,
    outside: inside.Places,
    more_mounts: list[Mount],
) -> list[str]:
    """All but the command itself."""
    assert work.box
    need, account = attempt.grant.claim.terms.need, work.account
    mounts = [
        *work.box.mounts,
        *more_mounts,
        Mount(outside.guard, _INSIDE.guard, read_only=True),
        Mount(os.path.dirname(outside.status), os.path.dirname(_INSIDE.status), read_only=True),
        *[Mount(outside.simulated_use, _INSIDE.simulated_use)] * attempt.simulated,
    ]
    flags = [
        f"--name={container.name}",
        f"--cidfile={folder.container_id}",
        f"--env-file={folder.container_environment}",
        "--pull=never",  # the runner has seen to it
        f"--user={account.uid}:{account.gid}",
        "--cap-drop=ALL",
        "--security-opt=no-new-privileges",
        f"--shm-size={need.ram_mib // 2 or _DEFAULT_SHM_MIB}m",
        *map(_mount_flag, mounts),
        *_card_flags(container.engine, attempt),
    ]
    if is_podman(container.engine) and os.geteuid():
        flags.append("--userns=keep-id")
    else:
        flags += [f"--group-add={gid}" for gid in account.groups if gid != account.gid]
    if need.cpus:
        flags.append(f"--cpus={min(need.cpus, os.cpu_count() or need.cpus)}")
    if need.ram_mib:
        flags += [f"--memory={need.ram_mib}m", f"--memory-swap={need.ram_mib}m"]
    if work.box.working_dir:
        flags.append(f"--workdir={work.box.working_dir}")
    return [*container.engine, "run", *flags, container.image]


def _card_flags(engine: list[str], attempt: Attempt) -> list[str]:
    uuids = [card.uuid for card in attempt.cards if not card.simulated]
    if is_podman(engine):  # it accepts --gpus, and ignores it
        return [f"--device=nvidia.com/gpu={uuid}" for uuid in uuids]
    return [f"--gpus={_csv(['device=' + ','.join(uuids)])}"] if uuids else []


def _mount_flag(mount: Mount) -> str:
    if mount.source is None:
        kind = ["type=tmpfs", f"tmpfs-size={mount.size_mib}m", "tmpfs-mode=1777"]
    else:
        kind = ["type=bind", f"source={mount.source}", *["readonly"] * mount.read_only]
    return f"--mount={_csv([*kind, f'target={mount.target}'])}"


def _csv(fields: list[str]) -> str:
    """The engines read these values as CSV, so a comma in a path must not start a new field."""
    line = io.StringIO()
    csv.writer(line).writerow(fields)
    return line.getvalue().removesuffix("\r\n")
