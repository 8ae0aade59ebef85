"""Places and ETAs, worked out when someone asks, in steps short enough not to delay a grant."""

import asyncio
import time
from collections.abc import Callable
from functools import cache
from itertools import islice
from statistics import median

from ..core.claims import Claim, Grant
from ..core.forecast import Outlook, forecast, play
from .books import Books

PATIENT_S = 10.0
LONG_QUEUE = 200  # the forecast of a longer one can take seconds, so only the patient wait for it
_REST_FACTOR = 4  # while nobody waits for it, or one open page would keep a core busy
_LIKE_JOBS = 5
_FRESH_S = 2.0
_STEP_S = 0.002
_STEPS_A_GRANT = 4  # past that, other kinds of work are far ahead


class Forecaster:
    def __init__(self, books: Books) -> None:
        self._books = books
        self._task: asyncio.Task[None] | None = None
        self._made_for = (0, 0.0)  # the books' version, and the time
        self._waited_for = 0
        self.outlooks: dict[int, Outlook] = {}

    async def refresh(self, patience_s: float) -> None:
        """Bring `outlooks` up to the present, unless that takes longer than `patience_s`."""
        version, now = self._books.version, time.monotonic()
        if len(self._books.ledger.waiting) > LONG_QUEUE and patience_s < PATIENT_S:
            patience_s = 0
        while self._made_for[0] < version or self._made_for[1] < now - _FRESH_S:
            if not self._task or self._task.done():
                self._task = asyncio.create_task(self._work_out())
            if (left_s := now + patience_s - time.monotonic()) <= 0:
                return
            self._waited_for += 1
            try:
                done, _ = await asyncio.wait([self._task], timeout=left_s)
            finally:
                self._waited_for -= 1
            for task in done:
                task.result()

    async def _work_out(self) -> None:
        books, paused_at = self._books, time.monotonic()
        made_for = books.version, paused_at

        def publish(outlooks: dict[int, Outlook]) -> None:
            self.outlooks, self._made_for = outlooks, made_for

        for _ in forecast(books.ledger.copy(), time.time(), _durations(books), publish):
            if (worked_s := time.monotonic() - paused_at) > _STEP_S:
                await asyncio.sleep(0 if self._waited_for else min(0.05, _REST_FACTOR * worked_s))
                paused_at = time.monotonic()


async def next_grants(books: Books, matters: Callable[[Claim], bool], most: int) -> list[Grant]:
    """The first grants that are expected for the claims that matter."""
    most = len(list(islice(filter(matters, books.ledger.waiting.values()), most)))
    grants: list[Grant] = []
    if most:
        steps = play(books.ledger.copy(), time.time(), _durations(books), explain=False)
        for step in islice(steps, _STEPS_A_GRANT * (most + len(books.ledger.grants))):
            grants += (grant for grant in step.decision.grants if matters(grant.claim))
            if len(grants) >= most:
                break
            await asyncio.sleep(0)
    return grants[:most]


def _durations(books: Books) -> dict[int, float]:
    @cache
    def usual(likeness: str) -> float | None:
        seen = books.store.claims.durations(likeness, _LIKE_JOBS)
        return max(0, median(seen)) if seen else None

    live = books.live.values()
    return {e.id: seconds for e in live if (seconds := usual(e.likeness)) is not None}
