"""Reading data files one record at a time, so that a file of gigabytes needs little memory."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from waystate import plugins
from waystate.environments.datasets import text
from waystate.environments.datasets.json_cursor import Cursor
from waystate.environments.datasets.problems import broken, ragged
from waystate.errors import one_line

T = TypeVar("T")

_PARQUET_ROWS = 256


def records(path: Path, kind: type[T]) -> Iterator[T]:
    """The items of a JSON array, the lines of a JSON Lines file, or the rows of a Parquet file."""
    adapter = TypeAdapter(kind)
    return (valid(adapter, record, place) for record, place in placed(path))


def placed(path: Path) -> Iterator[tuple[Any, str]]:
    """The same records, unchecked, and each with its place."""
    if path.suffix.lower() == ".parquet":
        yield from ((row, f"{path}, row {n}") for n, row in enumerate(_parquet_rows(path), 1))
        return
    with text.opened(path) as file:
        cursor = Cursor(path, file)
        for _ in cursor.items("[", "]") if cursor.peek() == "[" else iter(cursor.peek, ""):
            yield cursor.record()
        if cursor.peek():
            raise cursor.broken("there is more after the end of the array")


def members(path: Path, kind: type[T]) -> Iterator[tuple[str, T]]:
    """The keys and values of a JSON object, or of several in a row."""
    adapter = TypeAdapter(kind)
    with text.opened(path) as file:
        cursor = Cursor(path, file)
        while cursor.peek():
            for _ in cursor.items("{", "}"):
                key = str(cursor.value())
                cursor.expect(":")
                yield key, valid(adapter, *cursor.record())


def rows(path: Path, kind: type[T], *, columns: Sequence[str] = (), complete: bool = False) -> Iterator[T]:
    """The rows of a CSV file; or, given its `columns`, of a file of tab-separated values with no header.

    `complete` passes over the rows that have an empty cell.
    """
    adapter = TypeAdapter(kind)
    for cells, place in text.cells(path, "\t" if columns else ","):
        if not columns:
            columns = [name.strip() for name in cells]
        elif len(cells) != len(columns):
            raise ragged(place, cells, columns)
        elif not complete or all(cells):
            yield valid(adapter, dict(zip(columns, cells, strict=True)), place)


def valid(adapter: TypeAdapter[T], value: object, place: str) -> T:
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        field = one_line(".".join(map(str, first["loc"])), 80)
        problem = first["msg"].removeprefix("Value error, ")
        raise broken(place, f"{field or 'the record'}: {problem[0].lower()}{problem[1:]}") from None


def _parquet_rows(path: Path) -> Iterator[dict[str, Any]]:
    with plugins.needs_extra("parquet"):
        import pyarrow
        from pyarrow import parquet
    try:
        with parquet.ParquetFile(path) as file:
            for batch in file.iter_batches(_PARQUET_ROWS):
                yield from map(_unpadded, batch.to_pylist(maps_as_pydicts="strict"))
    except (OSError, KeyError, RecursionError, pyarrow.ArrowException) as error:
        raise broken(str(path), f"it cannot be read as Parquet ({one_line(error, 120)})") from None


def _unpadded(value: Any) -> Any:
    """Parquet gives an object the keys of all others in its column, with a null wherever JSON would leave one out."""
    if isinstance(value, dict):
        return {name: _unpadded(inner) for name, inner in value.items() if inner is not None}
    return list(map(_unpadded, value)) if isinstance(value, list) else value
