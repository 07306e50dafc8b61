"""The journal on JetStream: a subject for each episode, and a bucket of summaries.

Each write names the sequence that it expects to follow. That alone does not fence: a thawed runner would win
by writing first, and a retry of one's own write fails like a rival's. So a runner first appends a claim with
a new epoch, which moves the sequence past its predecessor, and on a conflict reads who wrote last.
"""

import secrets
from collections.abc import AsyncIterator, Sequence

from nats.js.errors import APIError

from waystate import journal
from waystate.bus import payloads
from waystate.bus.connection import JOURNAL, KEPT_PAYLOADS, RUNS, SUMMARIES, Bus
from waystate.errors import Fenced, JournalFailure
from waystate.summary import Episode, Run
from waystate.v1.trajectory_pb2 import Event, Record

_WRONG_LAST_SEQUENCE = 10071
_CLAIM_TRIES = 5


class _StreamWriter:
    def __init__(self, bus: Bus, episode_id: str, runner: str, before: Sequence[Record], last: int) -> None:
        self.earlier: Sequence[Event] = journal.events_of(before)
        self.seconds = before[-1].time - before[0].time if before else 0.0
        self._bus = bus
        self._id = episode_id
        self._runner = runner
        self._last = last
        self._epoch = before[-1].epoch + 1 if before else 1

    async def append(self, events: Sequence[Event]) -> None:
        bus, subject = self._bus, _subject(self._id)
        record = journal.new_record(events, self._epoch, self._runner).SerializeToString()
        body, headers = await payloads.pack(bus, KEPT_PAYLOADS, record)
        # JetStream acknowledges a reused id whatever its contents, so only a retry may reuse one.
        write = f"{self._id}/{self._epoch}/{secrets.token_hex(8)}"
        headers |= {"Nats-Msg-Id": write, "Nats-Expected-Last-Subject-Sequence": str(self._last)}
        try:
            self._last = (await bus.persist(lambda: bus.js.publish(subject, body, headers=headers))).seq
        except APIError as error:
            if error.err_code != _WRONG_LAST_SEQUENCE:
                raise JournalFailure(
                    f"JetStream refused a record of {self._id}: {error.description}"
                ) from None
            last = await bus.last(JOURNAL, subject)
            if not last or (last.headers or {}).get("Nats-Msg-Id") != write:
                raise Fenced(f"another runner has claimed {self._id}") from None
            self._last = last.seq or 0

    async def finish(self, summary: Episode) -> None:
        await self._bus.put(SUMMARIES, self._id.replace("-", "."), summary.model_dump_json().encode())


class StreamJournal:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus

    async def claim(self, episode_id: str, runner: str) -> journal.Writer:
        """Take an episode over from whoever had it."""
        before: list[Record] = []
        last = 0
        for _ in range(_CLAIM_TRIES):
            writer = _StreamWriter(self._bus, episode_id, runner, before, last)
            try:
                await writer.append(())
            except Fenced:
                async for sequence, record in self.tail(episode_id, last):
                    before.append(record)
                    last = sequence
            else:
                return writer
        raise Fenced(f"another runner is still writing {episode_id}")

    async def tail(self, episode_id: str, after: int = 0) -> AsyncIterator[tuple[int, Record]]:
        async for message in self._bus.scan(JOURNAL, _subject(episode_id), after):
            data = await payloads.unpack(self._bus, KEPT_PAYLOADS, message.data, message.headers)
            yield message.seq or 0, journal.parse_record(data, episode_id)

    async def summaries(self, run_id: str, after: int = 0) -> AsyncIterator[tuple[int, Episode]]:
        async for entry in self._bus.entries(SUMMARIES, f"{journal.parse_id(run_id)[0]}.*", after):
            if entry.data:
                yield entry.seq or 0, Episode.model_validate_json(entry.data)

    async def runs(self) -> list[str]:
        entries = self._bus.entries(RUNS, "*")
        return sorted({str(entry.subject).rpartition(".")[2] async for entry in entries if entry.data})

    async def run(self, run_id: str) -> Run:
        if not await self._bus.get(RUNS, journal.parse_id(run_id)[0]):
            raise journal.not_found(f"run {run_id}", self._bus.address)
        episodes = {episode.index: episode async for _, episode in self.summaries(run_id)}
        return Run(run=run_id, episodes=[episodes[index] for index in sorted(episodes)])

    async def records(self, episode_id: str) -> list[Record]:
        if records := [record async for _, record in self.tail(episode_id)]:
            return records
        raise journal.not_found(f"episode {episode_id}", self._bus.address)


def _subject(episode_id: str) -> str:
    run_id, index = journal.parse_id(episode_id)
    return f"waystate.journal.{run_id}.{index}"
