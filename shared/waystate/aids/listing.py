"""Listing only some of the admissible actions in a prompt."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence

from waystate.v1.world_pb2 import Belief
from waystate.words import gist

_LISTED = 40
_OF_EACH_VERB = 2
_WORDS_OF_A_FORM = 2  # Such as "take" and "from".


def shortlist(actions: Sequence[str], aim: str) -> list[str]:
    """In their order: a few with each verb, so that every form shows, and then those most made of `aim`'s words."""
    if len(actions) <= _LISTED:
        return list(actions)
    wanted, seen = set(gist(aim).split()), Counter[str]()

    def relevance(action: str) -> float:
        words = set(gist(action).split())
        return len(words & wanted) - len(words - wanted) / 2

    def is_another(action: str) -> bool:
        seen[verb := gist(action).partition(" ")[0]] += 1
        return seen[verb] > _OF_EACH_VERB

    kept = set(sorted(sorted(actions, key=relevance, reverse=True), key=is_another)[:_LISTED])
    return [action for action in actions if action in kept]


def focused(actions: Sequence[str], beliefs: Sequence[Belief]) -> list[str]:
    """The actions on nothing but what `beliefs` name, and then the forms of those that lead elsewhere.

    An action that joins a known thing with an unknown one, such as taking a stray object from the place where the
    agent stands, is left out: a small model that sees it listed takes it.
    """
    facts = [belief for belief in beliefs if not belief.field.note]
    names = {gist(name) for fact in facts for name in (fact.field.id, *fact.value.split(", "))}
    longest_first = sorted(names, key=len, reverse=True)
    listed, elsewhere = [], defaultdict[str, list[str]](list)
    for action in actions:
        verb, _, things = gist(action).partition(" ")
        rest = f" {things} "
        for name in longest_first:
            rest = rest.replace(f" {name} ", " ")
        if rest.strip() == things:
            elsewhere[verb].append(action)
        elif len([verb, *rest.split()]) <= _WORDS_OF_A_FORM:
            listed.append(action)
    starts = (_start_of(alike) for alike in elsewhere.values() if len(alike) > 1)
    return [*listed, *(f"{start} ..." for start in starts if start)]


def _start_of(actions: Sequence[str]) -> str:
    columns = zip(*map(str.split, actions), strict=False)
    return " ".join(words[0] for words in itertools.takewhile(lambda words: len(set(words)) == 1, columns))
