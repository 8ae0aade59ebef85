"""What the service makes of a folder that a cluster's job can write to."""

import os

import pytest

from colloq_gpu.clusters.exchange import Exchange
from colloq_gpu.clusters.report import Ending


def test_a_folder_in_a_files_place_costs_no_descriptor(tmp_path):
    (tmp_path / "log").mkdir()
    before = os.listdir("/proc/self/fd")
    assert Exchange(tmp_path).read("log", 10) is None
    assert os.listdir("/proc/self/fd") == before


@pytest.mark.parametrize(
    "forged",
    [
        {"code": "no_output_file", "case": "others", "found": ["a.csv"]},
        {"code": "over_slice"},
        {"code": "cell_error", "case": "unheard_of"},
        {"code": "preempted"},
    ],
)
def test_an_ending_that_no_runner_gives_is_not_believed(forged):
    assert Ending(**forged).reason(keep="submission.csv").code == "runner_died"


def test_a_job_cannot_blame_its_neighbours():
    reason = Ending(code="gpu_out_of_memory", case="crowded", asked_mib=1 << 40).reason()
    assert reason.code == "gpu_out_of_memory" and "case" not in reason.values
