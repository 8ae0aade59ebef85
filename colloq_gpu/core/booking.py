"""Chooses the cards for a reservation, and replaces the ones that are lost."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from math import inf
from typing import NamedTuple

from .cards import Backend, Card, Condition, Role
from .claims import Grant
from .errors import N_, Refusal, Worded, quoted
from .ledger import Ledger
from .reservations import Reservation
from .units import counted

_IN_THE_PAST = N_(
    "It starts in the past, at {start}. The first window that fits is {first} to {last}."
)
_CLASHES = N_(
    "It clashes with the reservation for {holder} ({cards} of the cards in {pool}), {start} to "
    "{end}. The first window that fits is {first} to {last}."
)
_RUNS_INTO = N_(
    "It clashes with the reservation for {holder}, so it can run until {start} at the latest."
)
_PASSING = (Condition.READY, Condition.SILENT, Condition.UNREADABLE)


class Wish(NamedTuple):
    cards: int
    start: float
    end: float
    pool: str | None = None
    model: str | None = None


def bad_reservation(message: str) -> Refusal:
    return Refusal("bad_reservation", message)


def not_on_slurm() -> Refusal:
    return bad_reservation(
        "Our reservations cannot hold Slurm's cards. Make one in Slurm, and name it in a lane's "
        "extra, as --reservation=NAME."
    )


def choose_cards(
    ledger: Ledger, wish: Wish, now: float, moment: Callable[[float], str]
) -> list[Card]:
    """Cards of one pool that nobody has booked then. Refuses with the first window that fits."""
    if wish.end <= wish.start:
        raise bad_reservation(
            f"It would end at {moment(wish.end)}, which is not after its start, "
            f"{moment(wish.start)}. Give a later end."
        )
    candidates = _candidates(ledger, wish.pool, wish.model)
    named = [pool for pool in ledger.pools.values() if wish.pool in (None, pool.name)]
    if not candidates and any(pool.backend is Backend.SLURM for pool in named):
        raise not_on_slurm()
    if not _pick(ledger, candidates, wish._replace(start=inf, end=inf)):
        kind = f" of the model {quoted(wish.model)}" if wish.model else ""
        where = f"The pool {wish.pool} does not have" if wish.pool else "No pool has"
        raise bad_reservation(
            f"{where} {counted(wish.cards, 'working card')}{kind} to reserve. "
            "One that is drained, or given to submissions, does not count. See `colloq-gpu cards`."
        )
    if wish.start >= now and (cards := _pick(ledger, candidates, wish)):
        return cards
    length = wish.end - wish.start
    earliest = max(now, wish.start)
    ends = sorted(r.end for r in ledger.reservations.values() if r.end > earliest)
    start = next(
        start
        for start in (earliest, *ends)
        if _pick(ledger, candidates, wish._replace(start=start, end=start + length))
    )
    window = {"first": moment(start), "last": moment(start + length)}
    if wish.start < now:
        raise Worded("bad_reservation", _IN_THE_PAST, start=moment(wish.start), **window)
    clash = _clash(_others(ledger, candidates, wish.start, wish.end)[0], moment)
    raise Worded("bad_reservation", _CLASHES, **clash, **window)


def extended(
    ledger: Ledger, booked: Reservation, end: float, now: float, moment: Callable[[float], str]
) -> Reservation:
    if end <= booked.end:
        raise bad_reservation(f"It already runs until {moment(booked.end)}. Give a later end.")
    own = [card for uuid in booked.cards if (card := ledger.cards.get(uuid))]
    if not (clashes := _others(ledger, own, booked.end, end)):
        return replace(booked, end=end)
    if now < booked.start:  # nobody is on its cards yet, so other cards will do as well
        others = {key: r for key, r in ledger.reservations.items() if key != booked.id}
        wish = Wish(len(booked.cards), booked.start, end)
        candidates = _candidates(ledger, booked.pool, booked.model)
        if cards := _pick(replace(ledger, reservations=others), candidates, wish):
            return replace(booked, end=end, cards=tuple(card.uuid for card in cards))
    raise Worded("bad_reservation", _RUNS_INTO, **_clash(clashes[0], moment))


def in_the_way(ledger: Ledger, booked: Reservation) -> list[Grant]:
    """Running claims that may still be on its cards when it starts."""
    return [
        grant
        for grant in ledger.grants.values()
        if grant.deadline > booked.start
        and booked.id not in grant.claim.terms.reservations
        and any(share.card in booked.cards for share in grant.shares)
    ]


def replace_lost_cards(ledger: Ledger, now: float) -> Iterator[Reservation]:
    """Swap each reserved card that is out of service for a free one. Yields what changed."""
    for booked in sorted(ledger.reservations.values(), key=lambda r: r.start):
        for uuid in booked.cards if booked.end > now else ():
            lost = ledger.cards.get(uuid)
            if lost and _bookable(lost):
                continue
            spare = _candidates(ledger, booked.pool, booked.model)
            spare.sort(key=lambda card: lost is not None and card.model != lost.model)
            current = ledger.reservations[booked.id]
            if found := _pick(ledger, spare, Wish(1, max(now, booked.start), booked.end)):
                cards = tuple(found[0].uuid if card == uuid else card for card in current.cards)
                ledger.reservations[booked.id] = replace(current, cards=cards)
                yield ledger.reservations[booked.id]


def check_giving(
    ledger: Ledger, given: list[Card], now: float, moment: Callable[[float], str]
) -> None:
    """A reserved card can go to submissions only if another can take its place."""
    moved = {card.uuid: replace(card, role=Role.SUBMISSIONS) for card in given}
    after = replace(ledger, cards=ledger.cards | moved, reservations=dict(ledger.reservations))
    list(replace_lost_cards(after, now))
    if clashes := _others(after, given, now, inf):
        raise bad_reservation(
            "That would take a card from the reservation for {holder}, {start} to {end}, and no "
            "other is free then. Give another card, or delete the reservation.".format(
                **_clash(clashes[0], moment)
            )
        )


def _bookable(card: Card) -> bool:
    ours = card.backend is not Backend.SLURM
    return ours and card.role is Role.OPEN and card.condition in _PASSING


def _candidates(ledger: Ledger, pool: str | None, model: str | None) -> list[Card]:
    return [
        card
        for card in ledger.cards.values()
        if _bookable(card) and pool in (None, card.pool) and card.is_model((model or "",))
    ]


def _others(ledger: Ledger, cards: Iterable[Card], start: float, end: float) -> list[Reservation]:
    uuids = {card.uuid for card in cards}
    found = (r for r in ledger.reservations.values() if r.overlaps(start, end))
    return sorted((r for r in found if uuids.intersection(r.cards)), key=lambda r: r.start)


def _pick(ledger: Ledger, candidates: list[Card], wish: Wish) -> list[Card]:
    """Of the cards unbooked then, those that running work leaves soonest. Empty if too few."""
    booked = {uuid for r in _others(ledger, candidates, wish.start, wish.end) for uuid in r.cards}
    busy_until = {card.uuid: wish.start for card in candidates}
    for grant in ledger.grants.values():
        for share in grant.shares:
            busy_until[share.card] = max(grant.deadline, busy_until.get(share.card, 0))
    pools: dict[str, list[Card]] = defaultdict(list)
    for card in sorted(candidates, key=lambda card: (busy_until[card.uuid], card.withheld_mib)):
        if card.uuid not in booked:
            pools[card.pool].append(card)
    enough = [cards[: wish.cards] for cards in pools.values() if len(cards) >= wish.cards]
    return min(enough, key=lambda cards: busy_until[cards[-1].uuid], default=[])


def _clash(other: Reservation, moment: Callable[[float], str]) -> dict[str, object]:
    times = {"start": moment(other.start), "end": moment(other.end)}
    return {"cards": len(other.cards), "pool": other.pool, "holder": other.holder, **times}
