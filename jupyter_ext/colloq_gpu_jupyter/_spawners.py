"""What differs between spawners. They are known by name, since any of them may not be installed."""

from inspect import isawaitable
from typing import Any

from colloq_gpu.system.accounts import Account


def _is(spawner: object, name: str) -> bool:
    return any(kind.__name__ == name for kind in type(spawner).__mro__)


def backend(spawner: object) -> str | None:
    """The kind of cluster on which it starts servers, if any."""
    if _is(spawner, "SlurmSpawner"):
        return "slurm"
    return "kubernetes" if _is(spawner, "KubeSpawner") else None


def account(spawner: Any) -> str | None:
    """The Unix account that the server runs under on this machine, if that is known."""
    if _is(spawner, "SimpleLocalProcessSpawner"):
        return Account.ours().name
    if _is(spawner, "SystemdSpawner") and not spawner.dynamic_users:
        return str(spawner._expand_user_vars(spawner.username_template))
    if any(_is(spawner, n) for n in ("LocalProcessSpawner", "SystemUserSpawner", "SlurmSpawner")):
        return str(spawner.user.name)
    return None


def whereabouts(spawner: Any) -> dict[str, Any]:
    """How the service can tell the processes of a server that has started."""
    if _is(spawner, "DockerSpawner"):
        return {"cgroup": spawner.object_id}
    if _is(spawner, "SystemdSpawner"):
        return {"cgroup": f"/{spawner.unit_name}.service"}
    return {"pid": spawner.pid or None} if _is(spawner, "LocalProcessSpawner") else {}


def equip(spawner: Any, outfit: dict[str, Any]) -> None:
    """Give a container the guard, the service's door and the cards."""
    if not _is(spawner, "DockerSpawner"):
        return
    from docker.types import DeviceRequest, Mount

    mounts = [Mount(path, path, "bind", read_only=True) for path in outfit["readable"]]
    mounts += [Mount(path, path, "bind") for path in outfit["writable"]]
    # The admin's own may be a dict or a function, and this spawner may start more than once.
    theirs = getattr(spawner.extra_host_config, "admins_own", spawner.extra_host_config)

    async def host_config(_: object) -> dict[str, Any]:
        given = theirs(spawner) if callable(theirs) else theirs
        config = dict(await given if isawaitable(given) else given)
        config["mounts"] = [*config.get("mounts", spawner.mount_binds), *mounts]
        if outfit["devices"]:
            cards = DeviceRequest(device_ids=outfit["devices"], capabilities=[["gpu"]])
            config["device_requests"] = [cards]
        return config

    host_config.admins_own = theirs  # type: ignore[attr-defined]
    spawner.extra_host_config = host_config
