"""One pause, and one limit on calls at once, for all of a process's calls to a server.

There is no limit until the server is in trouble. Each sign of trouble halves it, and each answer raises it: quickly
up to half of what last met a rate limit, and slowly from there.
"""

import asyncio
import math
import random
import time
from collections import deque

FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 20.0
_SLOW_GROWTH = 0.05


class Pace:
    def __init__(self) -> None:
        self.limit = math.inf
        self.trouble = ""
        """What was last wrong, as it goes on from "the model server at URL"."""
        self.limited = False
        """Whether that was a rate limit."""
        self.answered_at = -math.inf
        self._safe = math.inf
        self._running = 0
        self._troubles = 0
        """Since the last answer."""
        self._slowed_at = self._resumes_at = -math.inf
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._alarm: asyncio.TimerHandle | None = None

    @property
    def troubled(self) -> bool:
        """An answer to a call that was already on its way does not end a pause."""
        return self._troubles > 0 or time.monotonic() < self._resumes_at

    def enter_at_once(self) -> bool:
        free = not self._waiting and self._has_room()
        self._running += free
        return free

    async def enter(self) -> None:
        """Calls go in the order in which they came."""
        self._waiting.append(turn := asyncio.get_running_loop().create_future())
        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.leave()
            raise

    def leave(self) -> None:
        self._running -= 1
        self._admit()

    def answered(self) -> None:
        self.answered_at, self._troubles = time.monotonic(), 0
        self.limit += 1 if self.limit < self._safe else max(1 / self.limit, _SLOW_GROWTH)

    def slow_down(self, trouble: str, sent_at: float, wait: float, *, limited: bool) -> None:
        """For a call that has not left yet. The calls that were in flight together count as one sign of trouble."""
        now = time.monotonic()
        if sent_at >= self._slowed_at:
            self.limit = max(1, min(self.limit, self._running) / 2)
            if not self._troubles:
                self._safe = self.limit if limited else math.inf
            backoff = min(FIRST_PAUSE * 2 ** min(self._troubles, 16), _LONGEST_PAUSE)
            wait = max(wait, backoff * random.uniform(0.75, 1))
            self._slowed_at, self._troubles = now, self._troubles + 1
        self.trouble, self.limited = trouble, limited
        self._resumes_at = max(self._resumes_at, now + wait)

    def _has_room(self) -> bool:
        return self._running + 1 <= self.limit and time.monotonic() >= self._resumes_at

    def _admit(self) -> None:
        while self._waiting and self._has_room():
            if not (turn := self._waiting.popleft()).cancelled():
                self._running += 1
                turn.set_result(None)
        if self._waiting and not self._alarm and self._running + 1 <= self.limit:
            self._alarm = asyncio.get_running_loop().call_later(
                self._resumes_at - time.monotonic(), self._wake
            )

    def _wake(self) -> None:
        self._alarm = None
        self._admit()
