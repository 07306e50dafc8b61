"""The folder in which waystate keeps runs, checkpoints, logs and caches."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from waystate.errors import JournalFailure
from waystate.system import resources

OTHERS = stat.S_IRWXG | stat.S_IRWXO


def home() -> Path:
    return Path(os.environ.get("WAYSTATE_HOME") or ".waystate").expanduser().absolute()


def make_private(folder: Path) -> None:
    """Create a folder that only its owner can open, or close one that exists.

    Within the home folder, that also closes the part that it lies in, with what earlier releases stored there. The
    home folder itself is closed only if it is new, since it may be one that the user has other uses for.
    """
    closed, root = [folder], home()
    if root in folder.parents:
        root.mkdir(stat.S_IRWXU, parents=True, exist_ok=True)
        closed.insert(0, root / folder.relative_to(root).parts[0])
    for each in closed:
        each.mkdir(stat.S_IRWXU, parents=True, exist_ok=True)
        if (mode := stat.S_IMODE(each.stat().st_mode)) & OTHERS:
            with contextlib.suppress(PermissionError):  # It is another's, or its file system has no modes.
                each.chmod(mode & ~OTHERS)


def owner_only(path: str, flags: int) -> int:
    """An `opener` for `open`."""
    return os.open(path, flags, 0o666 & ~OTHERS)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if lack := resources.shortage(error):
            raise JournalFailure(f"waystate {lack}") from None
        raise JournalFailure(
            f"cannot write {path}: {error.strerror}; set WAYSTATE_HOME to another folder"
        ) from None
