"""What a server means when it gives no completion. Servers agree on little, so statuses and wordings both count."""

import contextlib
import email.utils
import enum
import json
import math
import re
import time
from collections.abc import Mapping
from typing import Any

from waystate.errors import one_line


class Kind(enum.Enum):
    LIMITED = enum.auto()
    """Too many calls."""
    DOWN = enum.auto()
    """No connection, or the server says that it cannot work now."""
    BROKEN = enum.auto()
    """An error of the server's, or an answer that makes no sense. The fault may be the prompt's, or pass."""
    MALFORMED = enum.auto()
    """The model wrote a call that the server could not read."""
    SILENT = enum.auto()
    INVALID = enum.auto()
    """Something in the request is not acceptable."""
    FILTERED = enum.auto()
    """This prompt will never be answered."""
    OVERFLOW = enum.auto()
    KEY = enum.auto()
    CREDIT = enum.auto()
    MISSING = enum.auto()
    """No such route or model."""


def _any_of(*wordings: str) -> re.Pattern[str]:
    return re.compile("|".join(wordings), re.IGNORECASE)


_OVERFLOW = _any_of(
    r"maximum (context|model) length",
    r"exceed_context_size_error|context_length_exceeded",
    r"(prompt|input) is too long",
    r"(exceed\w*|(longer|greater|larger) than)[\w' ]{0,30} context (length|size|window|limit)",
    r"exceeds the maximum number of tokens",
)
_FILTERED = _any_of(
    r"content[_ ](filter|policy|management)", r"invalid_prompt|moderation|flagged|request too large for"
)
_CREDIT = _any_of(r"insufficient_quota|credit balance is too low")
_KEY = _any_of(r"api[_ ]key[_ ](not valid|invalid|expired)|pass a valid api key")
_MALFORMED = _any_of(r"error parsing tool call|tool_use_failed|(malformed_function|unexpected_tool)_call")
_WITHHELD = _any_of(r"content_filter|safety|recitation|prohibited|blocklist|sensitive")
_BROKEN_OFF = _any_of(r"abort|error|insufficient|interrupt|cancel|timeout|fail|pause|^other$")
_RETRY_DELAY = re.compile(r'"retryDelay":\s*"([\d.]+)s"')
_BY_STATUS = {
    401: Kind.KEY,
    402: Kind.CREDIT,
    404: Kind.MISSING,
    405: Kind.MISSING,
    408: Kind.BROKEN,
    409: Kind.BROKEN,
    413: Kind.OVERFLOW,
    429: Kind.LIMITED,
    503: Kind.DOWN,
    529: Kind.DOWN,
}
_READ_CHARS = 20_000


class Refusal(Exception):
    """`what` goes on from "the model server at URL". `wait` is the seconds that the server asks for."""

    def __init__(self, kind: Kind, what: str, *, status: int = 0, wait: float = 0) -> None:
        super().__init__(what)
        self.kind, self.what, self.status, self.wait = kind, what, status, wait


def is_cut_off(refused: Refusal) -> bool:
    """In Chat Completions, OpenAI reports a limit that was used up on thinking as a fault of the request's."""
    return refused.kind == Kind.INVALID and "model output limit was reached" in refused.what


def of_ending(reason: str) -> Refusal | None:
    """For a reply whose finish reason says that it is not the model's whole answer."""
    if _WITHHELD.search(reason):
        return Refusal(Kind.FILTERED, f"withheld its reply ({one_line(reason)})")
    kind = (
        Kind.MALFORMED if _MALFORMED.search(reason) else Kind.BROKEN if _BROKEN_OFF.search(reason) else None
    )
    return kind and Refusal(kind, f"broke off its reply ({one_line(reason)})")


def refusal(status: int, body: str, headers: Mapping[str, str]) -> Refusal:
    """An error inside an HTTP 200 counts as the status that it gives as its code."""
    error = _error_in(body)
    if status == 200:
        code = str(error.get("code") or error.get("type"))
        worded = 429 if "rate_limit" in code else 529 if "overloaded" in code else 500
        status = int(code) if re.fullmatch(r"[45][0-9][0-9]", code) else worded
    message = str(error.get("message") or error.get("detail") or body)[:_READ_CHARS]
    wait = _retry_after(headers, body)
    kind = _kind(status, body[:_READ_CHARS])
    if wait and kind in (Kind.BROKEN, Kind.CREDIT):
        kind = Kind.DOWN
    # A gateway puts the provider's own words in `metadata`.
    said = one_line(f"{message} {error.get('metadata') or ''}", 300)
    return Refusal(kind, f"answered HTTP {status}: {said}", status=status, wait=wait)


def _kind(status: int, body: str) -> Kind:
    if status in (401, 404, 405):
        return _BY_STATUS[status]
    if _MALFORMED.search(body):  # The rest may be the model's own words.
        return Kind.MALFORMED
    wordings = {Kind.OVERFLOW: _OVERFLOW, Kind.FILTERED: _FILTERED, Kind.CREDIT: _CREDIT, Kind.KEY: _KEY}
    worded = next((kind for kind, pattern in wordings.items() if pattern.search(body)), None)
    return worded or _BY_STATUS.get(status) or (Kind.BROKEN if status >= 500 else Kind.INVALID)


def _error_in(body: str) -> dict[str, Any]:
    """The innermost object that describes the error. Gemini wraps it in a list, and OpenRouter in a choice."""
    try:
        found = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    for key in (0, "choices", 0, "error"):
        if key == "choices" and isinstance(found, dict) and found.get("error"):
            continue
        with contextlib.suppress(LookupError, TypeError):
            found = found if isinstance(found, str) else found[key] or found
    return found if isinstance(found, dict) else {"message": found}


def _retry_after(headers: Mapping[str, str], body: str) -> float:
    delay = _RETRY_DELAY.search(body)
    given = [(headers.get("retry-after-ms"), 0.001), (headers.get("Retry-After"), 1), (delay and delay[1], 1)]
    for text, unit in given:
        with contextlib.suppress(ValueError, OverflowError):
            if text and math.isfinite(seconds := float(text) * unit):
                return max(seconds, 0)
    with contextlib.suppress(ValueError, OverflowError):
        return max(
            email.utils.parsedate_to_datetime(headers.get("Retry-After", "")).timestamp() - time.time(), 0
        )
    return 0
