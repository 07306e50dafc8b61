"""One attempt at an episode: its events, the state that they lead to, and their way into the journal."""

import asyncio
from collections.abc import Sequence

from waystate.agent import State, apply, fold
from waystate.journal import Writer
from waystate.journal.prompts import Trimmer
from waystate.v1.trajectory_pb2 import Event, Record


class Log:
    def __init__(self, writer: Writer, earlier: Sequence[Event]) -> None:
        self.writer = writer
        self.state: State = fold(earlier)
        self.writing = asyncio.Lock()
        """A write that is cancelled may or may not have landed, so cancel others only while holding this."""
        self._written = [Record(events=[event]).SerializeToString() for event in earlier]
        """Records as bytes, which take a fraction of the memory of messages."""
        self._pending: list[Event] = []
        self._prompts = Trimmer()

    def note(self, event: Event) -> None:
        self.state = apply(self.state, event)
        if event.origin.calls:
            self._prompts.trim(event)
        self._pending.append(event)

    async def flush(self) -> None:
        async with self.writing:
            if count := len(self._pending):
                self._written.append(await self.writer.append(self._pending[:count]))
                del self._pending[:count]

    def events(self) -> list[Event]:
        """With trimmed prompts."""
        return [
            event for record in self._written for event in Record.FromString(record).events[:]
        ] + self._pending
