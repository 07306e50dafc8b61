"""The journal in files.

runs/RUN/INDEX.pb       an episode's records, each behind its length as a varint
runs/RUN/summary.jsonl  a line for each episode that has stopped; it can be rebuilt from the records
"""

import asyncio
import contextlib
import io
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from google.protobuf import proto
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from pydantic import ValidationError

from waystate import journal
from waystate.core import fold
from waystate.errors import JournalFailure
from waystate.summary import Episode, Run, Tally, summarize
from waystate.v1.trajectory_pb2 import Event, Record, Started

_SUMMARY = re.compile(rb'\{"id":"\w+-(\d+)"')


def home() -> Path:
    return Path(os.environ.get("WAYSTATE_HOME") or ".waystate").expanduser().absolute()


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise JournalFailure(
            f"cannot write {path}: {error.strerror}; set WAYSTATE_HOME to another folder"
        ) from None


class _FileWriter:
    earlier: Sequence[Event] = ()
    seconds = 0.0

    def __init__(self, path: Path, watch: Callable[[Sequence[Event]], None] | None) -> None:
        self._path = path
        self._watch = watch

    async def append(self, events: Sequence[Event]) -> None:
        await asyncio.sleep(0)  # An episode with no model never waits, and would shut out Ctrl-C.
        data = io.BytesIO()
        proto.serialize_length_prefixed(journal.new_record(events, epoch=1), data)
        with writing(self._path), self._path.open("ab", buffering=0) as file:
            file.write(data.getvalue())
        if self._watch:
            self._watch(events)

    async def finish(self, summary: Episode) -> None:
        path = self._path.with_name("summary.jsonl")
        with writing(path), path.open("ab", buffering=0) as file:
            file.write(summary.model_dump_json().encode() + b"\n")


class FileJournal:
    def __init__(self, root: Path | None = None) -> None:
        self._root = (root or home()) / "runs"

    def create(
        self, started: Started, watch: Callable[[Sequence[Event]], None] | None = None
    ) -> journal.Writer:
        folder = self._root / started.run_id
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        return _FileWriter(folder / f"{started.index}.pb", watch)

    async def runs(self) -> list[str]:
        return sorted(folder.name for folder in self._root.glob("*/"))

    async def run(self, run_id: str, limit: int | None = None) -> Run:
        lines = itertools.islice((await self._summaries(run_id)).values(), limit)
        try:
            return Run(
                run=run_id, episodes=sorted(map(Episode.model_validate_json, lines), key=lambda e: e.index)
            )
        except ValidationError:
            raise JournalFailure(
                f"summary.jsonl of {run_id} is damaged; delete it, and it is rebuilt"
            ) from None

    async def tally(self, run_id: str) -> Tally:
        data = b"".join((await self._summaries(run_id)).values())  # Within a string, quotes would be escaped.
        won, lost, unscored = (data.count(b'"success":' + value) for value in (b"true", b"false", b"null"))
        return Tally(won=won, lost=lost, unscored=unscored)

    async def _summaries(self, run_id: str) -> dict[int, bytes]:
        """By index, and not yet parsed."""
        folder = self._root / journal.parse_id(run_id)[0]
        if not folder.is_dir():
            raise journal.not_found(f"run {run_id}", self._root)
        lines = {}
        with contextlib.suppress(FileNotFoundError):
            for line in (
                (folder / "summary.jsonl").read_bytes().split(b"\n")[:-1]
            ):  # A torn line is rebuilt below.
                if found := _SUMMARY.match(line):
                    lines[int(found[1])] = line
        stems = (name.removesuffix(".pb") for name in os.listdir(folder))  # noqa: PTH208 (Paths are slow to make.)
        for index in {int(stem) for stem in stems if stem.isdecimal()} - lines.keys():
            records = await self.records(f"{run_id}-{index}")
            if (state := fold(events := journal.events_of(records))).stopped:
                lines[index] = (
                    summarize(state, events, records[-1].time - records[0].time).model_dump_json().encode()
                )
        return lines

    async def records(self, episode_id: str) -> list[Record]:
        run_id, index = journal.parse_id(episode_id)
        try:
            data = io.BytesIO((self._root / run_id / f"{index}.pb").read_bytes())
        except FileNotFoundError:
            raise journal.not_found(f"episode {episode_id}", self._root) from None
        records = []
        try:
            # Read as Empty, whose unknown fields keep the bytes, so that parsing is the same for both stores.
            while (raw := proto.parse_length_prefixed(Empty, data)) is not None:
                records.append(journal.parse_record(raw.SerializeToString(), episode_id))
        except (ValueError, DecodeError):
            if data.read(1):  # Otherwise only the last write was torn, and all before it is whole.
                raise JournalFailure(f"the journal of {episode_id} is damaged") from None
        return records
