"""The cells of an Excel workbook, as the text that was typed into them.

The tasks are on the one visible sheet that has the required columns. A formula gives its saved result, a date is
written as 2026-01-31, and a number keeps the digits that its format rounds away. An error or a percentage is refused.
"""

import contextlib
import datetime
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from waystate.environments.datasets import text
from waystate.errors import BadInput, one_line

MAX_UNPACKED_BYTES = 2**27

_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, LookupError, SyntaxError, TypeError, ValueError)
_LITERALS = re.compile(r'"[^"]*"|\\.')


class Workbook:
    def __init__(self, path: Path, values: openpyxl.Workbook, formulas: openpyxl.Workbook) -> None:
        self._path, self._values, self._formulas = path, values, formulas
        self.names = [sheet.title for sheet in values.worksheets if sheet.sheet_state == "visible"]
        for sheet in [*values.worksheets, *formulas.worksheets]:
            sheet.reset_dimensions()  # Some programs state them wrongly.

    def top(self, name: str, count: int) -> list[list[str]]:
        """The first rows of a sheet, only to tell which is the header."""
        rows = self._values[name].iter_rows(max_row=count, values_only=True)
        return [[str(value) for value in row] for row in rows]

    def rows(self, name: str, skipped: int) -> Iterator[tuple[list[str], str]]:
        both = (book[name].iter_rows(min_row=skipped + 1) for book in (self._values, self._formulas))
        for number, (values, formulas) in enumerate(zip(*both, strict=True), skipped + 1):
            place = f"{self._path}, row {number}"
            for cell, typed in zip(values, formulas, strict=True):
                if problem := _doubt(cell, typed):
                    raise BadInput(f"{place}: the cell {cell.coordinate} {problem}")
            yield list(map(_as_text, values)), place


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Workbook]:
    with text.binary(path) as data, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # Of styles that it would lose in saving.
        try:
            if sum(part.file_size for part in zipfile.ZipFile(data).infolist()) > MAX_UNPACKED_BYTES:
                raise BadInput(f"{path} unpacks to more than {MAX_UNPACKED_BYTES >> 20} MiB; save it as CSV")
            values, formulas = (
                openpyxl.load_workbook(data, read_only=True, data_only=computed, keep_links=False)
                for computed in (True, False)
            )
            yield Workbook(path, values, formulas)
        except BadInput:
            raise
        except _DAMAGE as error:
            problem = f"cannot be read as a workbook ({one_line(error, 120)})"
            raise BadInput(f"{path} {problem}; save it again as .xlsx, with no password") from None


def _doubt(cell: Any, typed: Any) -> str:
    if cell.data_type == "e":
        return f"holds the error {cell.value}; correct it"
    if cell.data_type != "n":
        return ""
    if cell.value is None:
        return (
            "has a formula with no result; open the file in Excel and save it"
            if typed.data_type == "f"
            else ""
        )
    if "%" in _LITERALS.sub("", cell.number_format):
        return f"may mean {cell.value * 100:g}% or {cell.value:g}; format it as text or as a number"
    return ""


def _as_text(cell: Any) -> str:
    match cell.value:
        case None:
            return ""
        case bool() as truth:
            return str(truth).upper()
        case int() as number if set(cell.number_format) == {"0"}:  # The format 000 shows 7 as 007.
            return f"{number:0{len(cell.number_format)}d}"
        case float() as number:
            return f"{number:.15g}"  # As many digits as Excel shows.
        case datetime.datetime() as time:
            return str(time).removesuffix(" 00:00:00")
    return unescape(str(cell.value)).replace("\r\n", "\n")
