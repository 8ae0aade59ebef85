"""Removes the logs and executed submissions of jobs that ended long ago. Their records stay."""

import asyncio
import os
import shutil
import time
from pathlib import Path

from ..core.units import HOUR
from ..formats.settings import Settings
from ..store import Store
from ..store.entries import Kind
from ..system.home import Home


async def clear_old_files(home: Home, settings: Settings, store: Store) -> None:
    while settings.keep_files:
        unjudged = {n for each in store.competitions.unjudged() for n in (each.id, each.scoring)}
        for name in filter(str.isdecimal, os.listdir(home.jobs)):
            await asyncio.sleep(0)
            entry = store.claims.get(int(name))
            if not entry or not entry.ended_at or entry.id in unjudged:
                continue
            if entry.ended_at < time.time() - settings.keep_files:
                shutil.rmtree(home.jobs / name, ignore_errors=True)
                if entry.kind is Kind.SUBMISSION and entry.output:  # a job's is its sender's own
                    Path(entry.output).unlink(missing_ok=True)
        await asyncio.sleep(min(HOUR, settings.keep_files))
