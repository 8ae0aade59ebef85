"""`python -m colloq_gpu.runner FOLDER`. The launcher may hand over the folder's lock as fd 0."""

import os
import sys
import time
from pathlib import Path

from ..system.files import try_lock
from ..system.processes import Process, adopt_orphans
from .contract import AttemptFolder, Result
from .job import run


def main(folder: AttemptFolder) -> None:
    handed_over = folder.lock.exists() and os.path.samestat(os.fstat(0), folder.lock.stat())
    if (not handed_over and try_lock(folder.lock) is None) or folder.read_runner():
        sys.exit(f"{folder.path} has had a runner already.")
    spec, ourselves = folder.read_spec(), Process.of(os.getpid())
    assert spec and ourselves
    adopt_orphans()
    folder.write_runner(ourselves)
    reason = run(spec, folder)
    folder.write_result(Result(reason, time.time()))


main(AttemptFolder(Path(sys.argv[1])))
