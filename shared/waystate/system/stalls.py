"""Telling other processes why a run stands still: the pauses and delays of its work that have lasted.

A service gives its stalls in answer to the bus's roll call. A command that plays a run itself keeps them in
stalls/RUN.json, which it writes again each second. Either way, a process that has died says nothing.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from pathlib import Path

from pydantic import BaseModel, TypeAdapter, ValidationError

from waystate.system import pauses
from waystate.system.home import home, make_private, owner_only

_LASTING_SECONDS = 1
_NOTE_SECONDS, _STALE_SECONDS = 1, 10


class Stall(BaseModel):
    run: str = ""
    training: str = ""
    """The training run that waits, or that `run` is a part of."""
    reason: str
    seconds: float = 0
    """For how long so far."""


_NOTE = TypeAdapter(list[Stall])


class Stalls:
    def __init__(self) -> None:
        self._paused: dict[object, tuple[Stall, float]] = {}

    @contextlib.contextmanager
    def watching(self, run: str = "", training: str = "") -> Iterator[None]:
        def tell(reason: str) -> None:
            _, since = self._paused.pop(tell, (None, time.monotonic()))
            if reason:
                self._paused[tell] = Stall(run=run, training=training, reason=reason), since

        try:
            with pauses.watched(tell, delays=True):
                yield
        finally:
            self._paused.pop(tell, None)

    def current(self) -> list[Stall]:
        now = time.monotonic()
        return longest(
            stall.model_copy(update={"seconds": round(now - since, 1)})
            for stall, since in self._paused.values()
            if now - since >= _LASTING_SECONDS
        )


def longest(stalls: Iterable[Stall]) -> list[Stall]:
    """One for each run and reason."""
    found = {(s.training, s.run, s.reason): s for s in sorted(stalls, key=lambda stall: stall.seconds)}
    return [found[key] for key in sorted(found)]


@contextlib.asynccontextmanager
async def noted(run: str = "", training: str = "") -> AsyncIterator[None]:
    """While work inside is stalled, `in_files` finds that."""
    stalls, path = Stalls(), _folder() / f"{run or training}.json"

    async def keep() -> None:
        while True:
            await asyncio.sleep(_NOTE_SECONDS)
            _write(path, stalls.current())

    keeping = asyncio.create_task(keep())
    try:
        with stalls.watching(run, training):
            yield
    finally:
        keeping.cancel()
        _write(path, [])


def in_files() -> list[Stall]:
    found = []
    for path in _folder().glob("*.json"):
        with contextlib.suppress(OSError, ValidationError):
            if time.time() - path.stat().st_mtime < _STALE_SECONDS:
                found += _NOTE.validate_json(path.read_bytes())
    return found


def _write(path: Path, stalls: list[Stall]) -> None:
    with contextlib.suppress(OSError):  # A run does not fail for want of a note.
        if stalls:
            make_private(path.parent)
            with open(draft := path.with_suffix(".new"), "wb", opener=owner_only) as file:
                file.write(_NOTE.dump_json(stalls))
            draft.replace(path)
        else:
            path.unlink()


def _folder() -> Path:
    return home() / "stalls"
