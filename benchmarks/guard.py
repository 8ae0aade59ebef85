"""What the guard adds to the start of a Python: in a slice, and outside one."""

import compileall
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median, quantiles

import colloq_gpu
from colloq_gpu import _guard

_ROUNDS = 600


def _python(folder: Path, *, installed: bool) -> str:
    """An empty environment, whose quick start makes the guard's share as large as it can be."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    if installed:  # laid out as the wheel is
        packages = next(folder.glob("lib/python*/site-packages"))
        shutil.copytree(Path(colloq_gpu.__file__).parent, packages / "colloq_gpu")
        shutil.copytree(_guard.SITE, packages / "colloq_gpu" / "_site")
        shutil.copy(Path(_guard.SITE, "colloq_gpu.pth"), packages)
        compileall.compile_dir(packages, quiet=2)
    return str(folder / "bin" / "python")


def _start_s(python: str, environment: dict[str, str]) -> float:
    began = time.perf_counter()
    _, status = os.waitpid(os.posix_spawn(python, [python, "-c", "pass"], environment), 0)
    assert status == 0
    return time.perf_counter() - began


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        bare = _python(folder / "bare", installed=False)
        installed = _python(folder / "installed", installed=True)
        in_slice = {
            "PYTHONPATH": str(next(folder.glob("installed/lib/*/site-packages/colloq_gpu/_site"))),
            "COLLOQ_GPU_MEMORY_MB": "5629",
            "COLLOQ_GPU_STATUS": str(folder / "status.json"),
            "COLLOQ_GPU_CARDS": "GPU-0",
            "CUDA_VISIBLE_DEVICES": "GPU-0",
        }
        hooked = "import sys; assert sys.modules['_colloq_gpu_guard'].cap_mib"
        for python in (bare, installed):
            subprocess.run([python, "-c", hooked], env=in_slice, check=True)
        cases: dict[str, tuple[str, dict[str, str]]] = {
            "no guard": (bare, {}),
            "no guard again, for the noise": (bare, {}),
            "installed, outside a slice": (installed, {}),
            "in a slice, by PYTHONPATH alone": (bare, in_slice),
            "in a slice, installed too": (installed, in_slice),
        }
        times: dict[str, list[float]] = {case: [] for case in cases}
        dice = random.Random(1)
        for _ in range(_ROUNDS):  # in turns, so that a busy moment falls on all alike
            for case in dice.sample(list(cases), len(cases)):
                times[case].append(_start_s(*cases[case]))

    base = times["no guard"]
    print(f"python -c pass, {_ROUNDS} rounds: the median, and the median of each round's excess")
    for case, taken in times.items():
        low, added, high = quantiles((a - b for a, b in zip(taken, base, strict=True)), n=4)
        print(
            f"{case:<32}{median(taken) * 1000:6.2f} ms  {added * 1000:+.2f} ms  "
            f"{added / median(base):+6.1%}  (quartiles {low * 1000:+.2f} to {high * 1000:+.2f} ms)"
        )
