"""A data file as text, and as rows of cells."""

import contextlib
import csv
import io
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from waystate.environments.datasets.problems import broken
from waystate.errors import BadInput

MAX_RECORD_CHARS = 2**22

_READ = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_DOUBTED = "cp1250 cp1251 cp1253 cp1255 cp1256 cp1257 cp874 cp932 cp949 gb18030 big5hkscs".split()
"""What Excel saves in other countries. A few words cannot tell these apart, so none is trusted."""


def sheet_encoding(path: Path) -> str:
    """Of a file that a spreadsheet has saved."""
    import chardet  # Not at the top, where it would slow the reading of every other file.

    with binary(path) as data:
        start = data.read(MAX_RECORD_CHARS + 1)
    known = ("ascii", *_READ, *_DOUBTED)
    found = chardet.detect(start, max_bytes=MAX_RECORD_CHARS, include_encodings=known, compat_names=False)
    encoding = found["encoding"] or "ascii"
    if encoding in _DOUBTED and start.decode(encoding, "replace") != start.decode("cp1252", "replace"):
        raise BadInput(f"{path} is not UTF-8 text, and may be {encoding}; save it as CSV UTF-8")
    return "utf-8" if encoding == "ascii" else encoding if encoding in _READ else "cp1252"


@contextlib.contextmanager
def binary(path: Path) -> Iterator[io.BufferedReader]:
    try:
        with path.open("rb") as data:
            yield data
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None


@contextlib.contextmanager
def opened(path: Path, encoding: str = "") -> Iterator[TextIO]:
    """By default, in whichever encoding of Unicode it has."""
    try:
        with (
            binary(path) as data,
            io.TextIOWrapper(data, encoding or json.detect_encoding(data.peek(4))) as file,
        ):
            yield file
    except UnicodeError:
        raise BadInput(f"{path} is not UTF-8 text; save it as UTF-8") from None


def lines(path: Path, encoding: str = "") -> Iterator[str]:
    with opened(path, encoding) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_RECORD_CHARS + 1), ""), 1):
            if len(line) > MAX_RECORD_CHARS:
                raise too_long(f"{path}, line {number}")
            yield line


def cells(
    path: Path, delimiter: str, encoding: str = "", skipped: int = 0
) -> Iterator[tuple[list[str], str]]:
    """Of each row that is not blank, after `skipped` lines, with its place."""
    reader = csv.reader(
        itertools.islice(lines(path, encoding), skipped, None), delimiter=delimiter, strict=True
    )
    csv.field_size_limit(MAX_RECORD_CHARS)
    while True:
        place = f"{path}, line {skipped + reader.line_num + 1}"
        try:
            row = next(reader, None)
        except csv.Error as error:
            raise broken(place, str(error)) from None
        if row is None:
            return
        if "".join(row).strip():
            yield row, place


def too_long(place: str) -> BadInput:
    return broken(place, f"a record may have at most {MAX_RECORD_CHARS:,} characters")
