"""The journal in files.

runs/RUN/INDEX.pb       an episode's records, each behind its length as a varint
runs/RUN/summary.jsonl  a line for each episode that has stopped; it can be rebuilt from the records
"""

import asyncio
import contextlib
import io
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from google.protobuf import proto
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from pydantic import ValidationError

from waystate import journal
from waystate.core import fold
from waystate.errors import JournalFailure
from waystate.summary import Episode, Run, summarize
from waystate.v1.trajectory_pb2 import Event, Record, Started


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

    async def run(self, run_id: str) -> Run:
        folder = self._root / journal.parse_id(run_id)[0]
        if not folder.is_dir():
            raise journal.not_found(f"run {run_id}", self._root)
        episodes = {}
        with contextlib.suppress(FileNotFoundError):
            for line in (folder / "summary.jsonl").read_bytes().splitlines():
                with contextlib.suppress(ValidationError):  # A torn line is rebuilt below.
                    episode = Episode.model_validate_json(line)
                    episodes[episode.index] = episode
        for index in {
            int(path.stem) for path in folder.glob("*.pb") if path.stem.isdecimal()
        } - episodes.keys():
            records = await self.records(f"{run_id}-{index}")
            if (state := fold(events := journal.events_of(records))).stopped:
                episodes[index] = summarize(state, events, records[-1].time - records[0].time)
        return Run(run=run_id, episodes=[episodes[index] for index in sorted(episodes)])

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
