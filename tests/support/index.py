"""Looking at the log and its index from outside."""

import asyncio
import contextlib
import sqlite3

from tests.support.daemon import PATIENCE


def query(path, sql):
    with contextlib.closing(sqlite3.connect(path)) as db:
        return db.execute(sql).fetchall()


async def indexed(daemon):
    """Wait for the indexer, which is another process and keeps real time."""
    indexing = daemon.engine.indexing
    async with asyncio.timeout(PATIENCE):
        while await indexing.progress() != await indexing.goal():
            indexing.wake(urgent=True)
            await asyncio.sleep(0.02)
