"""The journal on JetStream: a subject for each episode, and a bucket of summaries.

Each write names the sequence that it expects to follow. That alone does not fence: a thawed runner would win
by writing first, and a retry of one's own write fails like a rival's. So a runner first appends a claim with
a new epoch, which moves the sequence past its predecessor, and on a conflict reads who wrote last.
"""

import asyncio
import contextlib
import itertools
import secrets
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple, cast

from nats.js.api import RawStreamMsg
from nats.js.errors import APIError
from pydantic import ValidationError

from waystate import journal
from waystate.bus import discovery, payloads, queue
from waystate.bus.connection import EXPECTED, Bus
from waystate.bus.layout import JOURNAL, KEPT_PAYLOADS, RUNS, SUMMARIES
from waystate.errors import Fenced, JournalFailure, Missing, not_found
from waystate.journal.attempts import Past, attempts, has_stopped, seconds_of
from waystate.journal.locks import Activity
from waystate.journal.run_summary import Run, Tally
from waystate.journal.summary import Episode, Outcome
from waystate.spec.runs import RunEntry
from waystate.system import telemetry
from waystate.v1.trajectory_pb2 import RETRY_AFRESH, RETRY_UNSPECIFIED, Event, Record, Retry

_CLAIM_TRIES = 5
_SMALL_RUN = 1000
_DESERTED_SECONDS = 3
"""It takes a second to find that no runner answers, and a list of runs should not wait so long for each."""


class Written(NamedTuple):
    """An episode's journal, as it stood when it was read."""

    records: list[Record] | None
    """None if they are damaged."""
    last: int
    """The sequence number."""
    had_damage: bool = False
    """Also if the journal has begun again since."""

    @property
    def fruitless_claims(self) -> int:
        """Those at the end of an episode that has not stopped."""
        if has_stopped(records := attempts(self.records or ())[-1]):
            return 0
        return sum(1 for _ in itertools.takewhile(lambda r: not r.events and not r.retry, reversed(records)))


NOTHING = Written([], 0)


class StreamWriter:
    def __init__(
        self, bus: Bus, episode_id: str, runner: str, before: Sequence[Record], last: int, resumes: int
    ) -> None:
        records = attempts(before)[-1]
        self.earlier: Sequence[Event] = journal.outline_of(records)
        self.seconds = seconds_of(records)
        self.past = Past.of(before, resumes)
        self.progressed = asyncio.Event()
        """Set once more than the claim has been written."""
        self._bus = bus
        self._id = episode_id
        self._subject = subject_of(episode_id)
        self._runner = runner
        self._last = last
        self._resumes = resumes
        self._epoch = before[-1].epoch + 1 if before else 1
        # JetStream acknowledges a reused id whatever its contents, so only a retry may reuse one.
        self._write_id = f"{self._epoch}/{secrets.token_hex(8)}"

    async def append(self, events: Sequence[Event], retry: Retry = RETRY_UNSPECIFIED) -> bytes:
        bus, write = self._bus, f"{self._write_id}/{self._last}"
        record = journal.new_record(
            events, self._epoch, self._runner, self._resumes, retry
        ).SerializeToString()
        body, headers = await payloads.pack(bus, KEPT_PAYLOADS, record)
        try:
            stored = await bus.write(self._subject, body, self._last, headers | {"Nats-Msg-Id": write})
        except APIError as error:
            raise JournalFailure(f"JetStream refused a record of {self._id}: {error.description}") from None
        if not stored:
            last = await bus.last(JOURNAL, self._subject)
            if not last or (last.headers or {}).get("Nats-Msg-Id") != write:
                raise Fenced(f"another runner has claimed {self._id}")
            stored = last.seq
        self._last = stored or 0
        if events:
            self.progressed.set()
        return record

    async def commit(self) -> None:
        await self._bus.sync()

    async def retry(self, how: Retry) -> None:
        await self.append((), how)

    async def finish(self, summary: Episode) -> None:
        """With the outcome in the key, the server can count wins."""
        place = self._id.replace("-", ".")
        await self._bus.put(SUMMARIES, f"{place}.{summary.outcome}", summary.model_dump_json().encode())
        if self._resumes and summary.success is not None:
            await self._bus.purge(f"KV_{SUMMARIES}", f"$KV.{SUMMARIES}.{place}.unscored")


class StreamJournal:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._deserted_until = 0.0

    async def claim(
        self, episode_id: str, runner: str, resumes: int = 0, known: Written = NOTHING
    ) -> StreamWriter:
        """Take an episode over from whoever had it. If its journal is damaged, it begins again."""
        for _ in range(_CLAIM_TRIES):
            before, last, had_damage = known
            before = before if not before or journal.is_sound(before, episode_id) else None
            writer = StreamWriter(self._bus, episode_id, runner, before or (), last, resumes)
            try:
                await writer.append((), RETRY_AFRESH if before is None else RETRY_UNSPECIFIED)
            except Fenced:
                known = await self.written(episode_id)
            else:
                if before is None:
                    telemetry.log.warning("a damaged episode begins again", episode=episode_id)
                writer.past = writer.past._replace(damaged=had_damage or before is None)
                return writer
        raise Fenced(f"another runner is still writing {episode_id}")

    async def tail(self, episode_id: str, after: int = 0) -> AsyncIterator[tuple[int, Record]]:
        async for message in self._bus.scan(JOURNAL, subject_of(episode_id), after):
            yield message.seq or 0, await self._record(episode_id, message.data, message.headers)

    async def summaries(self, run_id: str, after: int = 0) -> AsyncIterator[tuple[int, Episode]]:
        async for entry in self._bus.entries(SUMMARIES, f"{journal.parse_id(run_id)[0]}.>", after):
            yield entry.seq or 0, await self._summary(entry.subject or "", entry.data)

    async def runs(self) -> list[str]:
        return sorted([key async for key in self._bus.keys(RUNS, "*")])

    async def has(self, run_id: str) -> bool:
        return await queue.entry(self._bus, journal.parse_id(run_id)[0]) is not None

    async def entry(self, run_id: str) -> RunEntry:
        return await queue.entry(self._bus, journal.parse_id(run_id)[0]) or RunEntry()

    async def activity(self, run_id: str) -> Activity:
        """No process is the run's own. It goes on while it has episodes queued, and there is a runner."""
        if not await queue.is_queued(self._bus, journal.parse_id(run_id)[0]):
            return "idle"
        if time.monotonic() > self._deserted_until:
            if await discovery.is_up(self._bus, "runner"):
                return "playing"
            self._deserted_until = time.monotonic() + _DESERTED_SECONDS
        return "died"

    async def spec(self, run_id: str) -> str:
        if (entry := await queue.entry(self._bus, run_id := journal.parse_id(run_id)[0])) and entry.spec:
            return entry.spec
        async for message in self._bus.scan(JOURNAL, f"waystate.journal.{run_id}.*"):
            record = await self._record(run_id, message.data, message.headers)
            if record.events or record.removed:
                return record.events[0].started.spec if record.events else ""
        return ""

    async def listing(self, run_id: str) -> journal.Listing:
        begun = self._bus.subjects(JOURNAL, f"waystate.journal.{journal.parse_id(run_id)[0]}.*")
        outcomes: dict[int, Outcome] = {int(name.rpartition(".")[2]): "running" async for name in begun}
        outcomes |= await self._outcomes(run_id)

        async def summary(index: int) -> Episode:
            key = f"{run_id}.{index}.{outcomes[index]}"
            return await self._summary(key, await self._bus.get(SUMMARIES, key))

        return journal.Listing(outcomes := dict(sorted(outcomes.items())), summary)

    async def run(self, run_id: str, limit: int | None = None) -> Run:
        if not await self.has(run_id):
            raise not_found(f"run {run_id}", self._bus.address)
        if limit == 1:  # A consumer would first count them all.
            first = await anext(self.summaries(run_id), None)
            return Run(run=run_id, episodes=[first[1]] if first else [])
        entries = await self._bus.read(f"KV_{SUMMARIES}", f"$KV.{SUMMARIES}.{run_id}.>", limit)
        episodes = {e.index: e for e in [await self._summary(entry.subject, entry.data) for entry in entries]}
        return Run(run=run_id, episodes=[episodes[index] for index in sorted(episodes)])

    async def tally(self, run_id: str) -> Tally:
        """For each request the server goes through all its keys, so a small run's are fetched in one."""
        entry = await queue.entry(self._bus, run_id := journal.parse_id(run_id)[0])
        if entry and 0 < entry.asked <= _SMALL_RUN:
            counts = Counter[str]((await self._outcomes(run_id)).values())
        else:
            counts = Counter(
                {n: await self._bus.count_keys(SUMMARIES, f"{run_id}.*.{n}") for n in Tally.model_fields}
            )
        return Tally(won=counts["won"], lost=counts["lost"], unscored=counts["unscored"])

    async def records(self, episode_id: str) -> list[Record]:
        return attempts(await self.history(episode_id))[-1]

    async def history(self, episode_id: str) -> list[Record]:
        if (records := (await self.written(episode_id)).records) is None:
            raise journal.Damaged(f"the journal of {episode_id} is damaged")
        if not records:
            raise not_found(f"episode {episode_id}", self._bus.address)
        if records[-1].removed:
            raise Missing(
                f"the steps of {episode_id} were removed by `waystate prune`; only its summary is kept"
            )
        return records

    async def _outcomes(self, run_id: str) -> dict[int, Outcome]:
        """A retry that is scored has two summaries for a moment."""
        outcomes: dict[int, Outcome] = {}
        async for key in self._bus.keys(SUMMARIES, f"{run_id}.>"):
            _, index, outcome = key.split(".")
            if outcomes.get(int(index), "unscored") == "unscored":
                outcomes[int(index)] = cast(Outcome, sys.intern(outcome))
        return outcomes

    async def _summary(self, key: str, stored: bytes | None) -> Episode:
        with contextlib.suppress(ValidationError):
            return Episode.model_validate_json(stored or b"")
        *_, run_id, index, _ = key.split(".")
        return await journal.rebuilt(self, run_id, int(index))

    async def written(self, episode_id: str) -> Written:
        """Damage is left in the stream. The journal begins again at the first fresh attempt after it."""
        records: list[Record] | None = []
        last, had_damage = 0, False
        for message in _chain([each async for each in self._bus.scan(JOURNAL, subject_of(episode_id))]):
            last = message.seq or 0
            try:
                record = await self._record(episode_id, message.data, message.headers)
            except (journal.Damaged, payloads.Lost):
                records, had_damage = None, True
                continue
            if records is None and record.retry == RETRY_AFRESH:
                records, record.retry = [], RETRY_UNSPECIFIED
            if records is not None:
                records.append(record)
        return Written(records, last, had_damage)

    async def _record(self, episode_id: str, body: bytes | None, headers: dict[str, str] | None) -> Record:
        return journal.parse_record(
            await payloads.unpack(self._bus, KEPT_PAYLOADS, body, headers), episode_id
        )


def _chain(messages: Sequence[RawStreamMsg]) -> list[RawStreamMsg]:
    """Those that the last one builds upon.

    A cluster of nats-server 2.9 checks the expected sequence before it agrees on a write, so it can store two
    that expect the same: a write and its retry, or a write and a rival's claim. Only the later one is continued.
    """
    chain: list[RawStreamMsg] = []
    for message in messages:
        expected = int((message.headers or {}).get(EXPECTED, 0))
        if chain and chain[-1].seq != expected:
            del chain[next((n + 1 for n, each in enumerate(chain) if each.seq == expected), len(chain)) :]
        chain.append(message)
    return chain


def subject_of(episode_id: str) -> str:
    run_id, index = journal.parse_id(episode_id)
    return f"waystate.journal.{run_id}.{index}"
