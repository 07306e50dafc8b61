"""A place in a JSON file, from which the standard library parses one value at a time.

ijson is not used, because it cannot say on which line a record is, and rejects the NaN that Python writes.
"""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from waystate.environments.datasets import text
from waystate.environments.datasets.problems import broken
from waystate.errors import BadInput

_SPACE = re.compile(r"\s*")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_DECODER = json.JSONDecoder()


class Cursor:
    def __init__(self, path: Path, file: TextIO) -> None:
        self._path, self._file = path, file
        self._text, self._at, self._ended = "", 0, False
        self._line = 1
        self._numbers = itertools.count(1)

    def peek(self) -> str:
        """The next character that is not space, or "" at the end. A whole record is in memory after it."""
        while True:
            space = _SPACE.match(self._text, self._at)
            assert space
            self._move(space.end())
            if self._ended or len(self._text) - self._at > text.MAX_RECORD_CHARS:
                return self._text[self._at : self._at + 1]
            more = self._file.read(text.MAX_RECORD_CHARS)
            self._text, self._at, self._ended = self._text[self._at :] + more, 0, not more

    def expect(self, marks: str) -> str:
        found = self.peek()
        if not found or found not in marks:
            wanted = " or ".join(map(repr, marks))
            raise self.broken(f"expected {wanted}, not {repr(found) if found else 'the end of the file'}")
        self._move(self._at + 1)
        return found

    def items(self, opening: str, closing: str) -> Iterator[None]:
        """Stops before each item of an array or an object, for the caller to read it."""
        self.expect(opening)
        if self.peek() == closing:
            self.expect(closing)
            return
        yield
        while self.expect("," + closing) == ",":
            yield

    def record(self) -> tuple[Any, str]:
        """With its place. The official arrays are one line long, so that has the record's number too."""
        self.peek()
        place = f"{self._path}, line {self._line}, record {next(self._numbers)}"
        return self.value(place), place

    def value(self, place: str = "") -> Any:
        self.peek()
        place, start = place or f"{self._path}, line {self._line}", self._at
        try:
            value, end = _DECODER.raw_decode(self._text, start)
        except json.JSONDecodeError as error:
            if error.pos - start > text.MAX_RECORD_CHARS or ("Unterminated" in error.msg and not self._ended):
                raise text.too_long(place) from None
            line = self._line + self._text.count("\n", start, error.pos)
            problem = error.msg.removesuffix(" at").removesuffix(" starting").lower()
            raise broken(place, f"not valid JSON ({problem} on line {line})") from None
        except (RecursionError, ValueError):
            raise broken(place, "it is nested too deep, or holds a number that is too long") from None
        if end - start > text.MAX_RECORD_CHARS:
            raise text.too_long(place)
        self._move(end)
        # Scraped text has halves of emoji, which nothing can store.
        if _SURROGATE.search(self._text, start, end):
            return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
        return value

    def broken(self, problem: str) -> BadInput:
        return broken(f"{self._path}, line {self._line}", problem)

    def _move(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to
