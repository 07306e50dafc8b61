"""The text that passes between these environments and an agent: actions in, beliefs out."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from waystate.errors import one_line
from waystate.v1.world_pb2 import Fact
from waystate.words import gist

_ACTION = re.compile(r"\s*(\w+) ?\[(.*)\]", re.DOTALL)
_NEXT_ACTION = re.compile(r"(?<=\])[^\n\[\]]*\n[^\[\]]*\w ?\[")
_SENTENCE_END = re.compile(r"(?<=[a-z0-9)]{2}[.!?])\s+(?=[A-Z])")
_NOTED_SENTENCES = 3
_NOTED_CHARS = 300


def parse(action: str) -> tuple[str, str]:
    """The verb and the argument of `verb[argument]`. Both are empty for anything else.

    An argument may have several lines. If a later line has another action, only the first counts.
    """
    found = _ACTION.match(_NEXT_ACTION.split(action, maxsplit=1)[0])
    return (found[1].lower(), found[2].strip()) if found else ("", "")


def latest(entries: Iterable[str], count: int) -> list[str]:
    """Each once. Were a repeated action to change a belief, it would never count as a failed attempt."""
    return list(dict.fromkeys(entries))[-count:]


def facts(view: Mapping[str, str]) -> list[Fact]:
    """An empty value takes its field out of the prompts."""
    return [Fact(field=field, value=value) for field, value in view.items()]


def sentences(text: str) -> list[str]:
    return [
        sentence for line in text.splitlines() for sentence in _SENTENCE_END.split(line) if sentence.strip()
    ]


def extract(page: Sequence[str], about: str) -> dict[int, str]:
    """The few sentences that share most with `about`, by position. A word counts for more the rarer it is."""
    shared = [set(gist(sentence).split()) & set(gist(about).split()) for sentence in page]
    uses = Counter(word for words in shared for word in words)
    ranked = sorted(range(len(page)), key=lambda at: -sum(1 / uses[word] for word in sorted(shared[at])))
    return {at: one_line(page[at], _NOTED_CHARS) for at in sorted(ranked[:_NOTED_SENTENCES])}
