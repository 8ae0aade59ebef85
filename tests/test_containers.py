"""Jobs with an image, in real Docker and real Podman."""

import json
import os
import signal
import subprocess

import pytest

from . import needs
from .contests import answering, open_competition
from .deployment import text_of, until
from .engines import IMAGE
from .standin import PACKAGES


@pytest.fixture
def boxed(gpu, engine):
    gpu.configure(
        f'[containers]\nengine = {json.dumps(engine)}\nstorage_roots = ["{gpu.work}", "/usr"]'
    )
    yield gpu
    gpu.close()
    assert subprocess.check_output([*engine, "ps", "--all", "--quiet"]) == b""


def test_an_image_runs_with_its_storage_its_slice_and_the_guard(boxed):
    boxed.write("da,ta/in.txt", "from the host")
    script = (
        "cat in.txt > out.txt; echo $GREETING $COLLOQ_GPU_MEMORY_MB $CUDA_VISIBLE_DEVICES $OUTSIDE;"
        "ls $PYTHONPATH/sitecustomize.py; df -m /dev/shm /fast | awk 'NR > 1 {print $2}'"
    )
    storage = [
        {"hostPath": f"{boxed.work}/da,ta", "containerPath": "/data"},
        {"hostPath": "tmpfs", "containerPath": "/fast", "sizeGb": 2},
    ]
    name = boxed.job_file(
        ["sh", "-c", script],
        {"gpuSlice": "default"},
        image=IMAGE,
        storage=storage,
        workingDir="/data",
        environment={"GREETING": "a $b"},
    )

    job = boxed.run(name, OUTSIDE="leak")

    assert boxed.read("da,ta/out.txt") == "from the host"
    assert boxed.command("logs", job["id"]).stdout.splitlines()[-4:] == [
        f"a $b 5629 {boxed.json('cards')[0]['uuid']}",
        "/run/colloq-gpu/site/sitecustomize.py",
        "512",
        "2048",
    ]


def test_the_memory_limit_holds(boxed):
    def fill(mib):
        return boxed.job_file(f"dd if=/dev/zero of=/dev/null bs={mib}M count=1", image=IMAGE)

    assert boxed.run(fill(500))["state"] == "succeeded"
    job = boxed.run(fill(1500), status=1)
    assert job["reason"] == "host_out_of_memory" and "1024 MiB" in job["message"]


def test_the_watchdog_reaches_into_the_container(boxed):
    needs.need(os.path.exists("/usr/bin/python3"), "/usr/bin/python3")
    source = "from _colloq_gpu_guard.hold import hold; import time; hold(9000); time.sleep(600)"
    name = boxed.job_file(
        ["/usr/bin/python3", "-c", source], {"gpuSlice": "6G"}, image=IMAGE, storage=["/usr"]
    )

    assert boxed.run(name, status=1)["reason"] == "over_slice"


def test_a_cancel_or_a_dead_runner_leaves_no_container(boxed):
    name = boxed.job_file("sh -c 'echo up; sleep 600'", image=IMAGE)
    jobs = boxed.json("submit", name, name)
    until(lambda: all("up" in boxed.command("logs", job["id"]).stdout for job in jobs))

    os.kill(json.loads((boxed.home / "jobs/2/1/runner.json").read_text())[0], signal.SIGKILL)
    boxed.json("cancel", 1)

    assert [job["reason"] for job in boxed.wait(*jobs)] == ["cancelled", "runner_died"]


@pytest.fixture
def image_with_python(gpu, docker, folder):
    needs.need(os.path.exists("/usr/bin/python3"), "/usr/bin/python3")
    # The image borrows this machine's Python, since no registry is asked for one.
    wrapper = folder / "docker"
    mounts = f"-v /usr:/usr:ro -v {PACKAGES}:/usr/local/lib/python3.11/dist-packages:ro"
    engine = " ".join(docker)
    wrapper.write_text(
        f'#!/bin/sh\n[ $1 = run ] && shift && exec {engine} run {mounts} "$@"\nexec {engine} "$@"'
    )
    wrapper.chmod(0o755)
    gpu.configure(f'containers.engine = "{wrapper}"\nenvironments.box.image = "{IMAGE}"')


def test_a_notebook_runs_in_an_environment_that_is_an_image(gpu, image_with_python):
    job = gpu.run(
        gpu.notebook("import os; print(os.getpid(), os.listdir())", "%gpuslice"), "--env", "box"
    )

    assert text_of(job).startswith("1 [") and "a.ipynb" in text_of(job) and "6141" in text_of(job)


def test_a_command_that_the_image_lacks_says_so(boxed):
    job = boxed.run(boxed.job_file("nope", image=IMAGE), status=1)
    assert job["reason"] == "start_failed" and "nope" in job["message"]


def test_storage_outside_the_roots_is_refused_links_too(gpu):
    gpu.configure(f'[containers]\nengine = "true"\nstorage_roots = ["{gpu.work}"]')
    (gpu.work / "link").symlink_to("/etc")
    for path in ("/etc", f"{gpu.work}/link", f"{gpu.work}/../home"):
        name = gpu.job_file("true", image=IMAGE, storage=[path])
        assert "only under" in gpu.refused("submit", name, code="not_allowed")


@pytest.mark.parametrize(
    ("engine", "said"), [("no-such-engine", "not installed"), ("false", "does not work")]
)
def test_with_no_engine_an_image_is_refused(gpu, engine, said):
    gpu.configure(f'containers.engine = "{engine}"')
    assert said in gpu.refused(
        "submit", gpu.job_file("true", image=IMAGE), code="no_container_engine"
    )


@pytest.mark.parametrize(
    ("name", "flag"), [("docker", "--gpus=device={}"), ("podman", "--device=nvidia.com/gpu={}")]
)
def test_a_container_is_given_only_its_card(gpu, driver, folder, name, flag):
    (folder / name).symlink_to("/bin/true")
    gpu.configure(f'containers.engine = "{folder / name}"')

    argv = gpu.json("submit", "--dry-run", gpu.job_file("echo --privileged", image=IMAGE))["argv"]

    assert [part for part in argv if "GPU-" in part] == [flag.format(driver.cards[0].uuid)]
    assert {"--cpus=1", "--memory=1024m", "--cap-drop=ALL"} <= set(argv)
    assert argv[-3:] == [IMAGE, "echo", "--privileged"] and gpu.json("jobs") == []


def test_a_competition_runs_in_an_environment_that_is_an_image(gpu, image_with_python):
    open_competition(gpu, rules='environment = "box"')
    sent = gpu.notebook(answering(5, "import os; assert os.path.exists('/bin/busybox')"))

    assert gpu.json("competition", "submit", "thirds", sent, "--wait")[0]["score"] == 0.9
