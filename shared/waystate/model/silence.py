"""Noticing a server that may have hung, well before a request to it times out.

It cannot be told from one that is only slow, so this is a `Delay`, and no clock stops.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Iterator

from waystate.model.retrying import WAITING
from waystate.system import pauses

_SHARE_OF_TIMEOUT = 0.2
_CHECK_SECONDS = 1
_SILENT: set[pauses.Delay] = set()

WAITING.labels("silence").set_function(lambda: len(_SILENT))


class Silence:
    """A server is silent while it sends this client nothing at all. One that answers other requests is only busy."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._heard_at = -math.inf

    def heard(self) -> None:
        self._heard_at = time.monotonic()

    @contextlib.contextmanager
    def awaited(self, timeout: float) -> Iterator[None]:
        """Encloses one request."""
        loop, delay, seconds = asyncio.get_running_loop(), pauses.Delay(), _SHARE_OF_TIMEOUT * timeout
        timer: asyncio.TimerHandle

        def check() -> None:
            nonlocal timer
            if time.monotonic() - self._heard_at < seconds:
                end()
            else:
                delay.set(
                    f"the model server at {self._url} is slow or has hung; a call has been out for over {seconds:g} s"
                )
                _SILENT.add(delay)
            timer = loop.call_later(_CHECK_SECONDS, check)

        def end() -> None:
            delay.end()
            _SILENT.discard(delay)

        timer = loop.call_later(seconds, check)
        try:
            yield
        finally:
            timer.cancel()
            end()
