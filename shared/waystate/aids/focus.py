"""With `focus` or `compact`, choosing the beliefs that a prompt shows, by the words that they share with its aim."""

import re
from collections import Counter
from collections.abc import Sequence

from waystate.v1.world_pb2 import Belief

_BELIEFS = 6


def bearing_on(aim: str, known: Sequence[Belief]) -> list[Belief]:
    """The notes, a few beliefs that bear on `aim`, and last those that every step rests on.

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
    kept = {name for near, shared, _, name in ranked[-_BELIEFS:] if near or shared}
    return [belief for belief in known if not belief.field.kind or belief.field.id in kept] + critical


def relevance(texts: Sequence[str], about: str) -> list[float]:
    """For each text, the words that it shares with `about`. A word counts for more the fewer texts have it."""
    wanted = _words(about)
    shared = [sorted(_words(text) & wanted) for text in texts]
    uses = Counter(word for words in shared for word in words)
    return [sum(1 / uses[word] for word in words) for words in shared]


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", text.casefold()))
