"""Leaving out of a call what its replica has been sent before. A call takes one of three forms.

    whole        to any replica     the spec, and then the request
    named        to any replica     the request, under a subject that ends in the hash of the spec
    follow-up    to one replica     the difference from the last request, and the answer comes back in the same way

A replica that has given a long answer, or answered a long request, keeps both and names a subject for the follow-up.
All that it keeps is a cache: a call in a short form that is not answered is sent again whole, to any replica. One
from an earlier release hears only whole calls. The operator is given the same request whichever way it came.
"""

import contextlib
import functools
import hashlib
import itertools
import secrets
import time
from collections.abc import Mapping
from typing import NamedTuple

from cachetools import LRUCache, TTLCache

from waystate.bus import deltas, payloads
from waystate.errors import BadInput
from waystate.rpc import Method
from waystate.v1.operators_pb2 import Call, ValidateRequest

FORGOTTEN = "FORGOTTEN"
"""The status with which a replica asks for the whole call."""

_SPEC_BYTES = "Waystate-Spec-Bytes"
"""In a whole call, the length of the part that holds the spec."""
_FOLLOW_UP = "Waystate-Follow-Up"
_WORTH_BYTES = 16 * 1024
"""To save less, it is better that NATS may choose the replica."""
_KEPT_SPEC_BYTES, _KEPT_BYTES = 8 * 2**20, 2 * payloads.MAX_BYTES
_KEPT_SECONDS = 300
_LOYAL_SECONDS = 60
"""Then NATS chooses again. Otherwise, after replicas were replaced in turn, the last would have no long episode."""


class _Answered(NamedTuple):
    follow_up: str
    request: bytes
    answer: bytes


class Thread:
    """The calls of one episode, as their caller remembers them. A `subject` is that of the whole call."""

    def __init__(self, spec: str) -> None:
        self.spec = spec
        self.prefix, self._name = _prefix(spec)
        self._last: dict[str, _Answered] = {}
        self._since = time.monotonic()

    def whole(self, request: bytes) -> tuple[bytes, dict[str, str]]:
        return self.prefix + request, {_SPEC_BYTES: str(len(self.prefix))}

    def abridged(self, subject: str, request: bytes) -> tuple[str, bytes, bytes | None]:
        """Where to send what and, for a follow-up, the answer from which the next will be a difference."""
        if self._last and time.monotonic() - self._since >= _LOYAL_SECONDS:
            self._last, self._since = {}, time.monotonic()
        if last := self._last.pop(subject, None):
            delta = deltas.between(last.request, request)
            if len(request) - len(delta) + len(last.answer) >= _WORTH_BYTES:
                return last.follow_up, delta, last.answer
        return f"{subject}.{self._name}", request, None

    def remember(self, subject: str, request: bytes, answer: bytes, headers: Mapping[str, str]) -> None:
        if _FOLLOW_UP in headers:
            self._last[subject] = _Answered(headers[_FOLLOW_UP], request, answer)


class Forgotten(Exception):
    pass


class Heard(NamedTuple):
    method: Method
    prefix: bytes
    request: bytes
    last_answer: bytes | None = None


class Recall:
    """What one replica remembers of the calls that it has answered."""

    def __init__(self) -> None:
        self.subjects = f"waystate.follow.{secrets.token_hex(8)}.*"
        self._numbers = itertools.count()
        self._prefixes = LRUCache[str, bytes](_KEPT_SPEC_BYTES, len)
        self._answered = TTLCache[str, Heard](
            _KEPT_BYTES,
            _KEPT_SECONDS,
            getsizeof=lambda last: len(last.prefix) + len(last.request) + len(last.last_answer or b""),
        )

    def whole(self, method: Method, _: str, body: bytes, headers: Mapping[str, str]) -> Heard:
        if not (length := headers.get(_SPEC_BYTES, "0")).isdecimal():
            raise BadInput(f"the header {_SPEC_BYTES} must be a number")
        if prefix := body[: int(length)]:
            with contextlib.suppress(ValueError):  # It is larger than the cache.
                self._prefixes[_name(prefix)] = prefix
        return Heard(method, prefix, body[len(prefix) :])

    def named(self, method: Method, subject: str, body: bytes, _: Mapping[str, str]) -> Heard:
        try:
            return Heard(method, self._prefixes[subject.rpartition(".")[2]], body)
        except KeyError:
            raise Forgotten from None

    def follow_up(self, subject: str, body: bytes, _: Mapping[str, str]) -> Heard:
        if not (last := self._answered.pop(subject, None)):
            raise Forgotten
        return last._replace(request=deltas.applied(last.request, body))

    def reply(self, heard: Heard, answer: bytes) -> tuple[bytes, dict[str, str]]:
        """Its body and headers."""
        payloads.check_size(len(answer))
        body = answer if heard.last_answer is None else deltas.between(heard.last_answer, answer)
        if not heard.prefix or len(heard.request) + len(answer) < _WORTH_BYTES:
            return body, {}
        subject = f"{self.subjects[:-1]}{next(self._numbers)}"
        self._answered[subject] = heard._replace(last_answer=answer)
        return body, {_FOLLOW_UP: subject}

    def drop_old(self) -> None:
        """Nobody says that an episode has ended."""
        self._answered.expire()


@functools.lru_cache(maxsize=256)
def _prefix(spec: str) -> tuple[bytes, str]:
    """Protobuf merges messages that follow each other, and `call` is the same field in every request."""
    prefix = ValidateRequest(call=Call(spec=spec)).SerializeToString()
    return prefix, _name(prefix)


def _name(prefix: bytes) -> str:
    return hashlib.sha256(prefix).hexdigest()[:32]
