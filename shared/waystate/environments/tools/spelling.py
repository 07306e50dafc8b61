"""Taking out of a text the differences that a reader passes over. Each step takes linear time."""

import unicodedata

import regex

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
"""Scripts in which no space marks the end of a word. Korean joins its particles to it."""
LETTER = rf"(?:(?!{UNSPACED})[\p{{L}}\p{{M}}\p{{N}}])"
"""What continues a word in any other script."""
HAN_DIGIT = "[零一二三四五六七八九十百千万萬亿億]"

_LOOKALIKES = str.maketrans(
    dict.fromkeys("\u2018\u2019\u201a\u02bc", "'")
    | dict.fromkeys("\u201c\u201d\u201e«»「」", '"')
    | dict.fromkeys("\u2010\u2012\u2013\u2212", "-")
    | dict.fromkeys("\u00ad\u200b\u200e\u200f\u2060\ufeff", "")
    | {"\N{FRACTION SLASH}": "/"}
)
_BEFORE_NFKC = [
    # It sorts each run of accents in quadratic time, so long runs are parted, as Unicode's annex 15 says.
    (regex.compile(r"[\p{M}\uff9e\uff9f]{30}"), "\\g<0>\N{COMBINING GRAPHEME JOINER}"),
    # It would make 102 of 10², and 11/2 of 1½.
    (regex.compile(r"(?<=\d)(?=[⁻⁰¹²³⁴-⁹])"), "^"),
    (regex.compile(r"(?<=\d)(?=[¼-¾⅐-⅞])"), " "),
    # It would make a separator of thousands of the comma between two Chinese clauses.
    (regex.compile(r"(?<=\d)\uff0c(?=\d)"), ", "),
]
_DIGITS = regex.compile(r"\d++(?:[.,]\d++)*+")
_GROUPED = regex.compile(r"[1-9]\d{0,2}(?:,\d{3})++(?:\.\d++)?")
_WHOLE = regex.compile(r"(\d++)\.00?")
_AROUND = [*((mark, mark) for mark in "\"'`*$"), ("\\(", "\\)"), ("\\boxed{", "}")]
_MAX_LAYERS = 12


def folded(text: str) -> str:
    """In lower case, with one form of each character, quote and dash."""
    if not text.isascii():
        for pattern, replacement in _BEFORE_NFKC:
            text = pattern.sub(replacement, text)
        text = unicodedata.normalize("NFKC", text).translate(_LOOKALIKES)
    return text.casefold()


def plain(text: str) -> str:
    """Folded, with single spaces, and with 1,000 and 1000.0 as 1000. 3.10 stays, since it may be a version."""
    return _DIGITS.sub(lambda found: _plain_number(found[0]), " ".join(folded(text).split()))


def bare(text: str) -> str:
    """Plain, and without the quotes, emphasis and full stop around it. A mark with no partner stays, as in A*."""
    text = plain(text)
    for _ in range(_MAX_LAYERS):
        text = text.rstrip(".。। ") or text
        inside = (
            text[len(a) : -len(b)].strip() for a, b in _AROUND if text.startswith(a) and text.endswith(b)
        )
        if not (inner := next(inside, "")):
            break
        text = inner
    return text


def _plain_number(digits: str) -> str:
    digits = digits.replace(",", "") if _GROUPED.fullmatch(digits) else digits
    return whole[1] if (whole := _WHOLE.fullmatch(digits)) else digits
