"""`python -m colloq_gpu.clusters.node FOLDER`: what a cluster starts for a job.

It does for one job what the service does on its own machine: it starts the runner, hosts the
watchdog, and ends what a dead runner leaves. It has the job's own uid, so it stops accidents.
"""

import asyncio
import os
import signal
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..backends import inside
from ..backends.local import LocalRun
from ..core.cards import Card
from ..core.errors import Refusal
from ..core.overuse import Conduct
from ..core.reasons import End, Reason, because
from ..gpu.feed import Feed
from ..gpu.readings import Found, Reading
from ..gpu.watchdog import Ward, Watchdog
from ..runner.contract import AttemptFolder
from ..runner.keep import keep
from ..system.files import make_folder, write_json
from ..system.processes import adopt_orphans
from . import node_job
from .exchange import REPORT, TAKEN, Order

_TICK_S = 0.1
_REPORT_S = 0.5
_OVERDUE_S = 5.0  # the runner keeps the time limit itself, unless the job has frozen it


class Node:
    def __init__(self, order: Order, folder: AttemptFolder) -> None:
        self._order = order
        self._folder = folder
        self._run = LocalRun(folder, order.mark, os.geteuid())
        self._watchdog = Watchdog()
        self._cards: dict[str, Card] = {}
        self._listed = asyncio.Event()
        self._blind = False
        self._reported: object = None

    async def run(self) -> None:
        order, folder, feeding = self._order, self._folder, None
        asyncio.get_running_loop().add_signal_handler(
            signal.SIGTERM, self._run.stop, because(End.RUNNER_DIED)
        )
        if order.claim.terms.need.cards:
            feed = Feed(
                real=True,
                simulated=[],
                folder=folder.path,
                on_cards=self._on_cards,
                on_readings=self._on_readings,
                in_trouble=lambda: False,
            )
            feeding = asyncio.create_task(feed.run())
            await self._listed.wait()
        attempt = self._attempt = node_job.attempt(order, list(self._cards.values()))
        self._cardless = any(card.uuid not in self._cards for card in attempt.cards)
        conduct = Conduct({share.card: share for share in attempt.grant.shares})
        facts = inside.facts(attempt) | {"enforced_by": self._layers()}
        self._ward = Ward(0, self._run.family, conduct, folder.status, facts, time.monotonic())
        self._watchdog.watch(self._ward)
        try:
            make_folder(folder.status.parent, 0o755)
            write_json(folder.status, facts, mode=0o644)
            self._run.launch(node_job.spec(order, attempt, folder), tied=True)
        except (OSError, Refusal) as error:
            reason: Reason | None = because(End.START_FAILED, error=str(error))
        else:
            reason = await self._see_to_its_end()
        self._report(ended=True, reason=reason)
        if feeding:
            feeding.cancel()
            await asyncio.wait([feeding])

    async def _see_to_its_end(self) -> Reason | None:
        reported_at, began, limit_s = 0.0, time.monotonic(), self._order.claim.terms.limit_s
        while not (result := self._run.poll()):
            if time.monotonic() - began > limit_s + _OVERDUE_S:
                self._run.stop(because(End.TIMED_OUT, limit_s=limit_s))
            if time.monotonic() - reported_at >= _REPORT_S:
                reported_at = time.monotonic()
                with suppress(OSError):
                    self._report(ended=False, reason=None)
            await asyncio.sleep(_TICK_S)
        reason, name = result.reason, self._order.keep
        if name and reason and reason.code is End.CELL_ERROR:
            return reason.adding(kind=reason.values.get("error", "").partition(":")[0])
        if name and not reason:
            return keep(os.open(self._order.work.folder, os.O_RDONLY), name, self._folder.kept)
        return reason

    def _layers(self) -> list[str]:
        blind = self._cardless or self._blind
        return [name for name in inside.layers(self._attempt) if name == "guard" or not blind]

    def _report(self, *, ended: bool, reason: Reason | None) -> None:
        conduct, cards = self._ward.conduct, self._attempt.cards
        report = {
            "cards": [card.index for card in cards],
            "card_mib": min((card.memory_mib for card in cards if card.memory_mib), default=None),
            "cardless": self._cardless,
            "layers": self._layers(),
            "used_mib": conduct.used_mib,
            "peak_mib": conduct.peak_mib,
            **self._folder.read_progress(),
            "crowded": conduct.was_crowded(time.monotonic()),
            "ended": ended,
            "ending": reason and reason.as_json(),
        }
        if report != self._reported:
            write_json(self._folder.path / REPORT, report, durable=ended)
            self._reported = report

    def _on_cards(self, cards: list[Found], cause: str) -> None:
        self._cards |= {c.uuid: Card(c.uuid, "", c.number, c.model, c.memory_mib) for c in cards}
        self._listed.set()

    def _on_readings(self, readings: list[Reading]) -> None:
        for reading in readings:
            if reading.answered and (card := self._cards.get(reading.uuid)):
                for _, reason in self._watchdog.review(card, reading, time.monotonic())[0]:
                    self._on_offence(reason)

    def _on_offence(self, reason: Reason) -> None:
        if reason.code is End.OVER_SLICE:
            self._run.stop(reason)
            for process in self._ward.on_cards:
                process.signal(signal.SIGKILL)
        else:  # the pids that it cannot see may well be other Pods', so that stops nobody
            self._blind = True
            self._ward.facts["enforced_by"] = self._layers()


def main(path: Path) -> None:
    try:
        (path / TAKEN).touch(exist_ok=False)
    except FileExistsError:
        sys.exit(f"{path} has had a runner already.")
    order = Order.read(path)
    if order.in_a_pod:
        order = replace(order, environment={**os.environ, **order.environment})
    adopt_orphans()
    asyncio.run(Node(order, AttemptFolder(path)).run())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
