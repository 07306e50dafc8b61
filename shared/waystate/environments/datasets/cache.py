"""What is built once from large data files, and then shared by every process and every later run."""

import hashlib
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from filelock import FileLock

from waystate.system.home import home, make_private, writing

BUILD_SECONDS = 4 * 3600

_FORMAT = 1
"""Raise it when anything that is stored changes its shape."""
_SLOW_BYTES = 50 * 2**20


def built(purpose: str, sources: Sequence[Path], build: Callable[[Path], None]) -> Path:
    """The folder that `build` has filled from `sources`. It is built again when one of them changes."""
    stats = [source.stat() for source in sources]
    shelf = home() / "indexes" / f"{purpose}-{_digest([str(source.resolve()) for source in sources])}"
    folder = shelf / _digest([_FORMAT, [(stat.st_size, stat.st_mtime_ns) for stat in stats]])
    if folder.is_dir():
        return folder
    with writing(shelf):
        make_private(shelf)
        with FileLock(shelf / "lock", timeout=BUILD_SECONDS):
            if folder.is_dir():
                return folder
            for outdated in filter(Path.is_dir, shelf.iterdir()):
                shutil.rmtree(outdated)
            if sum(stat.st_size for stat in stats) > _SLOW_BYTES:
                print(f"indexing {sources[0]}; later runs will reuse the index", file=sys.stderr)
            (draft := shelf / "draft").mkdir()
            build(draft)
            return draft.rename(folder)


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
