"""With `focus`, keeping a search from going round in circles.

The action mask forgets what was tried whenever any belief changes, and in a search one changes at every step.
"""

import re
from collections.abc import Iterable, Sequence

from waystate.methods import beliefs
from waystate.methods.beliefs import Memory


def needless(memory: Memory, actions: Sequence[str], aim: str) -> frozenset[str]:
    """The admissible actions that lead back to a place where the agent has gone since it last learned about `aim`.

    A place is a value that a critical belief has had. The way back stays open to a place that `aim` or the beliefs
    about it name, and wherever there is no new way of the same kind.
    """
    critical = {name for name, belief in memory.table.items() if belief.field.criticality >= 1}
    wanted = _words(aim)

    def about_aim(situation: Iterable[tuple[str, str]]) -> set[tuple[str, str]]:
        return {(name, value) for name, value in situation if name not in critical and _words(name) & wanted}

    known = about_aim(beliefs.situation(memory.table))
    been = {p for name, value in memory.ever_believed if name in critical for p in value.split(", ")}
    been -= {value for _, value in known}
    endings = tuple(f" {place}" for place in been if not _words(place) & wanted)
    tried = {a for situation, taken in memory.tried.items() if about_aim(situation) == known for a in taken}
    back = {action for action in actions if action in tried and action.endswith(endings)}
    onward = {action.partition(" ")[0] for action in actions if action not in back}
    return frozenset(action for action in back if action.partition(" ")[0] in onward)


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", text.casefold()))
