"""Whose turn it is. `schedule` decides, and `settle` writes its decisions into the ledger."""

from collections import Counter
from dataclasses import dataclass, field
from heapq import heapify, heappop, heappush, heapreplace
from typing import NamedTuple

from .claims import Claim, Grant, Turn
from .ledger import OVERDUE_S, Ledger, LineKey, line_of
from .placement import Placement
from .reasons import End, Reason, because


@dataclass(slots=True)
class Decision:
    grants: list[Grant] = field(default_factory=list)
    dropped: list[tuple[Claim, Reason]] = field(default_factory=list)
    waits: dict[tuple[str, LineKey], Reason] = field(default_factory=dict)

    def why_waiting(self, ledger: Ledger, claim: Claim, now: float) -> Reason | None:
        return ledger.held_back(claim, now) or self.waits.get((claim.user, line_of(claim)))


class _Head(NamedTuple):
    """The next claim of one line. Among a person's heads, the least is tried first."""

    takes_turns: bool  # false if it goes first: it was put back, or is overdue
    order: int
    position: int
    line: list[Claim]


def schedule(ledger: Ledger, now: float) -> Decision:
    """Decide who starts now, and why the others wait. Changes nothing."""
    decision = Decision()
    placement = Placement(ledger, now)
    held: Counter[Turn] = Counter()
    for grant in ledger.grants.values():
        held[grant.claim.turn] += _weight(grant)
    served = {turn: ledger.standing(turn).served for turn in ledger.lines}
    last_served = ledger.last_served

    def head(line: list[Claim], position: int) -> _Head:
        claim = line[position]
        standing = ledger.standing(claim.turn)
        overdue = standing.oldest == claim.id and now >= standing.since + OVERDUE_S
        return _Head(not (claim.put_back or overdue), claim.order, position, line)

    def rank(turn: Turn) -> tuple[tuple[int, ...], Turn]:
        first = heads[turn][0]
        if not first.takes_turns:
            return (0, first.order), turn
        return (1, not turn.gpu, held[turn], served[turn], first.order), turn

    heads = {
        turn: sorted(head(line, 0) for line in lines.values())
        for turn, lines in ledger.lines.items()
    }
    people = [rank(turn) for turn in heads]
    heapify(people)
    while people:
        _, turn = heappop(people)
        takes_turns, _, position, line = heads[turn][0]
        claim = line[position]
        outcome = placement.place(claim, goes_first=not takes_turns)
        if isinstance(outcome, Grant):
            decision.grants.append(outcome)
            held[turn] += _weight(outcome)
            served[turn] = last_served + len(decision.grants)
        else:
            decision.waits[claim.user, line_of(claim)] = outcome
        if isinstance(outcome, Grant) and position + 1 < len(line):
            heapreplace(heads[turn], head(line, position + 1))
        else:
            heappop(heads[turn])
        if heads[turn]:
            heappush(people, rank(turn))
    return decision


def _weight(grant: Grant) -> int:
    return grant.gpu_mib or grant.claim.terms.need.counted_cpus


def settle(ledger: Ledger, now: float) -> Decision:
    """Bring the ledger up to `now`: drop what has expired, and grant all that can start."""
    result = Decision()

    def drop(claim: Claim, reason: Reason) -> None:
        ledger.withdraw(claim.id)
        result.dropped.append((claim, reason))

    for claim in ledger.perishable():
        if claim.not_after is not None and claim.not_after <= now:
            drop(claim, because(End.EXPIRED, not_after=claim.not_after))
    ledger.advance(now)
    while True:
        decision = schedule(ledger, now)
        ledger.record(decision.grants)
        result.grants += decision.grants
        result.waits = decision.waits
        impatient = [claim for claim in ledger.perishable() if claim.now_or_never]
        for claim in impatient:
            drop(claim, because(End.NO_ROOM_NOW))
        ledger.advance(now)
        # A grant or a drop can free room that was kept, so only a pass without one is final.
        if not (decision.grants or impatient):
            return result
