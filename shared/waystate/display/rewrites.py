"""What a rewrite changed, word by word, since a prompt is often one long line."""

import difflib
import re
from typing import Literal, NamedTuple

from waystate.errors import one_line

# Scripts that have no spaces go by the character.
_WORD = re.compile(r"(?:[^\W\u2e80-\uffff]+|\S|^)\s*")
_EXACT_WORDS = 1000
"""Beyond that many, the commonest words anchor no match, which keeps the time from growing with the square."""


class Span(NamedTuple):
    kind: Literal["same", "removed", "added"]
    text: str


def changes(old: str, new: str) -> list[Span]:
    was, now = _WORD.findall(old), _WORD.findall(new)
    bare = [word.rstrip() for word in was], [word.rstrip() for word in now]
    spans: list[Span] = []
    for change, start, end, new_start, new_end in difflib.SequenceMatcher(
        None, *bare, autojunk=len(now) > _EXACT_WORDS
    ).get_opcodes():
        removed, added = "".join(was[start:end]), "".join(now[new_start:new_end])
        spans += (
            [Span("same", added)] if change == "equal" else [Span("removed", removed), Span("added", added)]
        )
    return [span for span in spans if span.text]


def briefly(old: str, new: str) -> list[Span]:
    """The longest that was removed, and the longest that was added."""
    found = changes(old, new)
    kinds: tuple[Literal["removed", "added"], ...] = ("removed", "added")
    longest = {kind: max((s.text for s in found if s.kind == kind), key=len, default="") for kind in kinds}
    return [Span(kind, one_line(text, 140)) for kind, text in longest.items() if text.strip()]
