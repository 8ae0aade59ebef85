"""serve, shutdown and token."""

import os
from contextlib import suppress

import click

from ..client import Record, _segment
from ..core.units import counted
from ..system.home import SHARED_SOCKET, Home, require_linux
from .output import connect, json_option, show, tell


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", help="Also listen on TCP.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address for --port.")
@click.option("--private", is_flag=True, help="Serve only yourself, though you are root.")
def serve(port: int | None, host: str, private: bool) -> None:
    """Run the service in the foreground. Run by root, it serves every user of the machine."""
    require_linux()
    from ..service.service import Mode
    from ..web.server import Address, serve

    mode = Mode.SHARED if os.geteuid() == 0 and not private else Mode.PRIVATE
    home = Home.find(shared=mode is Mode.SHARED)

    def ready(address: Address | None) -> None:
        url = f" and http://{address.host}:{address.port}" if address else ""
        tell(f"The {mode} service of {home.path} listens on {home.socket}{url}")

    try:
        serve(home, mode, None if port is None else Address(host, port), ready)
    finally:
        if home.socket == SHARED_SOCKET:  # while it is there, commands start no private service
            with suppress(OSError):
                SHARED_SOCKET.parent.rmdir()


def _print_left(left: Record | None) -> None:
    if left is None:
        print("No service was running.")
    elif left["running"] or left["queued"]:
        print(
            f"The service has stopped, with {counted(left['running'], 'job')} running and "
            f"{left['queued']} queued. Until it is started again, those that run go on with no "
            "watchdog, and the others wait."
        )
    else:
        print("The service has stopped.")


@click.command()
@json_option
def shutdown() -> None:
    """Stop the service. No job is lost."""
    show(connect().shutdown(), _print_left)


@click.group()
def token() -> None:
    """Let a person reach the service from another machine."""


@token.command()
@click.argument("name")
@json_option
def add(name: str) -> None:
    """Print a new token for NAME, to be set as COLLOQ_GPU_TOKEN."""
    show(connect()._call("POST", "tokens", {"user": name}), lambda made: print(made["token"]))


@token.command()
@click.argument("name")
@json_option
def revoke(name: str) -> None:
    """End all of NAME's tokens."""
    answer = connect()._call("DELETE", f"tokens/{_segment(name)}")
    show(answer, lambda done: print(f"Revoked {counted(done['revoked'], 'token')}."))
