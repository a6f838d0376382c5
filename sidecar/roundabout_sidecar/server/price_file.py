"""Reading the price table that policy names, and following changes to it."""

import asyncio
import logging
import zlib
from pathlib import Path

from roundabout_sidecar.core.policy import Pricing
from roundabout_sidecar.engine.pricer import Pricer
from roundabout_sidecar.errors import SetupError
from roundabout_sidecar.prices.cards import TableError, TableFile
from roundabout_sidecar.server.followed_file import FollowedFile

log = logging.getLogger(__name__)

_MAX_BYTES = 32 << 20


def read_price_table(settings: Pricing) -> TableFile | None:
    """Raises SetupError, naming the file. It loads the table, so it is not for the daemon."""
    try:
        if file := _read(settings):
            from roundabout_sidecar.prices.table import PriceTable

            PriceTable(file)
    except TableError as error:
        raise SetupError(_problem(settings, error)) from None
    return file


def _read(settings: Pricing) -> TableFile | None:
    if settings.table is None:
        return None
    try:
        with Path(settings.table).open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise TableError(f"cannot be read: {error.strerror}") from None
    if len(content) > _MAX_BYTES:
        raise TableError(f"is larger than {_MAX_BYTES >> 20} MiB")
    return TableFile(zlib.compress(content), settings.replace)


def _problem(settings: Pricing, error: TableError) -> str:
    return f"pricing.table: {settings.table} {error}"


class PriceFile(FollowedFile):
    def __init__(self, settings: Pricing, pricer: Pricer) -> None:
        super().__init__(None if settings.table is None else Path(settings.table))
        self._settings = settings
        self._pricer = pricer

    async def load(self) -> None:
        """A bad table leaves the last good one in force, which at first is the built-in one."""
        try:
            file = await asyncio.to_thread(_read, self._settings) if self.path else None
            await self._pricer.set_table(file)
        except TableError as error:
            log.error("price_table_rejected", extra={"error": _problem(self._settings, error)})
        else:
            if file:
                log.info("price_table_loaded")

    async def follow(self) -> None:
        async for _ in self.changes():
            await self.load()
