"""Reading what a model wrote. Each reader gives None where nothing can be read."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any

from waystate.model.wire import Token
from waystate.v1.origin_pb2 import ModelCall
from waystate.words import gist

_THINKING = re.compile(r"\A.*</think>|<think>.*\Z", re.DOTALL)
_FENCED = re.compile(r"```[a-z]*\s*\n(.*?)(?:```|\Z)", re.DOTALL)
_LIST_MARK = re.compile(r"^\s*(?:[-*•]|\d+[.)])\s+")
_THOUGHT = re.compile(r"\A\W*thought\W*?:\**\s*", re.IGNORECASE)
_DECISION = re.compile(
    r"(?:^|(?<=[.!?] ))[*#_ ]*(?:action|(?:final )?answer)[*_ ]*:[*_]*\s*", re.IGNORECASE | re.MULTILINE
)
_IMAGINED = re.compile(r"\n[*#_ ]*(?:observation|thought)[*_ ]*:.*", re.IGNORECASE | re.DOTALL)
_LABEL = re.compile(r"^\W*(?:action|answer)\W*:\**\s*", re.IGNORECASE)


def answer(text: str) -> str:
    """The reply without its thinking, closed or not, and without a code fence."""
    text = _THINKING.sub("", text)
    return (fenced[1] if (fenced := _FENCED.search(text)) else text).strip()


def lines(text: str) -> list[str]:
    """The items of a list, whether it is plain, bulleted, numbered or JSON."""
    text = answer(text)
    try:
        return _strings(json.loads(text))
    except (ValueError, RecursionError):
        rows = [row for row in text.splitlines() if row.strip() and not row.rstrip().endswith(":")]
    marked = [row for row in rows if _LIST_MARK.match(row)]  # If some are, the others are chatter.
    return [_LIST_MARK.sub("", row).strip() for row in marked or rows]


def whole_lines(call: ModelCall) -> list[str]:
    """The items of a list, less the last if the token limit cut it short."""
    items = lines(call.reply)
    return items[:-1] if call.finish_reason == "length" else items


def plan(call: ModelCall) -> list[str] | None:
    """The predicates that a reply lists. It may say that there are none."""
    items = whole_lines(call)
    return [item for item in items if gist(item) != "none"] if items else None


def parted(text: str) -> tuple[str, str]:
    """The thought that a reply begins with, and the action or answer that follows it. Either may be empty."""
    text = _THINKING.sub("", text).strip()
    thought = _THOUGHT.match(text)
    decision = _DECISION.search(text)
    if decision and (thought or not decision.start()):
        before = text[thought.end() : decision.start()] if thought else ""
        return before.strip(), _IMAGINED.sub("", text[decision.end() :]).strip()
    return (text[thought.end() :], "") if thought else ("", text)


def code_or_text(text: str) -> str:
    """The reply's first block of code, if it has one."""
    text = text.strip()
    if fenced := _FENCED.search(text) if not text.startswith(("{", "[")) else None:
        return fenced[1].strip()
    return text[1:-1] if re.fullmatch(r"`[^`]+`", text) else text


def choice(text: str, options: Sequence[str]) -> str | None:
    """The option that the reply names."""
    if text in options:
        return text
    rows = [_LABEL.sub("", row).strip("`\"' ") for row in lines(text)]
    by_gist = {gist(option): option for option in options}
    for row in rows:
        if gist(row) in by_gist:
            return by_gist[gist(row)]
    prose = f" {gist(answer(text))} "
    named = [key for key in by_gist if f" {key} " in prose]
    whole = [key for key in named if not any(key != other and key in other for other in named)]
    return by_gist[whole[0]] if len(whole) == 1 else None


def yes_or_no(text: str) -> bool | None:
    words = gist(" ".join(_LABEL.sub("", row) for row in lines(text))).split()
    return {"yes": True, "true": True, "no": False, "false": False}.get(words[0]) if words else None


def log_odds_of_yes(tokens: Sequence[Token]) -> float | None:
    """From the alternatives to the reply's first token, if that token begins a yes or a no."""

    def begins(word: str, token: str) -> bool:
        return bool(token.strip()) and word.startswith(token.strip().lower())

    if not tokens or not any(begins(word, tokens[0].token) for word in ("yes", "no")):
        return None
    ranked = tokens[0].top_logprobs or []
    yes, no = (
        sum(math.exp(min(t.logprob, 0)) for t in ranked if begins(word, t.token)) for word in ("yes", "no")
    )
    return math.log(max(yes, 1e-12) / max(no, 1e-12)) if yes or no else None


def _strings(value: Any) -> list[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [text for item in value for text in _strings(item)]
    return [] if value is None else [str(value)]
