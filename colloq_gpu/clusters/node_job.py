"""On a node: from an order and the cards that the cluster gave to the runner's spec."""

import os
import sys
import time
from dataclasses import replace

from .. import _guard
from ..backends import containers, inside, specs
from ..core.cards import Card
from ..core.claims import Grant, Share
from ..runner.contract import AttemptFolder, Spec
from ..store.entries import Attempt, Entry, Kind, Work
from ..system.accounts import Account
from .exchange import Order

_VISIBLE = "CUDA_VISIBLE_DEVICES"
_OF_SLURM = ("SLURM_", "SLURMD_")


def _given(order: Order, found: list[Card]) -> list[Card]:
    """Slurm names them. In a Pod, the driver shows no others."""
    count = order.claim.terms.need.cards
    names = [name for name in os.environ.get(_VISIBLE, "").split(",") if name]
    if not count or (found and not names and order.in_a_pod):
        return found
    known = {name: card for card in found for name in (str(card.index), card.uuid)}
    return [
        known.get(name) or Card(name, "", int(name) if name.isdecimal() else place, "GPU", None)
        for place, name in enumerate(names or [""])
    ]


def attempt(order: Order, found: list[Card]) -> Attempt:
    cards, size = _given(order, found), order.slice_mib
    shares = tuple(Share(card.uuid, size or card.capacity, not size) for card in cards)
    grant = Grant(order.claim, "", shares, time.time())
    return Attempt(1, grant, tuple(cards), order.mark, order.cap_mib)


def _work(order: Order) -> Work:
    work = replace(order.work, account=Account.ours())
    if order.in_a_pod:
        python = sys.executable  # what `work.python` has turned out to mean
        return replace(work, python=python)
    if work.walls and work.walls.image:
        engine = containers.find_engine(work.walls.engine or None)
        return replace(work, walls=replace(work.walls, engine=engine))
    if work.box:
        return replace(work, box=replace(work.box, engine=containers.find_engine(work.box.engine)))
    return work


def spec(order: Order, attempt: Attempt, folder: AttemptFolder) -> Spec:
    entry = Entry(order.claim, Kind.JOB, "", 0, "", _work(order), order.output)
    environment = order.environment
    if not order.in_a_pod:  # the sender may have been in a Slurm job of their own
        environment = {
            **{name: text for name, text in environment.items() if not name.startswith(_OF_SLURM)},
            **{name: text for name, text in os.environ.items() if name.startswith(_OF_SLURM)},
        }
    places = inside.Places(_guard.SITE, str(folder.status), str(folder.path / "simulated"))
    built = specs.build(entry, attempt, environment, folder, places)
    if built.sandbox:
        hidden = [*order.hidden, *map(os.path.realpath, order.hidden)]
        return replace(built, sandbox=replace(built.sandbox, hidden=hidden))
    if order.in_a_pod and attempt.cards and _VISIBLE not in os.environ:
        # It may be a MIG instance, which the card's own UUID does not name.
        unset = (_VISIBLE, "COLLOQ_GPU_CARDS")
        variables = {name: text for name, text in built.environment.items() if name not in unset}
        return replace(built, environment=variables)
    return built
