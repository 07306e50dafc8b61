"""AssistantBench's partial credit, for numbers, words, lists and JSON objects."""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from scipy.optimize import linear_sum_assignment

from waystate.benchmarks.qa.scoring import overlap, words

T = TypeVar("T")

_UNITS = re.compile(r"[$%]|sqft| square kilometers")
_IN_PLACE_OF_ZERO = 1e-4


def accuracy(prediction: str, gold: str) -> float:
    """A prediction may be JSON. The gold has a line for each item of a list, and its form decides the rule."""
    if not answered(prediction):
        return 0
    given, lines = _decoded(prediction), [line for line in gold.splitlines() if line.strip()]
    items = given if isinstance(given, list) else [given]
    if len(lines) == 1 and isinstance(number := _number(lines[0]), float):
        return _value_credit(items[0], number) if len(items) == 1 else 0
    objects = [_decoded(line) for line in lines]
    if all(isinstance(item, dict) for item in objects):
        items = [_decoded(line) for line in given.splitlines()] if isinstance(given, str) else items
        return _paired(items, objects, _object_credit) if all(isinstance(i, dict) for i in items) else 0
    return _text_credit(given if isinstance(given, list) else str(_number(given)), lines)


def answered(prediction: str) -> bool:
    given = _decoded(prediction)
    return not all(map(_is_blank, given if isinstance(given, list) else [given]))


def number_credit(given: float, gold: float) -> float:
    """max(0, 1 - |ln(given / gold)|)"""
    ratio = (given or _IN_PLACE_OF_ZERO) / (gold or _IN_PLACE_OF_ZERO)
    return max(0, 1 - abs(math.log(ratio))) if 0 < ratio < math.inf else 0


def _text_credit(given: Any, gold: Any) -> float:
    ours, theirs = (side if isinstance(side, list) else [str(side)] for side in (given, gold))
    return _paired(ours, theirs, _words_credit) if all(isinstance(i, str) for i in ours + theirs) else 0


def _words_credit(given: str, gold: str) -> float:
    """F1 of the sets of words; 0 if the gold has numbers and none of them is given."""
    ours, theirs = _bag(given), _bag(gold)
    numbers = {word for word in theirs if isinstance(word, float)}
    if numbers and not numbers & ours:
        return 0
    match = overlap(ours, theirs)
    return max(match.f1, match.exact)


def _object_credit(given: Mapping[str, Any], gold: Mapping[str, Any]) -> float:
    """F1 over the keys, each counting by the credit for its value."""
    shared = [key for key in gold if key in given]
    recall = sum(_value_credit(given[key], gold[key]) for key in shared) / (len(gold) or 1)
    precision = sum(_value_credit(gold[key], given[key]) for key in shared) / (len(given) or 1)
    return 2 * precision * recall / (precision + recall) if precision + recall else 0


def _value_credit(given: Any, gold: Any) -> float:
    given, gold = _number(given), _number(gold)
    if type(given) is not type(gold):
        return 0
    return number_credit(given, gold) if isinstance(gold, float) else _text_credit(given, gold)


def _paired(given: Sequence[T], gold: Sequence[T], credit: Callable[[T, T], float]) -> float:
    """The best pairing of items, one to one, over the length of the longer list."""
    if not given or not gold:
        return 0
    table = [[credit(ours, theirs) for ours in given] for theirs in gold]
    pairs = zip(*linear_sum_assignment(table, maximize=True), strict=True)
    return math.fsum(table[row][column] for row, column in pairs) / max(len(given), len(gold))


def _bag(text: str) -> set[str | float]:
    """A number is compared by its value, so it keeps its point."""
    tokens = [token for raw in re.split("[ -]", text) for token in ([raw] if _is_float(raw) else words(raw))]
    return {float(token) if _is_float(token) else token for token in tokens}


def _number(value: Any) -> Any:
    """A float if it reads as one, else as it was. The published scorer takes a comma for a decimal point."""
    text = _UNITS.sub(" ", str(value)).replace(",", ".")
    return float(text) if _is_float(text) else value


def _is_float(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


def _is_blank(item: Any) -> bool:
    return item in (None, "", [], {}) or (isinstance(item, float) and math.isnan(item))


def _decoded(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
