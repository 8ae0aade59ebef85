"""`python -m colloq_gpu.runner FOLDER [--spare]`.

The launcher may hand over the folder's lock as fd 0.
"""

import os
import sys
import time
from pathlib import Path

from ..system.files import try_lock
from ..system.processes import Process, adopt_orphans
from .contract import AttemptFolder, Result, Spec, discard_surroundings
from .job import Job


def _job(spec: Spec, folder: AttemptFolder, *, spare: bool) -> Job | None:
    if not spec.is_notebook:
        return Job(spec, folder)
    from .notebook_job import NotebookJob

    job = NotebookJob(spec, folder)
    if not spare:
        return job
    if (granted := job.stand_by()) and (final := granted.read_spec()):
        job.take_up(final, granted)
        return job
    job.end_processes()
    discard_surroundings(spec)
    folder.clear()  # the service may be gone
    return None


def main(folder: AttemptFolder, *, spare: bool) -> None:
    handed_over = folder.lock.exists() and os.path.samestat(os.fstat(0), folder.lock.stat())
    if (not handed_over and try_lock(folder.lock) is None) or folder.read_runner():
        sys.exit(f"{folder.path} has had a runner already.")
    spec, ourselves = folder.read_spec(), Process.of(os.getpid())
    assert spec and ourselves
    adopt_orphans()
    if job := _job(spec, folder, spare=spare):
        try:
            job.folder.write_runner(ourselves)
        except OSError as error:  # none of the job has run, so it will be put back
            job.end_processes()
            sys.exit(f"Could not start in {job.folder.path}: {error.strerror}.")
        reason = job.run()
        job.folder.write_result(Result(reason, time.time()))
    os._exit(0)  # the slice waits for this process to go


main(AttemptFolder(Path(sys.argv[1])), spare="--spare" in sys.argv)
