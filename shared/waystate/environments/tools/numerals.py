"""Reading the number that an answer ends on, in plain text or LaTeX, in linear time.

A number is first taken whole, with all that is joined to it. If that has no one value, as 3:45, 3-5 and √2 have not,
the answer has no number, and so no part of it can be taken for one.
"""

import decimal
from collections import deque
from decimal import Decimal

import regex

from waystate.environments.tools import spelling

EXACT = decimal.Context(prec=2000, traps=[])
"""What cannot be computed comes out as infinity or NaN, and raises nothing."""
CURRENCY = r"(?:\p{Sc}|(?<!\p{Latin})(?:usd|eur|gbp|jpy|cny|rmb|inr|rs\.?|chf|cad|aud|nzd|brl|mxn|krw|sek))"
MINUS = rf"(?<!{spelling.LETTER}|[-)%])-(?:{CURRENCY} ?)?"
"""After a word or a number, it would be a hyphen."""

_SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
_SCALES |= {"百": 2, "千": 3, "万": 4, "萬": 4, "亿": 8, "億": 8}
_SCALE = "|".join(name + r"\b" * name.isascii() for name in _SCALES)

_REWRITES = [
    (regex.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\{([,.])\}", r"\1"),
        (r"\\!|\\left|\\right|\\(?=[$%])", ""),
        (r"\\[,;: ]", " "),
        (r"\\(?:text|math)[a-z]{0,6}\{([^{}]{0,80})\}", r" \1"),
        (r"(-?)\\[dt]?frac(?|\{ ?(-?[\d.,]++) ?\}|(\d))(?|\{ ?(-?[\d.,]++) ?\}|(\d))", r" \1\2/\3"),
        (r"\^(?|\{ ?([-+]?\d++) ?\}|\(([-+]?\d++)\))", r"^\1"),
        (r"(?<=\d) ?(?:\\times|\\cdot|[x\u00d7*·]) ?10\^(?=[-+]?\d)", "e"),
        (r"[^\S\n]++", " "),
        (r"(?<=[{=(] ?)- (?=\d)", "-"),
        (r"(?<=\d) / (?=\d)", "/"),
    )
]
_BOX = "\\boxed{"
_BRACE = regex.compile(r"[{}]")

_DIGITS = r"(?:\d{1,3}+(?: \d{3}(?![\d/]))++|\d++|(?<![.\p{L}])(?=\.\d))(?:[.,']\d++)*+(?:e[-+]?\d++)?+"
_SYMBOL = r"(?:\\[dt]?frac|\\sqrt|\\pi\b|[√π])"
_TOKEN = regex.compile(
    # A unit's exponent, an index, or a name such as CO2.
    rf"(?P<name>(?<=\p{{L}})[_^]\{{?-?\d++|(?<={spelling.LETTER})(?<!{CURRENCY})\d++(?:\.\d++)*+)"
    rf"|{_SYMBOL}(?:[\d.+/-]|[{{(\[][^{{}}()\[\]\n]{{0,80}}+[}})\]]|[{{}}]|{_SYMBOL})*+"
    rf"|(?:{MINUS}|(?<=[\p{{Latin}})}}])/)?{_DIGITS}(?: \d++(?=/\d))?+(?:[-/:^]-?{_DIGITS}| ?(?:{_SCALE})\d*+)*+"
)
_READABLE = regex.compile(
    rf"(?P<minus>-(?:{CURRENCY} ?)?)?(?:(?P<whole>\d++) (?=\d++/))?(?P<digits>{_DIGITS})"
    rf"(?:/(?P<below>-?{_DIGITS})|\^(?P<power>-?\d{{1,4}}))?(?: ?(?P<scale>{_SCALE})){{0,3}}"
)
_NOTATIONS = [
    (regex.compile(rf"-?(?:{digits})(?:e[-+]?\d++)?"), str.maketrans(marks))
    for digits, marks in (
        (r"\d*+(?:\.\d++)?", dict[str, str | int | None]()),
        (r"[1-9]\d{0,2}(?:(?:[, ']\d{3})++|(?:,\d\d(?=,))++,\d{3})(?:\.\d++)?", dict.fromkeys(", '")),
        (r"(?:\d{1,3}(?:[. ]\d{3})++|\d++)(?:,\d++)?", {".": None, " ": None, ",": "."}),
    )
]
"""1234.5; then 1,234.5 and India's 1,23,456; then 1.234,5. The first that fits counts."""
_STATED = regex.compile(r"[-+]?(?:(?:\d++\.?\d*+|\.\d++)(?:e[-+]?\d++)?|\d++/\d++)")


def stated(text: str) -> Decimal | None:
    """A task's answer, which must be a number that can be read in only one way."""
    if not _STATED.fullmatch(text := spelling.folded(text).strip()):
        return None
    above, _, below = text.partition("/")
    return _finite(EXACT.divide(EXACT.create_decimal(above), EXACT.create_decimal(below or 1)))


def last(answer: str) -> Decimal | None:
    text = _boxed(spelling.folded(answer))
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    tokens = deque((token[0] for token in _TOKEN.finditer(text) if not token["name"]), maxlen=1)
    if not tokens or not (parts := _READABLE.fullmatch(tokens[0])):
        return None
    with decimal.localcontext(EXACT):
        value = _decimal(parts["digits"]) / _decimal(parts["below"] or "1")
        value = value ** int(parts["power"] or 1) + _decimal(parts["whole"] or "0")
        value = value.scaleb(sum(_SCALES[name] for name in parts.captures("scale")))
        return _finite(-value if parts["minus"] else value)


def _boxed(text: str) -> str:
    """What is in its last box, if it has one."""
    if _BOX not in text:
        return text
    inside, depth = text.rpartition(_BOX)[2], 1
    for brace in _BRACE.finditer(inside):
        if not (depth := depth + (1 if brace[0] == "{" else -1)):
            return f"{{{inside[: brace.start()]}}}"
    return inside


def _decimal(digits: str) -> Decimal:
    fitting = (digits.translate(marks) for notation, marks in _NOTATIONS if notation.fullmatch(digits))
    return EXACT.create_decimal(next(fitting, "nan"))


def _finite(value: Decimal) -> Decimal | None:
    return value if value.is_finite() else None
