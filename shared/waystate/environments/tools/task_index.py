"""A run's tasks, checked once and kept in a temporary database, from which each episode takes only its own row."""

import contextlib
import contextvars
import fcntl
import functools
import os
import pickle
import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from waystate.environments.datasets import digests
from waystate.environments.interface import Setup
from waystate.environments.tools import tasks, users
from waystate.errors import EnvironmentFailure

_Fill = Callable[[sqlite3.Connection], None]
_Read = Callable[[Setup, tasks.Check, tasks.Claim], Iterator[tasks.Row]]
_SHELF = contextvars.ContextVar["Shelf | None"]("shelf_of_indexes", default=None)
_TABLES = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
CREATE TABLE chosen (seed INTEGER PRIMARY KEY, id TEXT, has_expert INTEGER, has_user INTEGER, mark TEXT, row BLOB);
CREATE TABLE seen (id TEXT PRIMARY KEY, place BLOB) WITHOUT ROWID;
"""


class Index:
    """It keeps its database open, and so needs neither the file's name nor another descriptor."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database, self._reading = database, threading.Lock()
        weakref.finalize(self, database.close)
        self._count: int = self._column("SELECT max(seed) + 1 FROM chosen")[0]

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, seed: int) -> tasks.Row:
        return tasks.Row(*pickle.loads(self._column("SELECT row FROM chosen WHERE seed = ?", seed)[0]))

    def ids(self) -> list[str]:
        return self._column("SELECT id FROM chosen ORDER BY seed")

    def marks(self) -> dict[int, str]:
        """By seed, what the check said of each row, if that was anything."""
        columns = (
            self._column(f"SELECT {name} FROM chosen WHERE mark != '' ORDER BY seed")
            for name in ("seed", "mark")
        )
        return dict(zip(*columns, strict=True))

    @property
    def has_expert(self) -> bool:
        return bool(self._column("SELECT 1 FROM chosen WHERE has_expert LIMIT 1"))

    @property
    def has_user(self) -> bool:
        return bool(self._column("SELECT 1 FROM chosen WHERE has_user LIMIT 1"))

    def _column(self, query: str, *values: object) -> list[Any]:
        with self._reading, _explained():
            return [value for (value,) in self._database.execute(query, values)]


class Shelf:
    """Shares indexes within a process. Their files have no name, so even a killed process leaves none behind."""

    def __init__(self) -> None:
        self._indexes: dict[str, Index] = {}
        self._building = threading.Lock()

    def index(self, name: str, fill: _Fill) -> Index:
        with self._building, contextlib.ExitStack() as undo:
            if name not in self._indexes:
                undo.callback((database := sqlite3.connect("", check_same_thread=False)).close)
                fill(database)
                self._indexes[name] = Index(database)
                undo.pop_all()
            return self._indexes[name]


class FolderShelf(Shelf):
    """Shares them between processes, for as long as the folder lasts."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder

    def index(self, name: str, fill: _Fill) -> Index:
        with contextlib.suppress(FileNotFoundError, sqlite3.OperationalError):
            if is_private(self._folder):
                return _built(self._folder / name, fill)
        return super().index(name, fill)


def is_private(folder: Path) -> bool:
    """Whether it is there, and only we can have put anything in it. An index holds pickles."""
    with contextlib.suppress(OSError):
        return (found := folder.lstat()).st_uid == os.geteuid() and not found.st_mode & 0o077
    return False


@contextlib.contextmanager
def shared_on(shelf: Shelf) -> Iterator[None]:
    """For a host. Environments that are made inside take their index from `shelf`."""
    token = _SHELF.set(shelf)
    try:
        yield
    finally:
        _SHELF.reset(token)


def of(setup: Setup, read: _Read, check: Callable[[tasks.Row], object], rules: object) -> Index:
    """The rows that `read` gives, which is like `tasks.read`. `rules` is whatever `check` depends on."""
    stamp = digests.stamp(path := tasks.path_of(setup))
    shelf = (_SHELF.get() if stamp else None) or Shelf()
    name = digests.of_value([str(path), stamp, setup.split, setup.task, rules])
    with _explained():
        return shelf.index(name, functools.partial(_fill, setup=setup, read=read, check=check))


def _built(path: Path, fill: _Fill) -> Index:
    """Whoever finds it missing builds it, and the others wait for that."""
    with path.with_suffix(".lock").open("w") as lock:
        if not path.exists():
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            # The lock's file may have been cleaned away too, so two may be building.
            (draft := path.with_suffix(f".{os.getpid()}")).unlink(missing_ok=True)
            try:
                with contextlib.closing(sqlite3.connect(draft)) as database:
                    fill(database)
                draft.rename(path)
            finally:
                draft.unlink(missing_ok=True)
    address = f"{path.absolute().as_uri()}?immutable=1&mode=ro"
    database = sqlite3.connect(address, uri=True, check_same_thread=False)
    database.execute("PRAGMA cache_size = 8")  # In pages. Each child would otherwise keep up to 2 MB.
    return Index(database)


def _fill(
    database: sqlite3.Connection, setup: Setup, read: _Read, check: Callable[[tasks.Row], object]
) -> None:
    def claim(row: tasks.Row) -> str:
        try:
            database.execute("INSERT INTO seen VALUES (?, ?)", (row.id, pickle.dumps(row.place)))
        except sqlite3.IntegrityError:
            return str(
                pickle.loads(*database.execute("SELECT place FROM seen WHERE id = ?", [row.id]).fetchone())
            )
        return ""

    database.executescript(_TABLES)
    last: dict[str, object] = {}  # Each row is yielded before the next is checked.
    for seed, row in enumerate(read(setup, lambda row: last.update(mark=check(row)), claim)):
        has_user = users.is_description(users.brief_in(row.fields))
        # A pickle, since Parquet has dates and decimals.
        values = (seed, row.id, row.has_expert, has_user, last["mark"], pickle.dumps(tuple(row)))
        database.execute("INSERT INTO chosen VALUES (?, ?, ?, ?, ?, ?)", values)
    database.commit()


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        # SQLite does not say if open files have run out. This does.
        os.close(os.open(os.devnull, os.O_RDONLY))
        raise EnvironmentFailure(
            f"cannot keep the tasks in a temporary file: {error}; set TMPDIR to a folder that has room for them"
        ) from None
