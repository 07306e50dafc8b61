"""Which predicates of different episodes are alike: "You hold the drum." and "You hold the vase." have one form."""

import fnmatch
import functools
import re

from waystate.core import State
from waystate.core.answers import gist

GOAL = "the goal"
OTHERS = "(others)"

_MAX_FORMS = 200
_ALIKE = 0.75
_NEGATIONS = frozenset({"no", "not", "never"})
_BLANK = "<…>"
_SLOT = re.compile(r"<[^<>]*>")
_LITERAL = re.compile(r'"[^"]*"|\d+')


class Forms:
    """A predicate's form is the environment's template that it fits. Failing that, it is its own text with names
    and numbers blanked, or an earlier such text that has most of the same words.
    """

    def __init__(self) -> None:
        self._free: dict[str, frozenset[str]] = {}

    def of(self, predicate: str, state: State) -> str:
        templates = state.task.aids.predicate_templates if state.task else ()
        words = gist(predicate)
        fitting = [template for template in templates if fnmatch.fnmatchcase(words, _pattern(template))]
        template = max(fitting, key=lambda template: len(_pattern(template)), default="")
        if predicate == state.goal:
            return f"{GOAL}: {template}" if template else GOAL
        return template or self._nearest(_blanked(predicate, state))

    def _nearest(self, text: str) -> str:
        words = frozenset(gist(text).split())
        for form, theirs in self._free.items():
            if len(words & theirs) >= _ALIKE * len(words | theirs) and not (words ^ theirs) & _NEGATIONS:
                return form
        if len(self._free) == _MAX_FORMS:
            return OTHERS
        self._free[text] = words
        return text


@functools.lru_cache(maxsize=1024)
def _pattern(template: str) -> str:
    return "*".join(gist(part) and f" {gist(part)} " for part in _SLOT.split(template)).strip()


def _blanked(predicate: str, state: State) -> str:
    """The names that an episode knows are the fields and values of its beliefs."""
    names = {*state.beliefs, *(value for _, value in state.ever_believed)}
    lowered = predicate.lower()
    for name in sorted(
        (name for name in names if name and name.lower() in lowered), key=lambda n: (-len(n), n)
    ):
        predicate = re.sub(rf"\b{re.escape(name)}\b", _BLANK, predicate, flags=re.IGNORECASE)
    return _LITERAL.sub(_BLANK, predicate)
