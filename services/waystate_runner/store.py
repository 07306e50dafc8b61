"""What a runner knows of how full the store is."""

import asyncio
import contextlib

import nats.errors
from nats.aio.msg import Msg
from prometheus_client import Gauge

from waystate.bus import storage
from waystate.bus.connection import Bus
from waystate.errors import WaystateError
from waystate.system import telemetry

_USED = Gauge("waystate_store_bytes", "What JetStream holds on each node.")
_LIMIT = Gauge("waystate_store_limit_bytes", "What it may hold, or 0 if that is not known.")
_CHECK_SECONDS = 0.5


class StoreWatch:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._limit = storage.given_limit()
        self.now = storage.Store()

    async def start(self) -> None:
        await self._bus.nats.subscribe(storage.LIMIT_SUBJECT, cb=self._tell_limit)
        await self._check()

    async def keep_checking(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            with contextlib.suppress(WaystateError, nats.errors.Error):
                await self._check()

    async def _check(self) -> None:
        was, self.now = self.now, await storage.Store.read(self._bus, self._limit)
        _USED.set(self.now.used)
        _LIMIT.set(self.now.limit)
        if self.now.warning and (not was.warning or self.now.is_full != was.is_full):
            telemetry.log.warning(self.now.warning)

    async def _tell_limit(self, message: Msg) -> None:
        await message.respond(b"%d" % self._limit)
