"""Which requests are the same model call. A retry must not become a second sample, nor a second sample a retry."""

import asyncio
import contextlib
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from waystate.gateway.apis.translation import Refusal
from waystate.v1.origin_pb2 import Answered

MAX_CALLS = 1024
"""Of one episode, finished or not."""


@dataclass(eq=False)
class _Call:
    digest: bytes
    task: asyncio.Task[Answered]
    attempt: int = 0
    """The retry count of the last request that joined it."""
    waiting: int = 0
    delivered: bool = False

    @property
    def is_abandoned(self) -> bool:
        return not self.waiting and not self.delivered


class Calls:
    def __init__(self) -> None:
        self._calls: dict[_Call, None] = {}
        """The oldest first."""
        self._alike: dict[bytes, list[_Call]] = {}

    @contextlib.contextmanager
    def joined(
        self, request: bytes, attempt: int, start: Callable[[], asyncio.Task[Answered]]
    ) -> Iterator[asyncio.Task[Answered]]:
        """The call that answers this request. Its reply counts as delivered if the block ends without an error."""
        digest = hashlib.sha256(request).digest()
        # A client that says it retries may have given up on a connection which still looks open, or on a sent reply.
        same = [c for c in reversed(self._alike.get(digest, [])) if c.is_abandoned or c.attempt < attempt]
        if not (call := min(same, key=lambda c: (not c.is_abandoned, c.delivered), default=None)):
            self._make_room()
            self._calls[call := _Call(digest, start())] = None
            self._alike.setdefault(digest, []).append(call)
        call.attempt, call.waiting, call.delivered = attempt, call.waiting + 1, False
        try:
            yield call.task
            call.delivered = True
        finally:
            call.waiting -= 1

    def _make_room(self) -> None:
        if len(self._calls) < MAX_CALLS:
            return
        oldest = next((c for c in self._calls if c.delivered), None)
        if not (oldest := oldest or next((c for c in self._calls if c.task.done()), None)):
            raise Refusal(f"This episode already has {MAX_CALLS} model calls under way.", status=429)
        del self._calls[oldest]
        self._alike[oldest.digest].remove(oldest)
        if not self._alike[oldest.digest]:
            del self._alike[oldest.digest]
