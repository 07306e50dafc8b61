"""A run's tasks, checked once and kept in a temporary database, from which each episode takes only its own row."""

import contextlib
import contextvars
import fcntl
import os
import pickle
import shutil
import sqlite3
import tempfile
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from waystate.environments.datasets import digests
from waystate.environments.interface import Setup
from waystate.environments.tools import tasks
from waystate.errors import EnvironmentFailure

_FOLDER = contextvars.ContextVar[Callable[[], Path] | None]("folder_of_indexes", default=None)
_TABLES = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
CREATE TABLE chosen (seed INTEGER PRIMARY KEY, id TEXT, has_expert INTEGER, row BLOB);
CREATE TABLE seen (id TEXT PRIMARY KEY, place BLOB) WITHOUT ROWID;
"""


class Index:
    """It holds no file open, since a run may make an environment for each episode."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._count: int = self._column("SELECT max(seed) + 1 FROM chosen")[0]

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, seed: int) -> tasks.Row:
        return tasks.Row(*pickle.loads(self._column("SELECT row FROM chosen WHERE seed = ?", seed)[0]))

    def ids(self) -> list[str]:
        return self._column("SELECT id FROM chosen ORDER BY seed")

    @property
    def has_expert(self) -> bool:
        return bool(self._column("SELECT 1 FROM chosen WHERE has_expert LIMIT 1"))

    def _column(self, query: str, *values: object) -> list[Any]:
        with _opened(self._path, "immutable=1&mode=ro") as database:
            return [value for (value,) in database.execute(query, values)]


@contextlib.contextmanager
def shared_in(folder: Callable[[], Path]) -> Iterator[None]:
    """For a host. Environments that are made inside, in any process, share their index if `folder` gives the same."""
    token = _FOLDER.set(folder)
    try:
        yield
    finally:
        _FOLDER.reset(token)


def of(setup: Setup, check: Callable[[tasks.Row], object], rules: object) -> Index:
    """The rows that `tasks.read` gives. `rules` is whatever `check` depends on."""
    path = tasks.path_of(setup)
    if (folder := _FOLDER.get()) and (stamp := digests.stamp(path)):
        name = digests.of_value([str(path), stamp, setup.split, setup.task, rules])
        return _built(folder() / name, setup, check)
    with contextlib.ExitStack() as undo:
        undo.callback(shutil.rmtree, own := tempfile.mkdtemp(prefix="waystate-"), ignore_errors=True)
        index = _built(Path(own, "tasks"), setup, check)
        weakref.finalize(index, undo.pop_all().close)
    return index


def _built(path: Path, setup: Setup, check: Callable[[tasks.Row], object]) -> Index:
    """Whoever comes first builds it, and the others wait for that."""
    with path.with_suffix(".lock").open("w") as lock:
        if not path.exists():
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            (draft := path.with_suffix(".draft")).unlink(missing_ok=True)
            with _opened(draft, "mode=rwc") as database:
                _fill(database, setup, check)
            draft.rename(path)
    return Index(path)


def _fill(database: sqlite3.Connection, setup: Setup, check: Callable[[tasks.Row], object]) -> None:
    def claim(row: tasks.Row) -> str:
        try:
            database.execute("INSERT INTO seen VALUES (?, ?)", (row.id, pickle.dumps(row.place)))
        except sqlite3.IntegrityError:
            return str(
                pickle.loads(*database.execute("SELECT place FROM seen WHERE id = ?", [row.id]).fetchone())
            )
        return ""

    database.executescript(_TABLES)
    for seed, row in enumerate(tasks.read(setup, check, claim)):
        # A pickle, since Parquet has dates and decimals.
        values = (seed, row.id, row.has_expert, pickle.dumps(tuple(row)))
        database.execute("INSERT INTO chosen VALUES (?, ?, ?, ?)", values)
    database.commit()


@contextlib.contextmanager
def _opened(path: Path, flags: str) -> Iterator[sqlite3.Connection]:
    try:
        with contextlib.closing(sqlite3.connect(f"{path.absolute().as_uri()}?{flags}", uri=True)) as database:
            yield database
    except sqlite3.Error as error:
        os.close(
            os.open(os.devnull, os.O_RDONLY)
        )  # SQLite does not say if open files have run out. This does.
        raise EnvironmentFailure(
            f"cannot keep the tasks in {path.parent}: {error}; set TMPDIR to a folder that has room for them"
        ) from None
