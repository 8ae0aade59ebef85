"""The door: an order is accepted whole and stored, or refused whole with the reason."""

import asyncio
import json
import os
import subprocess
import time
from dataclasses import replace
from hashlib import sha256
from pathlib import PurePath
from typing import Any

from ..backends import containers, inside
from ..core import door
from ..core.claims import Claim, Grant, Share
from ..core.errors import Refusal, bad_input, quoted
from ..formats.order import Order
from ..formats.settings import Settings
from ..store.claims import blob_key
from ..store.entries import Box, Entry, Kind, Work
from ..system.accounts import NOBODY, Account
from ..system.processes import our_program
from . import probe
from .books import Books
from .clusters import routes
from .clusters.keeper import ClusterKeeper
from .dispatcher import Dispatcher
from .drafts import Draft, Drafter
from .inventory import Inventory
from .people import People, Person, not_allowed
from .reservations import Reservations

MOST_WAITING = 10_000  # of one person
DEFAULT_OUT = "executed"
_PROBE_S = 60


class Admission:
    def __init__(
        self,
        settings: Settings,
        books: Books,
        inventory: Inventory,
        dispatcher: Dispatcher,
        reservations: Reservations,
        people: People,
    ) -> None:
        self._people = people
        self._settings = settings
        self._books = books
        self._inventory = inventory
        self._dispatcher = dispatcher
        self._reservations = reservations

    async def submit(
        self, person: Person, order: Order, after: list[int]
    ) -> tuple[list[Entry], list[str]]:
        """The order's jobs, and warnings."""
        claims = self._books.store.claims
        if order.key and (known := claims.of_order(person.name, order.key)):
            return known, []
        entries, blobs, warnings = await self._prepare(person, order, after)
        if order.key and (known := claims.of_order(person.name, order.key)):
            return known, warnings

        def save_the_rest() -> None:
            for key, content in blobs.items():
                claims.save_blob(key, content)
            if order.key:
                claims.save_order(person.name, order.key, entries)

        self._books.queue(entries, save_the_rest)
        return entries, warnings

    async def rehearse(
        self, person: Person, order: Order, after: list[int]
    ) -> tuple[dict[str, Any], list[str]]:
        """What the order's first job would run, on the first cards that suit it."""
        entries, blobs, warnings = await self._prepare(person, order, after)
        entry, ledger = entries[0], self._books.ledger
        if isinstance(keeper := self._dispatcher.keeper(entry), ClusterKeeper):
            return {**keeper.rehearse(entry), "jobs": len(entries)}, warnings
        need = entry.claim.terms.need
        sizes = [(card, size) for card in ledger.cards.values() if (size := need.size_on(card))]
        shares = [Share(c.uuid, size, size == c.capacity) for c, size in sizes[: need.cards]]
        attempt = self._books.attempt_for(Grant(entry.claim, "", tuple(shares), time.time()))
        assert entry.work
        environment = json.loads(blobs[entry.work.environment])
        spec = self._dispatcher.supervisor.spec(entry, attempt, environment)
        return {"argv": spec.argv, "jobs": len(entries)}, warnings

    def check(self, person: Person, claims: list[Claim]) -> list[Claim]:
        """Refuse what can never be met. Returns the claims with their reservations' ids tidied."""
        ledger = self._books.ledger
        self._dispatcher.refresh_cards(keep=True)
        lines = (ledger.lines.get(turn, {}).values() for turn in {claim.turn for claim in claims})
        if len(claims) + sum(len(line) for found in lines for line in found) > MOST_WAITING:
            raise bad_input(
                f"You may have {MOST_WAITING} jobs waiting. Let some of them run first."
            )
        checked = {}
        for terms in dict.fromkeys(claim.terms for claim in claims):
            routes.check(self._settings, terms)
            keys = self._reservations.check(person, terms.reservations)
            checked[terms] = terms._replace(reservations=keys)
            door.check(ledger, person.name, terms, self._inventory.why_no_cards)
        for claim in claims:
            door.check_window(claim, time.time(), self._settings.moment)
        return [replace(claim, terms=checked[claim.terms]) for claim in claims]

    async def _prepare(
        self, person: Person, order: Order, after: list[int]
    ) -> tuple[list[Entry], dict[str, bytes], list[str]]:
        """The ids that it gives out hold only until the caller next awaits."""
        target = order.options.target or self._target_of(person, after)
        self._people.require_target(person, target)
        drafter = Drafter(order, person.name, self._settings, self._books.ledger, target)
        drafts = drafter.drafts()
        account = _account(person, order, drafts)
        self.check(person, [draft.claim for draft in drafts])  # before the slower questions
        if not order.options.dry_run:
            for name in {draft.claim.terms.need.pool or "" for draft in drafts}:
                routes.check_tools(self._settings.clusters.get(name))
        # On a cluster the node looks for its own.
        engine = self._settings.containers.engine or []
        if any(d.box and d.claim.terms.need.pool not in self._settings.clusters for d in drafts):
            ask = not order.options.dry_run
            engine = await asyncio.to_thread(containers.find_engine, engine, ask=ask)
        answers: probe.Answers = {"names": {}, "mounts": {}}
        if account is not NOBODY:
            answers = await asyncio.to_thread(_ask, account, _questions(order, drafts))

        claims, store = self.check(person, [draft.claim for draft in drafts]), self._books.store
        first_id, first_arrival = store.claims.next_id(), store.claims.next_arrival()
        taken = {f"{folder}/{name}" for folder, names in answers["names"].items() for name in names}
        blobs: dict[bytes, str] = {}

        def kept(content: bytes) -> str:
            return blobs.get(content) or blobs.setdefault(content, blob_key(content))

        entries = []
        for offset, (draft, claim) in enumerate(zip(drafts, claims, strict=True)):
            claim_id = first_id + offset
            work = Work(
                draft.argv,
                draft.folder,
                draft.python,
                order.sender.umask,
                account,
                kept(json.dumps({} if draft.box else draft.environment).encode()),
                kept(draft.notebook) if draft.notebook else None,
                draft.parameters,
                draft.box and self._checked_box(draft, draft.box, engine, answers),
                source=draft.source,
                script=draft.script if draft.in_a_pod else None,
            )
            entries.append(
                Entry(
                    replace(claim, id=claim_id, order=first_arrival + offset, after=tuple(after)),
                    Kind.JOB,
                    draft.name,
                    time.time(),
                    sha256(draft.likeness.encode()).hexdigest()[:32],
                    work,
                    self._kept_here(draft, claim_id)
                    if account is NOBODY
                    else self._name_output(order, draft, claim_id, taken),
                    first_id if order.options.sweep else None,
                )
            )
        return entries, {key: content for content, key in blobs.items()}, drafter.warnings

    def _target_of(self, person: Person, after: list[int]) -> str | None:
        """A follow-up is for the same target as what it follows."""
        earlier = filter(None, map(self._books.get, after))
        targets = {entry.claim.terms.target for entry in earlier if entry.user == person.name}
        return targets.pop() if len(targets) == 1 else None

    def _kept_here(self, draft: Draft, claim_id: int) -> str | None:
        folder = self._dispatcher.supervisor.folder(claim_id, 1).path.parent
        return str(folder / "executed.ipynb") if draft.notebook else None

    def _name_output(
        self, order: Order, draft: Draft, claim_id: int, taken: set[str]
    ) -> str | None:
        """A name that no file and no other job has, so that nothing is ever overwritten."""
        if not (folder := _out(order, draft)):
            return None
        stem, suffix = f"{folder}/{draft.stem}", ".ipynb" if draft.notebook else ".log"
        while stem + suffix in taken or self._books.store.claims.output_is_promised(stem + suffix):
            stem += f".{claim_id}"
        taken.add(stem + suffix)
        return stem + suffix

    def _checked_box(
        self, draft: Draft, box: Box, engine: list[str], answers: probe.Answers
    ) -> Box:
        for name, value in box.environment.items():
            if "\n" in value or "\r" in value:
                raise bad_input(f"A container's variable is one line, and {name} has more.")
        roots = [os.path.realpath(root) for root in self._settings.containers.storage_roots]
        mounts = []
        for mount in box.mounts:
            source = mount.source and answers["mounts"][mount.source]
            if (
                source
                and draft.mounts_storage
                and not any(map(PurePath(source).is_relative_to, roots))
            ):
                allowed = f"only under {', '.join(roots)}" if roots else "nowhere yet"
                raise not_allowed(
                    f"Cannot mount {quoted(source, 200)}: storage is allowed {allowed}. "
                    f"Ask the admin to add it to containers.storage_roots."
                )
            mounts.append(mount._replace(source=source))
        return replace(box, engine=engine, mounts=mounts)


def _account(person: Person, order: Order, drafts: list[Draft]) -> Account:
    """A Pod needs none. Then NOBODY stands in, and the service keeps the output."""
    in_pods = all(draft.in_a_pod for draft in drafts)
    if person.account and (person.local or not in_pods or os.path.isdir(order.sender.folder)):
        return person.account
    if not (in_pods and (person.has_token or person.account)):
        raise not_allowed(
            f"{person.name} has no Unix account that this service can run a job under. "
            f"Ask the admin to name one under [people] in config.toml."
        )
    if order.options.out or any(draft.script for draft in drafts):
        raise bad_input(
            "The service cannot reach your files, so it takes no script and no --out. Send a "
            "notebook or a command, and fetch the result with `colloq-gpu notebook JOB`."
        )
    return NOBODY


def _out(order: Order, draft: Draft) -> str | None:
    default = os.path.join(draft.folder, DEFAULT_OUT) if draft.notebook else None
    return order.options.out or default


def _questions(order: Order, drafts: list[Draft]) -> probe.Questions:
    plain = [draft for draft in drafts if not draft.box]
    pythons = {d.python: False for d in plain if d.script or order.options.python}
    programs = {
        (
            d.argv[0],
            d.folder,
            inside.in_front(d.environment, "PATH", os.path.dirname(d.python))["PATH"],
        )
        for d in plain
        if d.argv
    }
    return {
        "environment": drafts[0].environment,
        "folders": sorted({draft.folder for draft in plain}),
        "scripts": sorted({draft.script for draft in drafts if draft.script}),
        "pythons": pythons | {draft.python: True for draft in plain if draft.notebook},
        "programs": sorted(programs),
        "outputs": sorted({folder for draft in drafts if (folder := _out(order, draft))}),
        "mounts": sorted({m.source for d in drafts if d.box for m in d.box.mounts if m.source}),
    }


def _ask(account: Account, questions: probe.Questions) -> probe.Answers:
    if account.is_ours:
        return probe.look(questions)
    try:
        output = subprocess.run(
            our_program("service.probe"),
            input=json.dumps([account, questions]).encode(),
            stdout=subprocess.PIPE,
            timeout=_PROBE_S,
            check=True,
        ).stdout
    except subprocess.SubprocessError:
        raise bad_input("The job's folders do not answer. Check that they are mounted.") from None
    answers: probe.Answers = json.loads(output)
    if refused := answers.get("error"):
        assert isinstance(refused, dict)
        raise Refusal(**refused)
    return answers
