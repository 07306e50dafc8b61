"""A table as a spreadsheet saves it: CSV, TSV, "Unicode text" or a workbook. Every cell is text."""

import csv
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from waystate.environments.datasets import text
from waystate.environments.datasets.problems import broken, ragged
from waystate.errors import BadInput

_TITLE_LINES = 20
_DELIMITERS = ",;\t|"
_WORKBOOKS = (".xlsx", ".xlsm")
_OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")

_Cells = Iterator[tuple[list[str], str]]


def is_sheet(path: Path) -> bool:
    if path.suffix.lower() == ".txt":  # Excel's name for tab-separated text, and Notepad's for anything.
        first = next(filter(str.strip, text.lines(path, text.sheet_encoding(path))), "")
        return not first.lstrip().startswith(("{", "["))
    return path.suffix.lower() in (".csv", ".tsv", *_WORKBOOKS, *_OTHER_WORKBOOKS)


def rows(path: Path, required: Sequence[str]) -> Iterator[tuple[dict[str, str], str]]:
    """Each with its place. The header is the first row that has the `required` columns, in any case."""
    if path.suffix.lower() in _OTHER_WORKBOOKS:
        raise BadInput(f"{path} is a kind of workbook that waystate cannot read; save it as .xlsx")
    found = (_of_workbook if path.suffix.lower() in _WORKBOOKS else _of_text)(path, required)
    header, place = next(found, ([], ""))
    if not header:
        raise BadInput(f"{path} has no header with the columns {' and '.join(required)}")
    columns = [name.strip() for name in header]
    for name, count in Counter(filter(None, columns)).items():
        if count > 1:
            raise broken(place, f"two columns are named {name!r}")
    for cells, place in found:
        if "".join(cells[len(columns) :]).strip() or any(columns[len(cells) :]):
            raise ragged(place, cells, columns)
        yield {name: cell.strip() for name, cell in zip(columns, cells, strict=False) if name}, place


def _of_text(path: Path, required: Sequence[str]) -> _Cells:
    encoding = text.sheet_encoding(path)
    csv.field_size_limit(text.MAX_RECORD_CHARS)
    for skipped, line in enumerate(itertools.islice(text.lines(path, encoding), _TITLE_LINES)):
        for delimiter in _DELIMITERS:
            if _is_header(next(csv.reader([line], delimiter=delimiter)), required):
                return text.cells(path, delimiter, encoding, skipped)
    return iter(())


def _of_workbook(path: Path, required: Sequence[str]) -> _Cells:
    from waystate.environments.datasets import workbooks  # openpyxl is slow to import.

    with workbooks.opened(path) as book:
        headers = {
            name: found
            for name in book.names
            if (found := _header_of(book.top(name, _TITLE_LINES), required))
        }
        if len(headers) > 1:
            first, second, *_ = headers
            raise BadInput(f"{path} has tasks on the sheets {first!r} and {second!r}; hide all but one")
        for name, (skipped, header) in headers.items():
            for cells, place in book.rows(name, skipped):
                if "".join(cells).strip():
                    yield cells + [""] * (len(header) - len(cells)), place


def _header_of(top: list[list[str]], required: Sequence[str]) -> tuple[int, list[str]] | None:
    return next(((n, cells) for n, cells in enumerate(top) if _is_header(cells, required)), None)


def _is_header(cells: list[str], required: Sequence[str]) -> bool:
    return {cell.strip().lower() for cell in cells}.issuperset(required)
