"""Which predicates of different episodes are alike: "You hold the drum." and "You hold the vase." have one form."""

import fnmatch
import functools
import re

from waystate.agent import State
from waystate.words import gist

GOAL = "the goal"
OTHERS = "(others)"

MAX_FORMS = 200
_ALIKE = 0.75
NEGATIONS = frozenset({"no", "not", "never"})
BLANK = "<…>"
_SLOT = re.compile(r"<[^<>]*>")
_WORD = re.compile(r"\w+")
_LITERAL = re.compile(r'"[^"]*"|\d+')


class Forms:
    """A predicate's form is the environment's template that it fits. Failing that, it is its own text with names
    and numbers blanked, or an earlier such text that has most of the same words. `label` gives it for showing.
    """

    def __init__(self) -> None:
        self._free: dict[str, frozenset[str]] = {}
        self._shared: dict[str, frozenset[str]] = {}
        """The words that every text of the form has."""

    def of(self, predicate: str, state: State) -> str:
        templates = state.task.aids.predicate_templates if state.task else ()
        words = gist(predicate)
        fitting = [template for template in templates if fnmatch.fnmatchcase(words, _pattern(template))]
        template = max(fitting, key=lambda template: len(_pattern(template)), default="")
        if predicate == state.goal:
            return f"{GOAL}: {template}" if template else GOAL
        return template or self.free(predicate, state)

    def label(self, form: str) -> str:
        """With the words blanked that only some of its texts have, since those belong to one episode."""
        if (shared := self._shared.get(form)) is None:
            return form
        return _WORD.sub(lambda word: word[0] if word[0].casefold() in shared else BLANK, form)

    def free(self, text: str, state: State) -> str:
        """The form of a text that has no template."""
        words = frozenset(gist(text := _blanked(text, state)).split())
        for form, theirs in self._free.items():
            if len(words & theirs) >= _ALIKE * len(words | theirs) and not (words ^ theirs) & NEGATIONS:
                self._shared[form] = self._shared.get(form, theirs) & words
                return form
        if len(self._free) == MAX_FORMS:
            return OTHERS
        self._free[text] = words
        return text


@functools.lru_cache(maxsize=1024)
def _pattern(template: str) -> str:
    return "*".join(gist(part) and f" {gist(part)} " for part in _SLOT.split(template)).strip()


def _blanked(predicate: str, state: State) -> str:
    """The names that an episode knows are the fields and values of its beliefs."""
    names = {*state.memory.table, *(value for _, value in state.memory.ever_believed)}
    lowered = predicate.lower()
    for name in sorted(
        (name for name in names if name and name.lower() in lowered), key=lambda n: (-len(n), n)
    ):
        predicate = re.sub(rf"\b{re.escape(name)}\b", BLANK, predicate, flags=re.IGNORECASE)
    return _LITERAL.sub(BLANK, predicate)
