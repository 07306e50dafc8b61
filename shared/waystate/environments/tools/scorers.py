"""Ready ways to compare an answer with a task's own."""

from typing import Literal

import regex

from waystate.environments.tools import numerals, spelling
from waystate.environments.tools.tasks import Row
from waystate.errors import BadInput, one_line

Scorer = Literal["exact", "contains", "number", "model"]

_ROUNDING = 1e-6
"""A tolerance up to this, which is the default, is meant for rounding alone."""
_HALF_A_CENT = 0.005

_LETTER = spelling.LETTER
_STARTS_ALONE = {
    r"\d": rf"(?:(?<!{_LETTER})|(?<={numerals.CURRENCY}))"
    rf"(?<!{numerals.MINUS}|\d[,:^]|(?:^|[\d\s])\.|(?<!\d/\d?)\d/)",  # The year of 1/5/2024 is no divisor.
    spelling.HAN_DIGIT: rf"(?<!{spelling.HAN_DIGIT})",
    spelling.UNSPACED: "",
    "": rf"(?<!{_LETTER}_?)",
}
_ENDS_ALONE = {
    r"\d": rf"(?!{_LETTER}|[.,:^]\d|/\d++(?!/\d))",
    spelling.HAN_DIGIT: rf"(?!{spelling.HAN_DIGIT})",
    spelling.UNSPACED: r"(?!\p{M})",
    "[+#]": r"(?![+#\p{Latin}])",
    "": rf"(?!_?{_LETTER}|\+\+|[+#](?!\w)|'t\b)",
}
"""What may not stand before and after a wanted text, by its first and its last character."""


def check(scorer: Scorer, row: Row) -> None:
    if not row.answers:
        raise BadInput(
            f"{row.place}: the {scorer} scorer needs an `answer`; add one, or write a score method"
        )
    if row.has_doubtful_answer:
        raise BadInput(
            f"{row.place}: the answer {one_line(row.answer_cell, 60)} may be one answer or a list of them; "
            'write ["[1, 2]"] for the text [1, 2], or ["1", "2"] if either is right'
        )
    for wanted in row.answers if scorer == "number" else ():
        if numerals.stated(wanted) is None:
            problem = f"the answer {one_line(wanted, 60)!r} is not a number such as 1234.5 or 1/3"
            raise BadInput(f"{row.place}: {problem}; write it with a decimal point, and no unit or separator")


def exact(answer: str, wanted: str) -> bool:
    return spelling.bare(answer) == spelling.bare(wanted)


def contains(answer: str, wanted: str) -> bool:
    """As whole words and numbers: 5 is not in 15, 5.5 or -5, and C is not in C++."""
    if not (text := spelling.bare(wanted)):
        return False
    before = next(edge for kind, edge in _STARTS_ALONE.items() if regex.match(kind, text[0]))
    after = next(edge for kind, edge in _ENDS_ALONE.items() if regex.match(kind, text[-1]))
    return bool(regex.search(before + regex.escape(text) + after, spelling.plain(answer)))


def number(answer: str, wanted: str, tolerance: float) -> bool:
    r"""The last number in the answer counts, or in its last \boxed{}."""
    given, right = numerals.last(answer), numerals.stated(wanted)
    if given is None or right is None:
        return False
    gap = numerals.EXACT.subtract(given, right).copy_abs()
    if tolerance <= _ROUNDING and gap >= _HALF_A_CENT:  # A millionth of 1000000 is no rounding.
        return False
    return gap <= numerals.EXACT.multiply(right.copy_abs(), numerals.EXACT.create_decimal(str(tolerance)))
