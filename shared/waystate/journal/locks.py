"""One process at a time plays a run that is in files. The kernel frees the lock, however that process ends.

The file holds the player's process id until it leaves in good order. So an id with no lock says that it died.
"""

import asyncio
import contextlib
import fcntl
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import BinaryIO, Literal

from waystate.errors import BadInput
from waystate.system.home import owner_only, writing

Activity = Literal["playing", "idle", "died"]

_TRIES, _PAUSE_SECONDS = 10, 0.05


@contextlib.asynccontextmanager
async def held(path: Path, what: str) -> AsyncIterator[None]:
    with contextlib.ExitStack() as stack:
        with writing(path):
            file = stack.enter_context(open(path, "ab", buffering=0, opener=owner_only))
            for _ in range(_TRIES):  # `activity` holds it for an instant.
                if _take(file, fcntl.LOCK_EX):
                    break
                await asyncio.sleep(_PAUSE_SECONDS)
            else:
                owner = path.read_text(errors="replace")
                raise BadInput(f"{what} is being played by process {owner}; wait for that to end")
            file.truncate(0)
            stack.callback(file.truncate, 0)
            file.write(str(os.getpid()).encode())
        yield


def activity(path: Path) -> Activity:
    try:
        with path.open("rb") as file:
            return "playing" if not _take(file, fcntl.LOCK_SH) else "died" if file.read(1) else "idle"
    except OSError:
        return "idle"


def _take(file: BinaryIO, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
