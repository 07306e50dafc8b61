"""Waiting that is nobody's fault, such as for a model server that limits the rate.

Work that has to wait sets a `Pause`. Whatever encloses that work, in its own task or in one that started it, hears
of it: a `deadline` stops its clock, and a display tells the user. Whoever pauses must bound the wait.
"""

import asyncio
import contextvars
import weakref
from collections.abc import Callable
from types import TracebackType


class Pause:
    """Belongs to the place where it was made, and can be set from anywhere."""

    def __init__(self) -> None:
        self._watchers = _WATCHERS.get()
        self._reason = ""

    def set(self, reason: str) -> None:
        """An empty reason ends it."""
        if reason == self._reason:
            return
        self._reason = reason
        for watcher in self._watchers:
            watcher.note(self, reason)

    def end(self) -> None:
        if self._reason:
            self.set("")


class Delay(Pause):
    """Waiting that may be only slow work. No clock stops for it, and only those who ask for `delays` hear of it."""

    def __init__(self) -> None:
        super().__init__()
        self._watchers = tuple(watcher for watcher in self._watchers if watcher.delays)


class _Watcher:
    """These enclose every call to an operator, so they do little until there is a pause."""

    _reasons: dict[Pause, str] | None = None
    _told = ""
    delays = False
    is_open = True
    """A task that was started in its block may outlive that."""

    def note(self, pause: Pause, reason: str) -> None:
        """The newest reason that still holds is the one to tell."""
        self._reasons = reasons = self._reasons or {}
        reasons.pop(pause, None)
        if reason:
            reasons[pause] = reason
        if self.is_open and (newest := next(reversed(reasons.values()), "")) != self._told:
            self._told = newest
            self.tell(newest)

    def tell(self, reason: str) -> None:
        raise NotImplementedError


_WATCHERS = contextvars.ContextVar[tuple[_Watcher, ...]]("pause_watchers", default=())


class watched(_Watcher):
    """`tell` is given the newest reason why work inside waits whenever that changes, and "" when none does."""

    def __init__(self, tell: Callable[[str], None], *, delays: bool = False) -> None:
        self._tell, self.delays = tell, delays

    def __enter__(self) -> None:
        self._token = _WATCHERS.set((*_WATCHERS.get(), self))

    def __exit__(self, *_: object) -> None:
        self.is_open = False
        _WATCHERS.reset(self._token)

    def tell(self, reason: str) -> None:
        self._tell(reason)


class deadline(_Watcher):
    """Like `asyncio.timeout`, but its clock stands still during a pause. With `alone`, nobody else hears of that.

    Most work ends long before its deadline, so a far one is given a timer only if the work lasts a while.
    """

    _timer: asyncio.TimerHandle | None = None
    _has_expired = False

    def __init__(self, seconds: float, *, alone: bool = False) -> None:
        self._seconds, self._alone = seconds, alone

    def __enter__(self) -> None:
        task = asyncio.current_task(loop := asyncio.get_running_loop())
        assert task
        self._task, self._cancellations, self._end = task, task.cancelling(), loop.time() + self._seconds
        self._token = _WATCHERS.set((self,) if self._alone else (*_WATCHERS.get(), self))
        if (untimed := _UNTIMED.get(loop)) is None:
            untimed = _UNTIMED[loop] = set()
            loop.call_later(_UNTIMED_SECONDS, _time_all, loop)
        self._untimed = untimed
        if self._seconds > _UNTIMED_SECONDS:
            untimed.add(self)
        else:
            self.set_timer()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self.is_open = False
        _WATCHERS.reset(self._token)
        self._untimed.discard(self)
        if self._timer:
            self._timer.cancel()
        # A cancellation that somebody else has asked for too stays one.
        if (
            self._has_expired
            and self._task.uncancel() <= self._cancellations
            and kind is asyncio.CancelledError
        ):
            raise TimeoutError from error

    def set_timer(self) -> None:
        self._timer = self._task.get_loop().call_at(self._end, self._expire)

    def tell(self, reason: str) -> None:
        if self._has_expired:
            return
        now = self._task.get_loop().time()
        if not reason:
            self._end = now + self._seconds
            self.set_timer()
        elif self._timer or self in self._untimed:
            self._untimed.discard(self)
            if self._timer:
                self._timer.cancel()
            self._seconds, self._timer = self._end - now, None

    def _expire(self) -> None:
        self._has_expired = True
        self._task.cancel()


_UNTIMED = weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, set[deadline]]()
_UNTIMED_SECONDS = 1


def _time_all(loop: asyncio.AbstractEventLoop) -> None:
    for each in _UNTIMED.pop(loop):
        each.set_timer()
