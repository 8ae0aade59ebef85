"""The command line that runs a job in Docker or Podman, and finding one of them that works."""

import csv
import io
import os
import shutil
import subprocess

from ..core.errors import Refusal
from ..core.units import GIB
from ..runner.container import GUARD_PATH, is_podman
from ..runner.contract import KERNEL_FOLDER, AttemptFolder, Container, Sandbox
from ..runner.verdicts import last_line
from ..store.entries import Attempt, Box, Mount, Walls, Work
from ..system.accounts import Account
from . import inside

INSIDE = inside.Places(GUARD_PATH, "/run/colloq-gpu/slice/status.json", "/run/colloq-gpu/simulated")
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
            **inside.variables(attempt, INSIDE),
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
    account = work.account
    mounts = [*work.box.mounts, *more_mounts]
    flags = _flags(container, account, attempt, folder, outside, mounts)
    if not _is_rootless_podman(container):
        flags += [f"--group-add={gid}" for gid in account.groups if gid != account.gid]
    if work.box.working_dir:
        flags.append(f"--workdir={work.box.working_dir}")
    return [*container.engine, "run", *flags, container.image]


def walled(
    container: Container,
    sandbox: Sandbox,
    walls: Walls,
    attempt: Attempt,
    folder: AttemptFolder,
    outside: inside.Places,
) -> list[str]:
    """For a submission or a metric: all that comes before its entry point and its image."""
    mounts = [mount._replace(read_only=True) for mount in walls.mounts]
    sizes = {"/out": sandbox.disk_mib, "/tmp": sandbox.disk_mib, "/kaggle": 1, KERNEL_FOLDER: 1}
    flags = [
        *_flags(container, sandbox.account, attempt, folder, outside, mounts),
        *(f"--tmpfs={path}:exec,size={mib}m,mode=1777" for path, mib in sizes.items()),
        "--interactive",  # for the gate
        "--network=none",
        "--read-only",
        "--log-driver=none",  # the engine's copy of the output would have no limit
        f"--pids-limit={sandbox.processes}",
    ]
    if is_podman(container.engine):
        flags += ["--read-only-tmpfs=false", "--image-volume=ignore", "--http-proxy=false"]
    return [*container.engine, "run", *flags]


def _is_rootless_podman(container: Container) -> bool:
    return is_podman(container.engine) and os.geteuid() != 0


def _flags(
    container: Container,
    account: Account,
    attempt: Attempt,
    folder: AttemptFolder,
    outside: inside.Places,
    own_mounts: list[Mount],
) -> list[str]:
    need = attempt.grant.claim.terms.need
    mounts = [
        *own_mounts,
        Mount(outside.guard, INSIDE.guard, read_only=True),
        Mount(os.path.dirname(outside.status), os.path.dirname(INSIDE.status), read_only=True),
        *[Mount(outside.simulated_use, INSIDE.simulated_use)] * attempt.simulated,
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
    if _is_rootless_podman(container):
        flags.append("--userns=keep-id")
    if need.cpus:
        flags.append(f"--cpus={min(need.cpus, os.cpu_count() or need.cpus)}")
    if need.ram_mib:
        flags += [f"--memory={need.ram_mib}m", f"--memory-swap={need.ram_mib}m"]
    return flags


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
