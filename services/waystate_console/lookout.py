"""What is wrong now. Finding out takes up to two seconds, so it is done in the background, and no page waits."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Collection, Sequence
from typing import NamedTuple

from waystate.bus import ending, roster
from waystate.display import trouble
from waystate.display.status import Status, add_present
from waystate.errors import WaystateError
from waystate.journal import parse_id
from waystate.journal.stores import Stores
from waystate.system import stalls, telemetry
from waystate.system.stalls import Stall

_REST_SECONDS = 1


class Trouble(NamedTuple):
    """What stands at the top of a page."""

    bus: str = ""
    absent: Sequence[str] = ()
    store: str = ""
    stalls: Sequence[Stall] = ()


class Lookout:
    def __init__(self) -> None:
        self.status = Status()
        self._asked = asyncio.Event()

    @contextlib.asynccontextmanager
    async def over(self, stores: Stores) -> AsyncIterator[None]:
        looking = asyncio.create_task(self._keep_looking(stores))
        try:
            yield
        finally:
            await ending.end([looking])
            self.status = Status(stalls=stalls.in_files())

    async def look(self, stores: Stores) -> Status:
        await add_present(status := Status(), stores)
        self.status = status
        return status

    async def trouble(self, stores: Stores, names: Collection[str]) -> Trouble:
        """`names` are the runs, episodes or training runs that a page shows. With none, it shows them all."""
        self._asked.set()
        status, found = self.status, self.status.stalls
        if names and found:
            shown = {name for given in names for name in await _with_training(stores, given) if name}
            found = [stall for stall in found if stall.run in shown or stall.training in shown]
        return Trouble(
            absent=trouble.absent(status),
            store=status.store.warning if status.store and status.store.is_full else "",
            stalls=trouble.distinct(found),
        )

    async def _keep_looking(self, stores: Stores) -> None:
        """Often while pages are asked for, and otherwise often enough for the metrics."""
        while True:
            began = time.monotonic()
            self._asked.clear()
            try:
                if stores.bus and not stores.bus.nats.is_connected:
                    self.status = Status(stalls=stalls.in_files())
                else:
                    await self.look(stores)
            except Exception:  # A bus that is leaving answers in odd ways.
                telemetry.log.debug("cannot tell what is running", exc_info=True)
            await asyncio.sleep(max(_REST_SECONDS, time.monotonic() - began))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._asked.wait(), roster.EXPORT_SECONDS)


async def _with_training(stores: Stores, name: str) -> tuple[str, str]:
    """The id of that run or of that episode's run, and of the training run that it is a part of."""
    with contextlib.suppress(WaystateError):
        part = (await stores.entry(name := await stores.resolve(name))).part_of
        return parse_id(name)[0], part.training if part else ""
    return name, ""
