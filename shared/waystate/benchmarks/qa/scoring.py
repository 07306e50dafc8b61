"""How HotpotQA and MuSiQue compare an answer, and its support, with the gold."""

import re
import string
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import NamedTuple

_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(?:a|an|the)\b")


class Match(NamedTuple):
    exact: float = 0
    precision: float = 0
    recall: float = 0

    @property
    def f1(self) -> float:
        both = self.precision + self.recall
        return 2 * self.precision * self.recall / both if both else 0

    def joined(self, other: "Match") -> "Match":
        return Match(*(mine * theirs for mine, theirs in zip(self, other, strict=True)))


def words(answer: str) -> list[str]:
    return _ARTICLE.sub(" ", answer.lower().translate(_PUNCTUATION)).split()


def overlap(given: Iterable[Hashable], gold: Iterable[Hashable]) -> Match:
    """Of two bags."""
    ours, theirs = Counter(given), Counter(gold)
    common = (ours & theirs).total()
    return Match(ours == theirs, common / (ours.total() or 1), common / (theirs.total() or 1))


def answer_match(given: str, gold: str) -> Match:
    """An exact match needs the words in their order; precision and recall do not."""
    return overlap(words(given), words(gold))._replace(exact=words(given) == words(gold))
