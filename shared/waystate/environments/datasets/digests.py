"""The hash of a task, a data file or a folder, by which two runs can tell that they had the same."""

import asyncio
import contextlib
import hashlib
import json
import os
import stat
import threading
from collections.abc import Iterator
from pathlib import Path

from waystate.errors import BadInput
from waystate.system import output
from waystate.system.home import home, make_private

_CHUNK_BYTES = 2**20
_REMEMBERED_BYTES = 50 * 2**20
_OF_FILES: dict[Path, dict[str, str]] = {}
"""By stamp. Each episode checks its file of tasks."""


def of_value(value: object) -> str:
    """A short hash of a task's content. The order of keys does not count."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


async def sha256(path: Path, *, hidden: bool = False) -> str:
    """A file's is what `sha256sum` prints. A folder's covers its files' names and contents, and `hidden` ones if asked.

    It is empty if `path` is neither.
    """
    if known := _OF_FILES.get(path, {}).get(stamped := stamp(path)):
        return known
    cancelled = threading.Event()
    try:
        digest = await asyncio.to_thread(_remembered, path, cancelled, hidden)
    finally:
        cancelled.set()
    if stamped:
        _OF_FILES[path] = {stamped: digest}
    return digest


def stamp(path: Path) -> str:
    """Changes whenever the file is written or replaced. It is empty for anything but a file."""
    with contextlib.suppress(OSError, ValueError):
        if stat.S_ISREG((found := path.stat()).st_mode):
            return f"{found.st_ino}/{found.st_size}/{found.st_mtime_ns}/{found.st_ctime_ns}"
    return ""


def _remembered(path: Path, cancelled: threading.Event, hidden: bool) -> str:
    """Large data is read again only when the size or time of one of its files has changed."""
    try:
        files = sorted(_files(path, hidden)) if path.is_dir() else [path] if path.is_file() else []
        stats = [(str(file.absolute()), file.stat().st_size, stamp(file)) for file in files]
    except (OSError, ValueError):
        return ""
    memo = home() / "digests" / hashlib.sha256(ascii((str(path.absolute()), stats)).encode()).hexdigest()
    with contextlib.suppress(OSError):
        return memo.read_text()
    digests = {file: _of_file(file, cancelled) for file in files}
    lines = "".join(f"{digest}  {file.relative_to(path).as_posix()}\n" for file, digest in digests.items())
    digest = digests.get(path) or (hashlib.sha256(os.fsencode(lines)).hexdigest() if files else "")
    if sum(size for _, size, _ in stats) > _REMEMBERED_BYTES and not cancelled.is_set():
        with contextlib.suppress(OSError, BadInput):
            make_private(memo.parent)
            with output.replacing(memo) as draft:
                draft.write_text(digest)
    return digest


def _files(folder: Path, hidden: bool) -> Iterator[Path]:
    ours, skipped = home(), "" if hidden else "."
    for root, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name[0] != skipped and Path(root, name).absolute() != ours]
        yield from filter(Path.is_file, (Path(root, name) for name in names if name[0] != skipped))


def _of_file(path: Path, cancelled: threading.Event) -> str:
    digest = hashlib.sha256()
    with contextlib.suppress(OSError), path.open("rb") as file:  # If it matters, the environment will say so.
        while not cancelled.is_set() and (chunk := file.read(_CHUNK_BYTES)):
            digest.update(chunk)
    return digest.hexdigest()
