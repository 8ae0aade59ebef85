"""What the service's outfit means for batchspawner and for KubeSpawner."""

import re
import shlex
from typing import Any

# What batchspawner's template would add to, or set against, our own flags.
_PLACEMENT = ("gres", "ngpus")


def sbatch_variables(theirs: dict[str, Any], flags: list[str]) -> dict[str, Any]:
    """As a value, a flag is never read as a template."""
    admins = ("--cpus-per-task=",) * bool(theirs.get("nprocs")) + ("--mem=",) * bool(
        theirs.get("memory")
    )
    ours = shlex.join(flag for flag in flags if not flag.startswith(admins))
    return {**theirs, **dict.fromkeys(_PLACEMENT, ""), "colloq_gpu_flags": ours}


def with_our_flags(command: str) -> str:
    """On the command line, which wins over the script. batchspawner has two kinds of template."""
    if "colloq_gpu_flags" in command:
        return command
    is_jinja = re.search(r"\{\{|\{%", command)
    return command + (" {{ colloq_gpu_flags }}" if is_jinja else " {colloq_gpu_flags}")


def without_sbatch_variables(environment: dict[str, str]) -> dict[str, str]:
    ignored = ("SBATCH_", "SLURM_CLUSTERS")
    return {name: text for name, text in environment.items() if not name.startswith(ignored)}


def take_only_ports() -> None:
    """batchspawner's route sets any attribute of the spawner that a server posts to it."""
    from batchspawner.api import BatchSpawnerAPIHandler as Theirs
    from jupyterhub.apihandlers import default_handlers

    class OnlyPorts(Theirs):  # type: ignore[misc]
        def get_json_body(self) -> dict[str, Any]:
            port = (super().get_json_body() or {}).get("port")
            return {"port": port} if isinstance(port, int) else {}

    default_handlers[:] = [
        (route[0], OnlyPorts) if route[1] is Theirs else route for route in default_handlers
    ]


def equip_pod(pod: Any, wanted: dict[str, Any]) -> None:
    resources, spec, more = pod.spec.containers[0].resources, pod.spec, wanted["spec"]
    resources.requests = {**(resources.requests or {}), **wanted["resources"]}
    resources.limits = {**(resources.limits or {}), **wanted["resources"]}
    pod.metadata.annotations = {**(pod.metadata.annotations or {}), **wanted["annotations"]}
    pod.metadata.labels = {**wanted["labels"], **(pod.metadata.labels or {})}
    spec.node_selector = {**(spec.node_selector or {}), **more.get("nodeSelector", {})}
    spec.tolerations = [*(spec.tolerations or ()), *more.get("tolerations", ())]
    spec.runtime_class_name = more.get("runtimeClassName", spec.runtime_class_name)
    spec.scheduler_name = more.get("schedulerName", spec.scheduler_name)
    spec.active_deadline_seconds = more["activeDeadlineSeconds"]
