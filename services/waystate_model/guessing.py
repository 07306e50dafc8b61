"""Guessing how a text goes on, from where it said the same before. Agents copy much of what they write."""

from collections.abc import Sequence

import numpy as np

_LONGEST_MATCH = 32
_EVEN_ODDS = 1.5
"""The length of a match that goes on as often as not, in a hosted model's recorded conversations with tools."""


def guess(text: Sequence[int], most: int, cost: float) -> list[int]:
    """What followed the longest earlier match of the end of `text`, as far as checking it should pay.

    `cost` is what one more token in a pass costs, as a share of the pass.
    """
    tokens = np.array(text)
    ends, matched = np.arange(1, len(tokens)), 0
    while matched < min(_LONGEST_MATCH, len(tokens)):
        longer = ends[(ends > matched) & (tokens[ends - matched - 1] == tokens[-matched - 1])]
        if not len(longer):
            break
        ends, matched = longer, matched + 1
    guessed: list[int] = []
    chance = expected = 1.0
    while matched and len(guessed) < most and len(ends := ends[ends < len(tokens)]):
        agreeing = ends[tokens[ends] == tokens[ends[-1]]]
        chance *= matched / (matched + _EVEN_ODDS) * len(agreeing) / len(ends)
        if chance / cost < expected / (1 + cost * len(guessed)):
            break
        expected += chance
        guessed.append(int(tokens[ends[-1]]))
        ends, matched = agreeing + 1, matched + 1
    return guessed
