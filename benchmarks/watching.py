"""How soon an overrun is stopped, and what a service costs while it watches and while it idles."""

import os
import random
import re
import select
import sys
import time
from pathlib import Path
from statistics import median

from colloq_gpu import Client
from colloq_gpu.system.processes import Process, Tree

from .bursts import write_notebook
from .common import service

_OVERRUNS = 20
_WATCHED = 16
_WATCH_S = 20
_OVERRUN = """
import colloq_gpu, os, time
colloq_gpu.hold_memory(1000); time.sleep({delay})
colloq_gpu.hold_memory(9000); print(os.getpid(), time.time(), flush=True); time.sleep(60)
"""
_HOLD = "import colloq_gpu, time; colloq_gpu.hold_memory(1000); time.sleep(600)"


def _stop_s(client: Client, delay_s: float) -> float:
    """From the allocation to the end of the process, which is when its memory is free."""
    (job,) = client.submit(command=[sys.executable, "-c", _OVERRUN.format(delay=delay_s)])
    while not (said := client.logs(job)).endswith("\n"):
        time.sleep(0.02)
    pid, since = said.split()
    with open(os.pidfd_open(int(pid))) as process:
        select.select([process], [], [])
    taken_s = time.time() - float(since)
    assert client.wait(job)[0]["reason"] == "over_slice"
    return taken_s


def _ours(client: Client) -> list[Process]:
    """The service, its sampler, and every runner and helper. A job's own kernel is left out."""
    pid = client._call("GET", "service")["pid"]
    family = [Process.of(pid), *Tree().below([pid])]
    return [p for p in family if p and b"\0colloq_gpu." in _proc(p, "cmdline")]


def _proc(process: Process, name: str) -> bytes:
    return Path(f"/proc/{process.pid}/{name}").read_bytes()


def _cpu_s(processes: list[Process]) -> float:
    threads = (path for p in processes for path in Path(f"/proc/{p.pid}/task").glob("*/schedstat"))
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def _resident_mb(processes: list[Process]) -> float:
    sizes = (re.findall(rb"VmRSS:\s+(\d+)", _proc(process, "status"))[0] for process in processes)
    return sum(map(int, sizes)) * 1024 / 1e6


def main() -> None:
    with service("2x24564", f"runs_per_card = {_WATCHED // 2}") as (client, home):
        dice = random.Random(1)
        stops = [_stop_s(client, dice.uniform(0.2, 0.6)) for _ in range(_OVERRUNS)]
        print(
            f"an overrun is stopped after {median(stops):.2f} s, and {max(stops):.2f} s at worst "
            f"of {_OVERRUNS} (at most 0.5)"
        )

        write_notebook(home / "a.ipynb", [_HOLD])
        jobs = client.submit(*[home / "a.ipynb"] * _WATCHED)
        while not all(job["used_mib"] for job in client.jobs(jobs)):
            time.sleep(0.5)
        watchers = _ours(client)
        before = _cpu_s(watchers)
        time.sleep(_WATCH_S)
        share = (_cpu_s(watchers) - before) / _WATCH_S
        print(f"watching {_WATCHED} notebooks takes {share:.1%} of one core (under 3%)")

        client.cancel(jobs)
        print(f"then idle, with its sampler: {_resident_mb(_ours(client)):.0f} MB (under 120)")
