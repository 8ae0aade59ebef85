"""reservation add, list, extend and delete."""

from typing import Any

import click

from ..client import Record
from .output import connect, json_option, print_table, show, wants_json, when


def _print(reservations: list[Record]) -> None:
    rows = [
        [
            booked["id"] or "(someone else's)",
            booked["user"] or f"project {booked['project']}",
            *(when(booked["start"]), when(booked["end"])),
            f"{booked['pool']}: {', '.join(map(str, booked['cards']))}"
            + " (simulated)" * booked["simulated"],
        ]
        for booked in reservations
    ]
    print_table(("Reservation", "For", "From", "Until", "Cards"), rows)


@click.group()
@json_option
def reservation() -> None:
    """Set cards aside for a user or a project."""


@reservation.command()
@click.option("--user", metavar="NAME")
@click.option("--project", metavar="NAME", help="One that config.toml names.")
@click.option("--cards", type=int, required=True, metavar="N")
@click.option("--pool", metavar="NAME")
@click.option("--model", metavar="TEXT", help="A part of the cards' name, such as V100.")
@click.option("--start", metavar="TIME", help="Such as 2027-02-01T14:00. Default: now.")
@click.option("--end", metavar="TIME")
@click.option("--for", "duration", metavar="DURATION", help="In place of --end, such as 2d.")
@json_option
def add(cards: int, **options: Any) -> None:
    """Book cards. Only an admin can."""
    show(connect().reserve(cards, **options), lambda booked: _print([booked]))


@reservation.command("list")
@json_option
def list_() -> None:
    """Show the reservations that have not ended."""
    answer = connect()._call("GET", "reservations")
    found = answer["reservations"]
    show(found, _print if found else lambda _: print("There are no reservations."))
    if not any(booked["id"] for booked in found):
        click.echo(answer["how_to_get_one"], err=wants_json())


@reservation.command()
@click.argument("id")
@click.option("--end", metavar="TIME", help="The new end.")
@click.option("--for", "--by", "duration", metavar="DURATION", help="How much longer.")
@json_option
def extend(id: str, end: str | None, duration: str | None) -> None:
    """Move a reservation's end later."""
    show(connect().extend_reservation(id, end=end, duration=duration), lambda r: _print([r]))


@reservation.command()
@click.argument("id")
@json_option
def delete(id: str) -> None:
    """Give a reservation's cards back at once."""
    show(connect().delete_reservation(id), lambda booked: print(f"Deleted {booked['id']}."))
