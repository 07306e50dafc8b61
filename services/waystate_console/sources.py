"""What the console reads: the files, and the given bus or else whichever the local stack has now."""

import asyncio
import contextlib
from collections.abc import Callable

import nats.errors

from waystate.bus import discovery
from waystate.errors import WaystateError, one_line
from waystate.journal.searching import Subject
from waystate.journal.stores import Stores
from waystate.local import stack
from waystate.local.stores import local_server, open_stores
from waystate.spec.runs import RunEntry
from waystate_console.lookout import Lookout

_PATIENCE = 5
"""Seconds for which a page waits for NATS, before it says that NATS is away."""
_CHECK_SECONDS = 1


class Sources:
    def __init__(self, server: str | None) -> None:
        self.stores = Stores("")
        self.lookout = Lookout()
        self._server = server
        self._last_bus: str | None = None
        self._refusal = ""
        """Why the bus could not be opened."""
        self._subjects: dict[str, Subject] = {}
        self._kin: dict[str, RunEntry | None] = {}

    async def follow(self, address: str, opened: Callable[[], None]) -> None:
        """Keep `stores` open, and tell the bus the console's `address`. Raises if the given server is not there."""
        while True:
            try:
                await self._read_from(self._wanted(), address, opened)
            except (WaystateError, nats.errors.Error, TimeoutError) as error:
                if self._server and not self._last_bus:
                    raise
                self._refusal = one_line(error) or "NATS has not answered"
                opened()
                await asyncio.sleep(_CHECK_SECONDS)

    @property
    def outage(self) -> str:
        """Why nothing can be read now."""
        if (bus := self.stores.bus) and not bus.nats.is_connected and not self._refusal:
            return f"NATS at {bus.address} has not answered, so the runs on it cannot be read"
        return self._refusal

    @property
    def lost_bus(self) -> str:
        """What to say if the local stack's bus has stopped. The files can still be read."""
        if self.stores.bus or self._server:
            return ""
        if not (server := local.server if (local := stack.current()) else self._last_bus):
            return ""
        cure = "`waystate down` and `waystate up`" if local else "`waystate up`"
        return (
            f"The bus at {server} has stopped, so its runs and training runs stand still and cannot be read. "
            f"They are kept, and go on after {cure}"
        )

    def _wanted(self) -> str | None:
        return self._server or local_server(self._last_bus)

    async def _read_from(self, server: str | None, address: str, opened: Callable[[], None]) -> None:
        """Until another server is wanted, or this one has closed the connection for good."""
        async with contextlib.AsyncExitStack() as held:
            self.stores, self._refusal = await held.enter_async_context(open_stores(server, "console")), ""
            if bus := self.stores.bus:
                bus.patience, self._last_bus = _PATIENCE, server
                replica = discovery.Replica(service="console", address=address)
                # Anyone's `waystate ui` is a console too, and nobody should miss that one.
                await held.enter_async_context(discovery.announced(bus, replica.model_copy, remember=False))
            await held.enter_async_context(self.lookout.over(self.stores))
            opened()
            while server == self._wanted() and not (bus and bus.nats.is_closed):
                await asyncio.sleep(_CHECK_SECONDS)

    async def subject(self, run_id: str) -> Subject:
        """A resume changes only a few keys of a spec, and a search does not wait for those."""
        if not (known := self._subjects.get(run_id)) or not known.is_whole:
            known = self._subjects[run_id] = await Subject.read(self.stores, run_id)
        return known

    async def kin(self, since: str) -> dict[str, RunEntry]:
        """The runs after that id that belong to something else: forks, and the parts of training. Newest first."""

        async def read(run_id: str) -> None:
            with contextlib.suppress(WaystateError):
                entry = await self.stores.entry(run_id)
                if entry.fork or entry.blames or entry.part_of:
                    self._kin[run_id] = entry.model_copy(update={"spec": ""})
                elif (
                    entry.starts or await self.stores.activity(run_id) != "playing"
                ):  # Or it is yet to be written.
                    self._kin[run_id] = None

        later = [
            run_id
            for run_id in reversed(await self.stores.runs())
            if run_id > since or not since[0].isdigit()
        ]
        await asyncio.gather(*(read(run_id) for run_id in later if run_id not in self._kin))
        return {run_id: entry for run_id in later if (entry := self._kin.get(run_id))}
