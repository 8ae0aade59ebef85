"""The cards as they are now: what was found, what the settings and the admin say, who answers."""

import os
import time
from collections.abc import Iterable
from dataclasses import replace

from ..core import booking
from ..core.cards import DESKTOP_MIB, Backend, Card, Condition, Host, Pool, Role
from ..core.errors import bad_input, quoted
from ..core.ledger import Ledger
from ..core.units import GIB
from ..formats.clusters import ClusterPool, SlurmPool
from ..formats.requests import CardChange
from ..formats.settings import PoolSettings, Settings
from ..gpu import simulated
from ..gpu.readings import NO_DRIVER, Found
from ..store.choices import CardChoice, CardChoices
from .card_locks import CardLocks
from .health import Health

_SIMULATED_CPUS_A_CARD = 8
_SIMULATED_RAM_MIB_A_CARD = 64 * GIB


def _is_named(card: Found, names: tuple[str, ...] | None) -> bool:
    return names is None or any(
        card.uuid.lower().startswith(name) if name.startswith("gpu-") else name == str(card.number)
        for name in names
    )


def _host(name: str, pool: PoolSettings) -> Host:
    if pool.simulate:
        count = pool.simulate.cards
        cpus, ram_mib = count * _SIMULATED_CPUS_A_CARD, count * _SIMULATED_RAM_MIB_A_CARD
    else:
        cpus = len(os.sched_getaffinity(0))
        ram_mib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
    own = pool.simulate or pool.cpus or pool.memory
    return Host(name if own else "this machine", pool.cpus or cpus, pool.memory or ram_mib)


def _cluster(name: str, pool: ClusterPool) -> Pool:
    return Pool(name, Host(name, pool.cpus), pool.id, Backend(pool.backend))


def _slots(name: str, pool: ClusterPool) -> list[Card]:
    """What the ledger counts of a cluster. The engine picks the real cards."""
    if isinstance(pool, SlurmPool):
        alike = Card("", name, 0, "Slurm", pool.card_memory, 1, shard_mib=pool.slice)
    else:
        alike = Card("", name, 0, pool.model or pool.resource, pool.slice, 1)
    return [
        replace(alike, uuid=f"{name}:{index}", index=index, backend=Backend(pool.backend))
        for index in range(pool.slots)
    ]


class Inventory:
    def __init__(self, settings: Settings, choices: CardChoices) -> None:
        self._settings = settings
        self._stored_choices = choices
        self._choices = choices.all()
        self._locks = CardLocks()
        self._found: dict[str, tuple[Found, str | None]] = {}  # with its pool, if we may use it
        self._gone: set[str] = set()
        self._elsewhere: set[str] = set()
        self._outside_mib: dict[str, int] = {}
        self._haunted: set[str] = set()
        self._machine: list[Found] = []
        self.health = Health()
        self.why_no_cards = "the NVIDIA driver does not answer"

        pools = settings.local_pools
        self.pools = {name: Pool(name, _host(name, pool), pool.id) for name, pool in pools.items()}
        self.pools |= {name: _cluster(name, pool) for name, pool in settings.clusters.items()}
        self._slots = [s for name, pool in settings.clusters.items() for s in _slots(name, pool)]
        self.has_real_cards = not settings.simulate and not all(p.simulate for p in pools.values())
        for name, pool in pools.items():
            for card in simulated.cards(name, *pool.simulate, pool.model) if pool.simulate else ():
                self._found[card.uuid] = card, name
        if settings.simulate:
            self._list(simulated.cards("", *settings.simulate), "")

    @property
    def simulated(self) -> list[Found]:
        return [card for card, _ in self._found.values() if card.simulated]

    def discovered(self, cards: list[Found], cause: str) -> None:
        if self.has_real_cards:
            self._list(cards, cause)

    def _list(self, cards: list[Found], cause: str) -> None:
        """Take in this machine's cards, or what COLLOQ_GPU_SIMULATE puts in their place."""
        self._gone |= {card.uuid for card in self._machine}
        self._gone -= {card.uuid for card in cards}
        self._machine = cards
        for card in cards:
            self._found[card.uuid] = card, self._pool_of(card)
        numbers = ", ".join(str(card.number) for card in cards)
        allowed = f"KERNEL_GPUS, or `cards` in config.toml, allows none of the cards ({numbers})"
        self.why_no_cards = allowed if cards else cause

    def _pool_of(self, card: Found) -> str | None:
        for name, pool in self._settings.local_pools.items():
            if not pool.simulate and _is_named(card, pool.cards):
                return name if _is_named(card, self._settings.cards) else None
        return None

    def notices(self) -> list[str]:
        """What the admin should know."""
        troubles = []
        for card in self.cards().values():
            name = f"Card {card.index} of {card.pool}"
            if card.condition in (Condition.LOST, Condition.UNREADABLE, Condition.GONE):
                troubles.append(f"{name} cannot be read, so it takes no new work. Run nvidia-smi.")
            elif card.uuid in self._haunted:
                troubles.append(
                    f"{name} has memory in use that no listed process accounts for, such as "
                    "managed memory or another container's. Nothing is admitted into it."
                )
        on_slurm = any(pool.backend is Backend.SLURM for pool in self.pools.values())
        if (self._settings.lanes or self._settings.gpu_partition) and not on_slurm:
            troubles.append('Lanes are set, and have no effect: no pool has backend = "slurm".')
        return troubles + self._missing_cards()

    def _missing_cards(self) -> list[str]:
        """Those that the settings name. One may only be away, so this is no error."""
        usable = [card for card in self._machine if self._found[card.uuid][1]]
        return [
            f"{setting} names the card {name}, which is not one that can be used here."
            for setting, names in (
                ("KERNEL_GPUS", self._settings.cards),
                ("COMPETITION_GPUS", self._settings.submission_cards),
            )
            for name in names or ()
            if not any(_is_named(card, (name,)) for card in usable)
        ]

    def lock_cards(self, *, keep: bool) -> None:
        """Find out which cards another service manages. An idle private service keeps none."""
        real = [uuid for uuid, (card, pool) in self._found.items() if pool and not card.simulated]
        self._elsewhere = {uuid for uuid in real if not self._locks.take(uuid)}
        if not keep:
            self._locks.release_all()

    def note_outside(self, uuid: str, mib: int, unlisted_mib: int) -> None:
        self._outside_mib[uuid] = mib
        (self._haunted.add if min(mib, unlisted_mib) > DESKTOP_MIB else self._haunted.discard)(uuid)

    def in_trouble(self) -> bool:
        """Whether it is worth looking for cards again before that is due."""
        silent = (self.health.condition(card.uuid) is Condition.LOST for card in self._machine)
        failing = not self._machine and self.why_no_cards != NO_DRIVER  # as when it loads after us
        return self.has_real_cards and (bool(self._gone) or any(silent) or failing)

    def cards(self) -> dict[str, Card]:
        """Those that we may use, by pool and index."""
        usable = [self.card(uuid) for uuid, (_, pool) in self._found.items() if pool]
        order = list(self.pools)
        ranked = sorted(filter(None, usable), key=lambda card: (order.index(card.pool), card.index))
        return {card.uuid: card for card in (*ranked, *map(self._slot, self._slots))}

    def _slot(self, slot: Card) -> Card:
        choice = self._choices.get(slot.uuid)
        return replace(slot, condition=Condition.DRAINED) if choice and choice.drained else slot

    def card(self, uuid: str) -> Card | None:
        """Also one that we may not use: a job that strays onto it must be stopped."""
        if uuid not in self._found:
            return None
        found, pool_name = self._found[uuid]
        settings, choice = self._settings, self._choices.get(uuid, CardChoice())
        pool = settings.local_pools[pool_name] if pool_name else PoolSettings()
        given = not pool.simulate and _is_named(found, settings.submission_cards)
        role = choice.role or (Role.SUBMISSIONS if given else Role.OPEN)
        open_runs = pool.runs_per_card or settings.runs_per_card
        runs = open_runs if role is Role.OPEN else settings.submission_runs_per_card
        return Card(
            uuid,
            pool_name or "",
            found.number,
            found.model,
            found.memory_mib,
            choice.runs_per_card or runs,
            role,
            self._condition(uuid, choice),
            self._outside_mib.get(uuid, 0),
            found.simulated,
        )

    def _condition(self, uuid: str, choice: CardChoice) -> Condition:
        if uuid in self._gone:
            return Condition.GONE
        if uuid in self._elsewhere:
            return Condition.ELSEWHERE
        condition = self.health.condition(uuid)
        return (
            Condition.DRAINED if choice.drained and condition is not Condition.LOST else condition
        )

    def change(self, asked: CardChange, ledger: Ledger) -> None:
        cards = [card for card in self.cards().values() if card.backend is not Backend.SLURM]
        if not cards:
            raise bad_input(f"There is no card: {self.why_no_cards}.")
        own = [card for card in cards if card.backend is Backend.LOCAL]
        chosen = [_find(name, cards) for name in asked.cards] or own or cards
        if asked.action not in ("drain", "undrain") and not set(chosen) <= set(own):
            raise bad_input(
                "A cluster's slot takes any one job or submission, and can only be drained. "
                "Its slots and slice are set in config.toml."
            )
        if asked.action == "give":
            booking.check_giving(ledger, chosen, time.time(), self._settings.moment)
        changed = {
            card.uuid: _changed(self._choices.get(card.uuid, CardChoice()), asked)
            for card in chosen
        }
        self._stored_choices.save(changed)
        self._choices |= changed


def _changed(choice: CardChoice, asked: CardChange) -> CardChoice:
    match asked.action:
        case "give" | "take-back":
            return choice._replace(role=Role.SUBMISSIONS if asked.action == "give" else Role.OPEN)
        case "drain" | "undrain":
            return choice._replace(drained=asked.action == "drain")
    return choice._replace(runs_per_card=asked.runs_per_card)


def _find(name: str, cards: Iterable[Card]) -> Card:
    spelt = name.lower()
    found = [
        card
        for card in cards
        if spelt in (str(card.index), f"{card.pool}:{card.index}".lower())
        or (spelt.startswith("gpu-") and card.uuid.lower().startswith(spelt))
    ]
    if len(found) > 1:
        choices = ", ".join(f"{card.pool}:{card.index}" for card in found[:8])
        raise bad_input(f"{quoted(name)} names more than one card. Choose from: {choices}.")
    if not found:
        raise bad_input(f"There is no card {quoted(name)}. See `colloq-gpu cards`.")
    return found[0]
