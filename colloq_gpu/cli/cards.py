"""cards, and what an admin can do to them."""

import click

from ..client import Record
from .output import Cell, connect, json_option, mib, print_table, show, when
from .progress import SIMULATED

_CONDITIONS = {
    "drained": "drained: takes no new work",
    "silent": "not answering",
    "lost": "not answering",
    "unreadable": "does not say what each process holds",
    "gone": "gone: the driver no longer lists it",
    "elsewhere": "managed by another colloq-gpu service",
}


def _holders(card: Record) -> str:
    notes = [
        f"{holder['id']} {holder['name']} ({holder['user']})" if holder["id"] else "a server"
        for holder in card["holders"]
    ]
    if card["outside_mib"]:
        notes.append(f"{mib(card['outside_mib'])} held by other programs")
    if card["reserved_until"]:
        notes.insert(0, f"reserved until {when(card['reserved_until'])}")
    if card["condition"] in _CONDITIONS:
        notes.insert(0, _CONDITIONS[card["condition"]])
    return "; ".join(notes)


def print_cards(cards: list[Record]) -> None:
    if not cards:
        return
    pooled = any(card["pool"] != "local" for card in cards)
    rows: list[list[Cell]] = [
        [
            f"{card['pool']}:{card['index']}" if pooled else card["index"],
            *(card["model"], mib(card["memory_mib"]), card["role"]),
            f"{card['runs_per_card']} x {mib(card['slice_mib'])}" if card["slice_mib"] else "whole",
            *(mib(card["promised_mib"]), _holders(card)),
        ]
        for card in cards
    ]
    print_table(("Card", "Model", "Memory", "Role", "Slices", "Promised", "Holders"), rows)
    if any(card["simulated"] for card in cards):
        print(SIMULATED)


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def cards(context: click.Context) -> None:
    """Show the cards and who holds them, or change them.

    A CARD is an index, POOL:INDEX or a UUID.
    """
    if not context.invoked_subcommand:
        show(connect().cards(), print_cards)


def _change(action: str, names: tuple[str, ...], runs_per_card: int | None = None) -> None:
    body = {"action": action, "cards": names, "runs_per_card": runs_per_card}
    show(connect()._records("cards", "POST", "cards", body), print_cards)


@cards.command()
@click.argument("runs", metavar="N", type=int)
@click.argument("card", nargs=-1)
@json_option
def split(runs: int, card: tuple[str, ...]) -> None:
    """Set the runs per card, 1 to 8, on the cards named or on all."""
    _change("split", card, runs)


def _add(action: str, purpose: str) -> None:
    @cards.command(action, help=purpose)
    @click.argument("card", nargs=-1, required=True)
    @json_option
    def command(card: tuple[str, ...]) -> None:
        _change(action, card)


_add("give", "Give cards to submissions. Those who hold them now finish first.")
_add("take-back", "Open cards to jobs and servers again.")
_add("drain", "Start no new work on cards. What runs there finishes.")
_add("undrain", "Let drained cards take work again.")
