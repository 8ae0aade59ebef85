"""A seminar of 60 people on 8 slices, played through the real scheduler in simulated time."""

import random
from dataclasses import dataclass, field
from itertools import count
from statistics import quantiles

from colloq_gpu.core.cards import Card, Host, Pool
from colloq_gpu.core.claims import Claim, Need, Terms
from colloq_gpu.core.ledger import Ledger
from colloq_gpu.core.schedule import settle
from colloq_gpu.core.units import HOUR, MINUTE

PEOPLE, TRAININGS, LENGTH_S = 60, 3, 90 * MINUTE
_STEP_S, _COUNTDOWN_S, _SEEDS = 5, MINUTE, 5


@dataclass
class _Person:
    home: str
    wants_at: float
    left: int = TRAININGS
    claim: int | None = None
    trains_until: float | None = None
    rests_since: float = 0
    waits: list[float] = field(default_factory=list)


def _play(idle_s: float | None, seed: int) -> list[_Person]:
    """`idle_s` of None sends each training as a batch job, which may take any card."""
    dice, ids = random.Random(seed), count(1)
    cards = {name: Card(name, "local", int(name), "GPU", 24564) for name in "01"}
    ledger = Ledger({"local": Pool("local", Host("local"))}, cards)
    people = [_Person(str(n % 2), dice.uniform(5, 25) * MINUTE) for n in range(PEOPLE)]
    for now in range(0, LENGTH_S, _STEP_S):
        for number, person in enumerate(people):
            if person.trains_until and now >= person.trains_until:
                person.trains_until, person.rests_since = None, now
                person.wants_at = now + dice.uniform(5, 20) * MINUTE
            waiting = any(c.terms.need.card == person.home for c in ledger.waiting.values())
            idle = idle_s is None or (waiting and now - person.rests_since >= idle_s + _COUNTDOWN_S)
            wants = person.left and not person.trains_until and now >= person.wants_at
            if person.claim in ledger.grants and not person.trains_until:
                if wants:
                    person.waits.append(now - person.wants_at)
                    person.trains_until, person.left = (
                        now + dice.uniform(1, 3) * MINUTE,
                        person.left - 1,
                    )
                elif idle and person.claim:
                    ledger.release(person.claim)
                    person.claim = None
            elif wants and not person.claim:
                person.claim = next(ids)
                need = Need(card=None if idle_s is None else person.home)
                ledger.add(Claim(person.claim, str(number), Terms(need, 4 * HOUR), person.claim))
        settle(ledger, now)
    return people


def main() -> None:
    print("way of working              trainings done   people served   wait: median   9 in 10")
    for name, idle_s in (
        ("a slice for the whole time", LENGTH_S),
        ("on demand, idle 10 min", 10 * MINUTE),
        ("on demand, idle 1 min", MINUTE),
        ("%gpuslice run", None),
    ):
        people = [person for seed in range(_SEEDS) for person in _play(idle_s, seed)]
        waits = [wait / MINUTE for person in people for wait in person.waits]
        deciles, served = quantiles(waits, n=10), sum(bool(p.waits) for p in people) / _SEEDS
        done = f"{len(waits) / _SEEDS:.0f} of {PEOPLE * TRAININGS}"
        print(f"{name:<28}{done:<17}{served:<16.0f}{deciles[4]:>8.1f} min{deciles[8]:>8.1f} min")
