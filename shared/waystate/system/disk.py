"""Making what has been written outlast a power cut."""

import asyncio
import contextlib
import fcntl
import os
import sys
from pathlib import Path

from waystate.errors import JournalFailure


def sync(*paths: Path) -> None:
    """Files, whichever process wrote them, and folders. A new file is safe only once its folder is synced too."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
            if sys.platform == "darwin":  # There fsync stops at the drive's cache.
                with contextlib.suppress(OSError):  # Not every file system has it.
                    fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        finally:
            os.close(descriptor)


class Tree:
    """A folder that another process writes to."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._synced: dict[str, object] = {}
        self._turn = asyncio.Lock()
        self._begun = self._done = 0

    async def sync(self) -> None:
        """All that was written before this call. Callers that wait together share one pass."""
        missed = self._begun
        async with self._turn:
            if self._done <= missed:
                self._begun += 1
                try:
                    self._synced = await asyncio.to_thread(self._sync_changes)
                except OSError as error:
                    raise JournalFailure(f"cannot sync {self._root} to disk: {error.strerror}") from None
                self._done = self._begun

    def _sync_changes(self) -> dict[str, object]:
        found: dict[str, object] = {}
        for folder, folders, files in os.walk(self._root):
            found[folder] = {*folders, *files}
            for name in files:
                with contextlib.suppress(FileNotFoundError):
                    stat = Path(folder, name).stat()
                    found[f"{folder}/{name}"] = stat.st_ino, stat.st_size, stat.st_mtime_ns
        for path, version in found.items():
            if self._synced.get(path) != version:
                with contextlib.suppress(FileNotFoundError):
                    sync(Path(path))
        return found
