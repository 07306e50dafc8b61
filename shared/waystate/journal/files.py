"""The journal in files.

runs/RUN/INDEX.pb       an episode's records, each behind its length as a varint
runs/RUN/INDEX.called   empty; it says that the episode may have made a call with side effects
runs/RUN/summary.jsonl  a line each time that an episode stops; it can be rebuilt from the records
runs/RUN/run.json       the run's entry
runs/RUN/lock           held by the process that plays the run
runs/RUN/spec.json      only in an archive, whose episodes may have no records left
"""

import asyncio
import contextlib
import io
import os
import re
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from pathlib import Path

from google.protobuf import proto
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from pydantic import ValidationError

from waystate import journal
from waystate.environments.tools.effects import lasting_call
from waystate.errors import BadInput, Missing, not_found
from waystate.journal import locks
from waystate.journal.attempts import Past, attempts, seconds_of
from waystate.journal.run_summary import Run, Tally
from waystate.journal.summary import Episode, Outcome
from waystate.kernel import episode_id
from waystate.spec.runs import RunEntry
from waystate.system import disk, stalls
from waystate.system.home import home, make_private, owner_only, writing
from waystate.v1.trajectory_pb2 import Event, Record, Retry, Started

SUMMARIES = "summary.jsonl"
SPEC = "spec.json"
_ENTRY = "run.json"
_LOCK = "lock"
_CALLED = ".called"

# Within a string, quotes would be escaped.
_SUMMARY = re.compile(rb'\{"id":"\w+-(\d+)".*?"success":(true|false|null)')
_OUTCOMES: dict[bytes, Outcome] = {b"true": "won", b"false": "lost", b"null": "unscored"}

Watch = Callable[[Sequence[Event]], None]


def delimited(records: Iterable[Record]) -> bytes:
    data = io.BytesIO()
    for record in records:
        proto.serialize_length_prefixed(record, data)
    return data.getvalue()


class _FileWriter:
    def __init__(
        self, path: Path, watch: Watch | None, before: Sequence[Record] = (), resumes: int = 0
    ) -> None:
        last = attempts(before)[-1]
        self.earlier: Sequence[Event] = journal.outline_of(last)
        self.seconds = seconds_of(last)
        self.past = Past.of(before, resumes)
        self._path = path
        self._watch = watch
        self._epoch = before[-1].epoch + 1 if before else 1
        self._resumes = resumes
        self._marked = False

    async def append(self, events: Sequence[Event]) -> bytes:
        await asyncio.sleep(0)  # An episode with no model never waits, and would shut out Ctrl-C.
        record = journal.new_record(events, self._epoch, "", self._resumes)
        _append(self._path, delimited([record]))
        if self._watch:
            self._watch(events)
        return record.SerializeToString()

    async def commit(self) -> None:
        with writing(self._path):
            await asyncio.to_thread(self._sync)

    def _sync(self) -> None:
        """The mark is a name in the folder, so it tells of the call even if the journal's contents are lost."""
        disk.sync(self._path)
        if not self._marked:
            _append(mark := self._path.with_suffix(_CALLED), b"")
            run = self._path.parent
            disk.sync(mark, *run.glob(_ENTRY), run, run.parent, run.parent.parent)
            self._marked = True

    async def retry(self, how: Retry) -> None:
        _append(self._path, delimited([journal.new_record((), self._epoch, "", self._resumes, how)]))

    async def finish(self, summary: Episode) -> None:
        _append(self._path.with_name(SUMMARIES), summary.model_dump_json().encode() + b"\n")


def _append(path: Path, data: bytes) -> None:
    with writing(path), open(path, "ab", buffering=0, opener=owner_only) as file:
        while data := data[file.write(data) :]:  # On a full disk, only the second write fails.
            pass


def _shows_call(records: Sequence[Record]) -> bool:
    return bool(lasting_call(journal.outline_of(attempts(records)[-1])))


class FileJournal:
    def __init__(self, root: Path | None = None) -> None:
        self._root = (root or home()) / "runs"

    @contextlib.asynccontextmanager
    async def holding(self, run_id: str) -> AsyncIterator[None]:
        """The sole right to play a run. Raises `BadInput` if another has it."""
        async with locks.held(self._made(run_id) / _LOCK, f"run {run_id}"), stalls.noted(run_id):
            path = self.folder(run_id) / SUMMARIES
            with writing(path), contextlib.suppress(FileNotFoundError), path.open("r+b") as file:
                file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))  # A torn last line.
            yield

    def save(self, run_id: str, entry: RunEntry) -> None:
        draft = self._made(run_id) / f".{_ENTRY}"
        with writing(draft):
            with open(draft, "w", encoding="utf-8", opener=owner_only) as file:
                file.write(entry.model_dump_json())
            draft.replace(draft.with_name(_ENTRY))

    def create(self, started: Started, watch: Watch | None = None) -> journal.Writer:
        return _FileWriter(self._made(started.run_id) / f"{started.index}.pb", watch)

    def reopen(self, started: Started, resumes: int) -> journal.Writer:
        """For whoever holds the run. A damaged journal is set aside, and its episode begins again.

        One that no longer shows a call that was marked is damaged too, however well it reads.
        """
        path, name = (
            self.folder(started.run_id) / f"{started.index}.pb",
            episode_id(started.run_id, started.index),
        )
        called = path.with_suffix(_CALLED).exists()
        before, damaged = list[Record](), called
        with writing(path), contextlib.suppress(Missing):
            try:
                records, size = self._read(name)
                if not journal.is_sound(records, name) or (called and not _shows_call(records)):
                    raise journal.Damaged(name)
            except journal.Damaged:
                path.rename(path.with_name(f"{path.name}.damaged-{resumes}"))
                damaged = True
            else:
                before, damaged = records, False
                os.truncate(path, size)
        writer = _FileWriter(path, None, before, resumes)
        writer.past = writer.past._replace(damaged=damaged)
        return writer

    async def runs(self) -> list[str]:
        return sorted(folder.name for folder in self._root.glob("*/"))

    def folder(self, run_id: str) -> Path:
        return self._root / journal.parse_id(run_id)[0]

    async def has(self, run_id: str) -> bool:
        return self.folder(run_id).is_dir()

    async def activity(self, run_id: str) -> locks.Activity:
        return locks.activity(self.folder(run_id) / _LOCK)

    async def entry(self, run_id: str) -> RunEntry:
        """For a run of an earlier release, or one that has lost it, it is made up from the spec."""
        with contextlib.suppress(FileNotFoundError, ValidationError):
            return RunEntry.model_validate_json((self.folder(run_id) / _ENTRY).read_bytes())
        started = self._first(run_id)
        return RunEntry(spec="" if started.policy.model else started.spec)

    async def spec(self, run_id: str) -> str:
        return (await self.entry(run_id)).spec or self._first(run_id).spec

    async def run(self, run_id: str, limit: int | None = None) -> Run:
        listing = await self.listing(run_id)
        stopped = [index for index, outcome in listing.outcomes.items() if outcome != "running"]
        return Run(run=run_id, episodes=[await listing.summary(index) for index in stopped[:limit]])

    async def tally(self, run_id: str) -> Tally:
        counts = Counter((await self.listing(run_id)).outcomes.values())
        return Tally(won=counts["won"], lost=counts["lost"], unscored=counts["unscored"])

    async def listing(self, run_id: str) -> journal.Listing:
        if not await self.has(run_id):
            raise not_found(f"run {run_id}", self._root)
        path, offset = self.folder(run_id) / SUMMARIES, 0
        outcomes: dict[int, Outcome] = {}
        offsets: dict[int, int] = {}
        abandoned = path.with_name(_LOCK).exists() and await self.activity(run_id) != "playing"

        async def summary(index: int) -> Episode:
            if index in offsets:
                with contextlib.suppress(ValidationError), path.open("rb") as file:
                    file.seek(offsets[index])
                    return Episode.model_validate_json(file.readline())
            found = await journal.rebuilt(self, run_id, index)
            return found.interrupted() if abandoned else found

        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            for line in file:
                if line.endswith(b"\n") and (found := _SUMMARY.match(line)):  # A torn line is rebuilt below.
                    outcomes[index := int(found[1])], offsets[index] = _OUTCOMES[found[2]], offset
                offset += len(line)
        for index in self._indexes(run_id):
            if index not in outcomes:
                outcomes[index] = (await summary(index)).outcome
        return journal.Listing(dict(sorted(outcomes.items())), summary)

    async def history(self, episode_id: str) -> list[Record]:
        return self._read(episode_id)[0]

    async def records(self, episode_id: str) -> list[Record]:
        return attempts(await self.history(episode_id))[-1]

    def _made(self, run_id: str) -> Path:
        with writing(folder := self.folder(run_id)):
            make_private(folder)
        return folder

    def _first(self, run_id: str) -> Started:
        """How any of its episodes began."""
        with contextlib.suppress(FileNotFoundError):
            return Started(spec=(self.folder(run_id) / SPEC).read_text(encoding="utf-8"))
        too_new = None
        for index in self._indexes(run_id):
            try:
                events = journal.outline_of(self._read(episode_id(run_id, index))[0])
            except (journal.Damaged, BadInput) as error:
                too_new = error if isinstance(error, BadInput) else too_new
                continue
            if events and events[0].started.spec:
                return events[0].started
        if too_new:
            raise too_new
        return Started()

    def _indexes(self, run_id: str) -> Iterator[int]:
        with os.scandir(self.folder(run_id)) as entries:  # Paths are slow to make.
            yield from (
                int(stem) for entry in entries if (stem := entry.name.removesuffix(".pb")).isdecimal()
            )

    def _read(self, episode_id: str) -> tuple[list[Record], int]:
        """The whole records, and the bytes that they take."""
        run_id, index = journal.parse_id(episode_id)
        try:
            data = io.BytesIO((self._root / run_id / f"{index}.pb").read_bytes())
        except FileNotFoundError:
            raise not_found(f"episode {episode_id}", self._root) from None
        except OSError as error:
            raise journal.Damaged(f"cannot read the journal of {episode_id}: {error.strerror}") from None
        records, size = [], 0
        try:
            # Read as Empty, whose unknown fields keep the bytes, so that parsing is the same for both stores.
            while (raw := proto.parse_length_prefixed(Empty, data)) is not None:
                records.append(journal.parse_record(raw.SerializeToString(), episode_id))
                size = data.tell()
        except (ValueError, OverflowError, DecodeError):
            if data.read(1):  # Otherwise only the last write was torn, and all before it is whole.
                raise journal.Damaged(f"the journal of {episode_id} is damaged") from None
        return records, size
