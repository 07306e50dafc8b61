"""The belief table as the memory of an agent with tools.

Each request, answer and tool call becomes a note, numbered by its turn. A short result is kept whole, and a model
takes notes on a long one. When the table is full, the notes that have least to do with the request make room.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from waystate.core.beliefs import Table
from waystate.core.notes import GAP, USER, Heard, clipped, turn_of
from waystate.spec.sections import MemorySpec
from waystate.v1.operators_pb2 import Turn
from waystate.v1.trajectory_pb2 import BeliefsRead
from waystate.v1.world_pb2 import Belief, Fact, Field

NOTHING_NOTED = "(nothing that the request needs)"

_PIECE = re.compile(r"(?s).{1,200}(?:\n|[.,;] |\Z)|.{1,200}")
_RECENT_NOTES = 4
_COMPACT_BELIEFS = 6


def needs_reading(item: Heard, settings: MemorySpec) -> bool:
    return item.is_result and len(item.text) > settings.note_chars


def noted(table: Table, notes: Iterable[tuple[str, str]], goal: str, settings: MemorySpec) -> BeliefsRead:
    """The event that adds these notes, as names and texts, and makes room for them."""
    fresh = {
        name: excerpt(text, goal, settings.result_chars if name.endswith(USER) else settings.note_chars)
        for name, text in notes
    }
    kept = {name: belief.value for name, belief in table.items() if turn_of(belief) is not None} | fresh
    return BeliefsRead(
        fields=[Field(id=name, note=True) for name in fresh],
        facts=[Fact(field=name, value=value) for name, value in fresh.items()],
        forgotten=_spare(kept, goal, settings.table_chars),
    )


def _spare(notes: dict[str, str], goal: str, limit: int) -> list[str]:
    """The last request and the last few notes stay. Past the limit a quarter goes, so that prompts seldom change."""
    size = sum(len(name) + len(value) for name, value in notes.items())
    if size <= limit:
        return []
    names = list(notes)
    staying = {*names[-_RECENT_NOTES:], *[name for name in names if name.endswith(USER)][-1:]}
    worth = dict(zip(names, relevance([f"{name} {notes[name]}" for name in names], goal), strict=True))
    gone = []
    for name in sorted(names, key=lambda name: (notes[name] != NOTHING_NOTED, worth[name])):
        if name not in staying and size > limit * 3 // 4:
            size -= len(name) + len(notes[name])
            gone.append(name)
    return gone


def recent(history: Sequence[Turn], settings: MemorySpec) -> int:
    """Where the turns that a prompt has room for begin. Half of them go at once, so that a prompt's start stays."""
    sizes = [
        len(turn.action)
        + len(turn.thought)
        + sum(min(len(text), settings.result_chars) for text in turn.results or [turn.observation])
        for turn in history
    ]
    first = held = 0
    for last, size in enumerate(sizes):
        if (held := held + size) > settings.history_chars:
            while first < last and held > settings.history_chars // 2:
                held, first = held - sizes[first], first + 1
    return first


def compacted(known: Sequence[Belief], aim: str) -> list[Belief]:
    """For a compact prompt: the notes, a few beliefs that bear on `aim`, and last those that every step rests on.

    A belief bears on `aim` if its name shares a word with it, or is the value of a critical belief, as "drawer 2"
    is while the agent stands there. What changes at each step comes last, so that prompts begin alike.
    """
    critical = [belief for belief in known if belief.field.kind and belief.field.criticality >= 1]
    others = [belief for belief in known if belief.field.kind and belief.field.criticality < 1]
    at_hand = {value for belief in critical for value in belief.value.split(", ")}
    worth = relevance([belief.field.id for belief in others], re.sub(r"\b\d+\b", "", aim))
    ranked = sorted(
        (b.field.id in at_hand, shared, b.verified_at, b.field.id)
        for b, shared in zip(others, worth, strict=True)
    )
    kept = {name for near, shared, _, name in ranked[-_COMPACT_BELIEFS:] if near or shared}
    return [belief for belief in known if not belief.field.kind or belief.field.id in kept] + critical


def excerpt(text: str, about: str, limit: int) -> str:
    """At most `limit` characters: the parts of `text` that have most to do with `about`, with each gap marked."""
    if len(text) <= limit:
        return text
    pieces: list[str] = _PIECE.findall(text)
    worth, kept, room = relevance(pieces, about), set[int](), limit - len(GAP)
    for at in sorted(range(len(pieces)), key=lambda at: -worth[at]):
        if (room := room - len(pieces[at]) - len(GAP)) < 0:
            break
        kept.add(at)
    parts = (piece if at in kept else GAP * (at == 0 or at - 1 in kept) for at, piece in enumerate(pieces))
    return "".join(parts) if kept else clipped(text, limit)


def relevance(texts: Sequence[str], about: str) -> list[float]:
    """For each text, the words that it shares with `about`. A word counts for more the fewer texts have it."""
    wanted = _words(about)
    shared = [sorted(_words(text) & wanted) for text in texts]
    uses = Counter(word for words in shared for word in words)
    return [sum(1 / uses[word] for word in words) for words in shared]


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.casefold()))
