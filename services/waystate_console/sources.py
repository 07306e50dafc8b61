"""What the console reads: the files, and the given bus or else whichever the local stack has now."""

import asyncio
import contextlib
from collections.abc import Callable

from waystate.bus import discovery, roster
from waystate.errors import WaystateError, one_line
from waystate.journal.searching import Subject
from waystate.journal.stores import Stores
from waystate.local.stores import local_server, open_stores
from waystate.spec.runs import RunEntry

_PATIENCE = 5
"""Seconds for which a page waits for NATS, before it says that NATS is away."""
_CHECK_SECONDS = 1


class Sources:
    def __init__(self, server: str | None) -> None:
        self.stores = Stores("")
        self.trouble = ""
        """Why the local stack's bus could not be opened."""
        self.watch = roster.Watch()
        self._server = server
        self._subjects: dict[str, Subject] = {}
        self._kin: dict[str, RunEntry | None] = {}

    async def follow(self, address: str, opened: Callable[[], None]) -> None:
        """Keep `stores` open, and tell the bus the console's `address`. Raises if the given server is not there."""
        while True:
            server = self._server or local_server()
            try:
                async with contextlib.AsyncExitStack() as stack:
                    self.stores, self.trouble = (
                        await stack.enter_async_context(open_stores(server, "console")),
                        "",
                    )
                    if bus := self.stores.bus:
                        bus.patience, replica = (
                            _PATIENCE,
                            discovery.Replica(service="console", address=address),
                        )
                        # Anyone's `waystate ui` is a console too, and nobody should miss that one.
                        await stack.enter_async_context(
                            discovery.announced(bus, replica.model_copy, remember=False)
                        )
                        await stack.enter_async_context(self.watch.over(bus))
                    opened()
                    while server == (self._server or local_server()):
                        await asyncio.sleep(_CHECK_SECONDS)
            except WaystateError as error:
                if self._server:
                    raise
                self.trouble = one_line(error)
                opened()
                await asyncio.sleep(_CHECK_SECONDS)

    @property
    def outage(self) -> str:
        if (bus := self.stores.bus) and not bus.nats.is_connected and not self.trouble:
            return f"NATS at {bus.address} has not answered, so the runs on it cannot be read"
        return self.trouble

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
