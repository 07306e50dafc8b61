"""Ready ways to compare an answer with a task's own."""

import math
import re
import unicodedata
from typing import Literal

from waystate.environments.tools.tasks import Row
from waystate.errors import BadInput, one_line

Scorer = Literal["exact", "contains", "number", "model"]

_NUMBER = re.compile(
    r"(?:(?<![\w.])-[$€£]?)?(?<![\w.])(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?=\.\d))(?:\.\d+)?(?:e[-+]?\d+)?"
)
_AS_WRITTEN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)


def check(scorer: Scorer, row: Row) -> None:
    if not row.answers:
        raise BadInput(
            f"{row.place}: the {scorer} scorer needs an `answer`; add one, or write a score method"
        )
    for wanted in row.answers if scorer == "number" else ():
        if not _AS_WRITTEN.fullmatch(wanted.strip()):
            problem = f"the answer {one_line(wanted, 60)!r} is not a number such as 1234.5"
            raise BadInput(f"{row.place}: {problem}; write it with a decimal point, and no unit or separator")


def exact(answer: str, wanted: str) -> bool:
    return _plain(answer) == _plain(wanted)


def contains(answer: str, wanted: str) -> bool:
    """As whole words and numbers: 5 is not in 15, nor in 5.5."""
    return bool(re.search(rf"(?<!\w)(?<!\d[.,]){re.escape(_plain(wanted))}(?!\w|[.,]\d)", _plain(answer)))


def number(answer: str, wanted: str, tolerance: float) -> bool:
    """The last number in the answer counts."""
    found = _NUMBER.findall(_plain(answer).replace("\N{MINUS SIGN}", "-"))
    return bool(found) and math.isclose(
        float(re.sub("[,$€£]", "", found[-1])), float(wanted), rel_tol=tolerance
    )


def _plain(text: str) -> str:
    """Without case, spacing, and the quotes, emphasis and full stop around it."""
    words = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    return words.lstrip("\"'`*“ ").rstrip("\"'`*”. ") or words
