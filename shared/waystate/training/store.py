"""A training run on the bus: its state in the key-value store, and its weights in the object store or at an address.

ID.entry           what to train, and how that stands
ID.log.N.version   version N. Written once, by the first learner to make it, after its files are stored
ID.log.N.NOTE      figures that were measured on version N afterwards
"""

import asyncio
import base64
import contextlib
import functools
import json
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

from nats.js.errors import NotFoundError, ObjectNotFoundError
from pydantic import BaseModel, BeforeValidator

from waystate import journal
from waystate.bus.connection import Bus
from waystate.bus.layout import TRAINING_STATES, WEIGHTS
from waystate.errors import BadInput, JournalFailure
from waystate.model import addresses
from waystate.training import checkpoints
from waystate.training.settings import Training

ALL_FILES = (*checkpoints.ADAPTER_FILES, checkpoints.OPTIMISER)

_TRANSFER_SECONDS = 600


class Entry(checkpoints.Versioned):
    training: Training
    base: str
    """The model that is adapted."""
    start: str | None = None
    """The folder of the adapter that training starts from, if it starts from one."""
    frozen: str | None = None
    """That of the adapter for the roles that are not trained. Empty: the base model. Unset: as `start`."""
    state: Literal["running", "stopped", "failed", "finished"] = "running"
    error: str = ""
    status: str = ""
    """The error's gRPC status."""
    turn: int = 0
    """Rises each time that the run is resumed."""
    owner: str = ""
    """The coordinator that took it last."""


class Version(BaseModel):
    version: int
    figures: Annotated[dict[str, float], BeforeValidator(checkpoints.without_gaps)] = {}
    folder: str = ""
    """In the object store or, if `files` are given, an address. Empty in a note."""
    files: dict[str, str] = {}
    """The SHA-256 of each."""
    groups: list[str] = []
    """Those that it consumed."""


class TrainingStore:
    def __init__(self, bus: Bus, training_id: str) -> None:
        self.id = journal.parse_id(training_id)[0]
        self._bus = bus

    async def begin(self, entry: Entry) -> None:
        await self._bus.put(TRAINING_STATES, f"{self.id}.entry", entry.model_dump_json().encode())

    async def entry(self) -> Entry:
        return self._parse(await self._bus.get(TRAINING_STATES, f"{self.id}.entry"))

    async def edit(self, changes: Callable[[Entry], Mapping[str, object]]) -> Entry:
        def edited(stored: bytes | None) -> bytes:
            return (old := self._parse(stored)).model_copy(update=changes(old)).model_dump_json().encode()

        return self._parse(await self._bus.change(TRAINING_STATES, f"{self.id}.entry", edited))

    async def end(self, turn: int, **outcome: str) -> None:
        """Unless it has ended already, or been resumed since."""
        await self.edit(lambda entry: outcome if (entry.state, entry.turn) == ("running", turn) else {})

    async def refuse(self, turn: int, error: str) -> None:
        """As `end`, for an entry that this release cannot parse."""

        def failed(stored: bytes | None) -> bytes:
            if (entry := json.loads(stored or "{}")).get("state") == "running" and entry["turn"] == turn:
                entry |= {"state": "failed", "error": error}
            return json.dumps(entry).encode()

        await self._bus.change(TRAINING_STATES, f"{self.id}.entry", failed)

    async def version(self, number: int) -> Version | None:
        stored = await self._bus.get(TRAINING_STATES, f"{self.id}.log.{number}.version")
        return Version.model_validate_json(stored) if stored else None

    async def commit(self, version: Version) -> bool:
        """False if another learner was first."""
        key, data = f"{self.id}.log.{version.version}.version", version.model_dump_json().encode()
        return await self._bus.change(TRAINING_STATES, key, lambda old: old or data) == data

    async def note(self, number: int, figures: Mapping[str, float]) -> None:
        key = f"{self.id}.log.{number}.{min(figures).partition('/')[0]}"
        await self._bus.put(
            TRAINING_STATES, key, Version(version=number, figures=dict(figures)).model_dump_json().encode()
        )

    async def log(self, after: int = 0) -> AsyncIterator[tuple[int, Version]]:
        async for entry in self._bus.entries(TRAINING_STATES, f"{self.id}.log.>", after):
            yield entry.seq or 0, Version.model_validate_json(entry.data or b"")

    async def evaluations(self) -> checkpoints.Checkpoint:
        """With only the held-out curves."""
        found = checkpoints.Checkpoint(training=(await self.entry()).training)
        async for entry in self._bus.entries(TRAINING_STATES, f"{self.id}.log.*.held_out"):
            note = Version.model_validate_json(entry.data or b"")
            found.note(note.version, note.figures)
        return found

    async def prune(self, below: int) -> None:
        """Remove the files of older versions but the best, and with them whatever a lost learner left."""
        best = (await self.evaluations()).best

        await _remove(
            self._bus,
            lambda owner, number: owner == self.id and number.isdecimal() and below > int(number) != best,
        )

    def _parse(self, stored: bytes | None) -> Entry:
        if not stored:
            raise BadInput(f"there is no training run {self.id} on {self._bus.address}")
        checkpoints.check_format(stored, f"training run {self.id}")
        return Entry.model_validate_json(stored)


async def remove_weights(bus: Bus, before: float) -> int:
    """Of the training runs that ended before that time. Returns how many of them had any."""
    ended = {
        (entry.subject or "").split(".")[-2]
        async for entry in bus.entries(TRAINING_STATES, "*.entry")
        if entry.time
        and entry.time.timestamp() < before
        and json.loads(entry.data or b"")["state"] != "running"
    }
    return len(await _remove(bus, lambda owner, _: owner in ended))


async def _remove(bus: Bus, is_unwanted: Callable[[str, str], bool]) -> set[str]:
    """It is asked about each file's training run and version. Returns the runs that lost some."""
    owners: set[str] = set()

    async def attempt() -> None:
        bucket = await bus.js.object_store(WEIGHTS)
        with contextlib.suppress(NotFoundError):
            for name in [info.name for info in await bucket.list(ignore_deletes=True)]:
                owner, version, *_ = name.split("/")
                if is_unwanted(owner, version):
                    owners.add(owner)
                    await bucket.delete(name)
                    marker = f"$O.{WEIGHTS}.M.{base64.urlsafe_b64encode(name.encode()).decode()}"
                    await bus.js.purge_stream(f"OBJ_{WEIGHTS}", subject=marker)

    await bus.persist(lambda: asyncio.wait_for(attempt(), _TRANSFER_SECONDS))
    return owners


async def upload(bus: Bus, folder: str, source: Path, files: Sequence[str]) -> None:
    async def put(name: str) -> None:
        with (source / name).open("rb") as file:
            await (await bus.js.object_store(WEIGHTS)).put(f"{folder}/{name}", file)

    for name in files:
        await bus.persist(functools.partial(put, name))


async def prune_address(run_store: TrainingStore, address: str, below: int) -> None:
    """As `TrainingStore.prune`, for the versions that a learner has stored under `address`."""
    best, root = (await run_store.evaluations()).best, f"{address}/{run_store.id}"
    for number in (await asyncio.to_thread(addresses.listed, root))[0]:
        if number.isdecimal() and below > int(number) != best:
            await asyncio.to_thread(addresses.remove, f"{root}/{number}")


async def download(bus: Bus, folder: str, target: Path, files: Sequence[str]) -> None:
    async def get(name: str) -> None:
        with (target / name).open("wb") as file:
            async with asyncio.timeout(_TRANSFER_SECONDS):
                await (await bus.js.object_store(WEIGHTS)).get(f"{folder}/{name}", file)

    try:
        for name in files:
            await bus.persist(functools.partial(get, name))
    except ObjectNotFoundError:
        raise JournalFailure(f"the weights {folder} are missing from the bucket {WEIGHTS}") from None
