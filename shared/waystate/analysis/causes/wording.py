"""Which messages say the same: "expected 3 rows, got 5" and "expected 12 rows, got 0" do, and "too few rows" does not.

Two messages are alike if they differ only in their particulars. Those are numbers, ids, quoted or bracketed values,
proper names, and words that the episode itself supplied, as when a scorer repeats the answer. Long prose is never
worded twice in one way, so there it is enough that most of the words agree.
"""

import difflib
import itertools
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from waystate.analysis.forms import BLANK, MAX_FORMS, NEGATIONS, OTHERS
from waystate.errors import one_line

_READ_CHARS, _PIECES, _SHORT_CHARS = 20_000, 80, 300
_PROSE_WORDS, _ALIKE = 12, 0.75
_VALUE = "*"

_QUOTED = r"""(?<!\w)'[^']*'(?!\w)|"(?:[^"\\]|\\.)*"|`[^`]*`|“[^“”]*”|«[^«»]*»|「[^「」]*」"""
_PLAIN = r"(?P<run>(?a:[-+#$/~]?\w+(?:[-./:@\\]+\w+|,\d{3}\b)*%?)(?![^\W\d\u2e80-\uffff]))|[^\W\d]+|\S"
_PIECE = re.compile(rf"(\s*)(?:(?P<quoted>{_QUOTED})|{_PLAIN})")
_BARE_PIECE = re.compile(rf"(\s*)(?:{_PLAIN})")
_ID = re.compile(r"[\d@/\\]")
_WORD = re.compile(r"\w+")
_FAULT = re.compile(r"\b(?:FAILED|FAIL:|\w*(?:Error|Exception)(?::|$))", re.MULTILINE)
_FAULT_NAME = re.compile(r"Error$|Exception$")


class _Piece(NamedTuple):
    space: str
    text: str
    kind: Literal["value", "mark", "name", "word"]

    @property
    def key(self) -> str:
        """Without a plural's ending, since "1 row" is like "2 rows"."""
        return _VALUE if self.kind == "value" else self.text.casefold().removesuffix("s") or "s"


class Wording:
    """Messages that are alike."""

    def __init__(self, pieces: Sequence[_Piece]) -> None:
        self._become(pieces)

    def _become(self, pieces: Sequence[_Piece]) -> None:
        self._pieces, self._keys = pieces, [piece.key for piece in pieces]
        self._words = {piece.key for piece in pieces if piece.kind in ("name", "word")}
        self._sense = {piece.key for piece in pieces if piece.kind == "word"}
        # A long preamble that is always the same must not outvote the reason that follows its colon.
        self._point = self._words.intersection(itertools.takewhile(":".__ne__, reversed(self._keys)))

    def absorbs(self, other: "Wording") -> bool:
        """If they are alike, only what they have in common is kept."""
        shared = self._words & other._words
        agreed, most = len(self._point & other._point), max(len(self._point), len(other._point))
        is_prose = agreed >= max(_PROSE_WORDS, _ALIKE * most) and not (self._words ^ other._words) & NEGATIONS
        has_same_sense = self._sense <= shared and other._sense <= shared
        if not (is_prose or (has_same_sense and (shared or self._keys == other._keys))):
            return False
        old, found = self._pieces, list[_Piece]()
        for change, start, end, new_start, new_end in difflib.SequenceMatcher(
            None, self._keys, other._keys
        ).get_opcodes():
            was, now = old[start:end], other._pieces[new_start:new_end]
            if change == "equal":
                found += map(_common, was, now)
                continue
            kinds = {piece.kind for piece in (*was, *now)}
            beside = {piece.kind for piece in (*old[max(0, start - 1) : start], *old[end : end + 1])}
            # In "wrong order" and "wrong count" the names are all the sense. Nor is a name that is added a particular.
            has_room = len(shared) > 1 and (change == "replace" or beside & {"value", "name"})
            if not is_prose and ("word" in kinds or ("name" in kinds and not has_room)):
                return False
            found += was if kinds == {"mark"} else [_Piece((was or now)[0].space, BLANK, "value")]
        self._become(found[:_PIECES])
        return True

    def __str__(self) -> str:
        """With a blank wherever they differ."""
        text = "".join(piece.space + piece.text for piece in self._pieces) + "…" * (
            len(self._pieces) == _PIECES
        )
        return one_line(re.sub(rf"{BLANK}(?:[ ,]*{BLANK})+", BLANK, text), _SHORT_CHARS)


class Wordings:
    def __init__(self) -> None:
        self._known: list[Wording] = []
        self._others = Wording([_Piece("", OTHERS, "word")])

    def of(self, message: str, own: Container[str] = ()) -> Wording:
        """`own` are the words that the episode supplied, from `words_in`."""
        new = Wording(_pieces(essence(message), own))
        for known in self._known:
            if known.absorbs(new):
                return known
        if len(self._known) == MAX_FORMS:
            return self._others
        self._known.append(new)
        return new


def words_in(texts: Iterable[str]) -> set[str]:
    return {word for text in texts for word in _WORD.findall(text[:_READ_CHARS])}


def essence(message: str) -> str:
    """Of a traceback or the log of some tests, the last line that names a fault. Of anything else, all of it."""
    is_log = "Traceback (most recent call last)" in message or message.count("\n") > 3
    if is_log and (lines := [line for line in message.splitlines() if _FAULT.search(line)]):
        return lines[-1].strip()[:_READ_CHARS]
    return message.strip()[:_READ_CHARS]


def _pieces(text: str, own: Container[str]) -> list[_Piece]:
    found = list(itertools.islice(_bracketed(_split(text, _PIECE, own)), _PIECES))
    # A message that is all one value, as JSON is, has its sense inside.
    return found if found[1:] else list(itertools.islice(_split(text, _BARE_PIECE, own), _PIECES))


def _split(text: str, pattern: re.Pattern[str], own: Container[str]) -> Iterator[_Piece]:
    last = "."
    for match in pattern.finditer(" ".join(text.split())):
        space, piece = match[1], match[0].lstrip()
        if match.lastgroup == "quoted" or (match["run"] and _ID.search(piece)) or piece.isdigit():
            yield _Piece(space, piece, "value")
        elif not (words := _WORD.findall(piece)):
            yield _Piece(space, piece, "mark")
        else:
            is_name = all(word in own for word in words) or (piece.istitle() and last not in ".:!?")
            is_sense = piece.casefold() in NEGATIONS or _FAULT_NAME.search(piece)
            yield _Piece(space, piece, "name" if is_name and not is_sense else "word")
        last = piece


def _bracketed(pieces: Iterable[_Piece]) -> Iterator[_Piece]:
    """A list or a mapping is one value, however deep, and even if it was cut off."""
    inside, depth = list[_Piece](), 0
    for piece in pieces:
        depth += piece.text in ("[", "{")
        if not depth:
            yield piece
            continue
        inside.append(piece)
        if not (depth := depth - (piece.text in ("]", "}"))):
            yield _joined(inside)
            inside = []
    if inside:
        yield _joined(inside)


def _joined(pieces: Sequence[_Piece]) -> _Piece:
    return _Piece(pieces[0].space, "".join(each.space + each.text for each in pieces).lstrip(), "value")


def _common(was: _Piece, now: _Piece) -> _Piece:
    if was.kind == "value":
        return was if was.text == now.text else was._replace(text=BLANK)
    return was._replace(kind="word") if now.kind == "word" else was
