"""The process that holds one isolated environment. It leads a process group, and takes all that it started with it.

Messages are pickles behind a four-byte length, on pipes that only the parent holds.
"""

import asyncio
import contextlib
import functools
import itertools
import os
import pickle
import queue
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Coroutine
from concurrent import futures
from pathlib import Path
from types import CoroutineType
from typing import Any, BinaryIO

from waystate.environments.hosting import strays
from waystate.environments.hosting.finding import find
from waystate.environments.tools import functions, grading
from waystate.errors import EnvironmentCrash, EnvironmentTimeout, WaystateError, one_line

CLOSE_SECONDS = 2

_BASES = [Path(__file__).parents[1] / name for name in ("tools", "mcp")]
_PLUMBING = (Path(asyncio.__file__).parent, Path(futures.__file__).parent, Path(__file__).parent)
_MARK = os.environ.get(strays.MARK, "")


def framed(message: object) -> bytes:
    data = pickle.dumps(message)
    return len(data).to_bytes(4) + data


def as_failure(error: BaseException, name: str, method: str) -> WaystateError:
    if isinstance(error, WaystateError):
        return error
    return EnvironmentCrash(f"{name} failed in {method}: {type(error).__name__}: {one_line(error)}")


def too_slow(name: str, method: str, seconds: float) -> EnvironmentTimeout:
    limit = "its open_timeout" if method == "open" else "step_timeout"
    return EnvironmentTimeout(
        f"{name} did not finish {method} in {seconds:g} s; raise {limit} if it is only slow"
    )


def located_failure(error: BaseException, name: str, method: str) -> WaystateError:
    """For the caller of an environment's method. It adds the last line that ran in that method's file."""
    failure, frames = as_failure(error, name, method), traceback.extract_tb(error.__traceback__)[1:]
    frames = [frame for frame in frames if Path(frame.filename).parent not in _PLUMBING]
    # A tool environment's own methods are called through ours.
    frames = list(itertools.dropwhile(lambda frame: Path(frame.filename).parent in _BASES, frames)) or frames
    if failure is error or not frames:
        return failure
    last = [frame for frame in frames if frame.filename == frames[0].filename][-1]
    return EnvironmentCrash(f"{failure} ({Path(last.filename).name}, line {last.lineno})")


def _listen(requests: BinaryIO, inbox: queue.SimpleQueue[Any]) -> None:
    """Runs beside the simulator, so that the parent's death is noticed even while a step hangs."""
    with contextlib.suppress(EOFError, pickle.UnpicklingError):
        while header := requests.read(4):
            inbox.put(pickle.loads(requests.read(int.from_bytes(header))))
    inbox.put(None)
    time.sleep(CLOSE_SECONDS)
    _end()


def _end() -> None:
    try:
        strays.end(os.getpid(), _MARK)
    finally:
        os.killpg(0, signal.SIGKILL)


def in_this_process(function: Callable[[], Any]) -> Any:
    """If `function` forks, the copy ends when it returns, or two processes would go on to answer one call."""
    ours = os.getpid()
    try:
        return function()
    finally:
        if os.getpid() != ours:
            os._exit(0)


def awaitable_error(error: BaseException) -> BaseException:
    """A future cannot hold a `StopIteration`, which a tool's `next(...)` may well raise."""
    return RuntimeError("StopIteration") if isinstance(error, StopIteration) else error


class _Loop:
    """One event loop for all calls, since an async client belongs to the loop that made it.

    It stops while a plain function runs. That can then start a loop of its own, and all code stays on the main thread.
    """

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._plain: list[tuple[Callable[[], Any], asyncio.Future[Any]]] = []

    def run(self, work: Coroutine[Any, Any, Any]) -> Any:
        (task := self._loop.create_task(work)).add_done_callback(lambda _: self._loop.stop())
        while not task.done():
            asyncio.set_event_loop(self._loop)
            self._loop.run_forever()
            while self._plain:
                function, result = self._plain.pop(0)
                try:
                    result.set_result(in_this_process(function))
                except Exception as error:
                    result.set_exception(awaitable_error(error))
        return task.result()

    def outside(self, function: Callable[[], Any]) -> asyncio.Future[Any]:
        self._plain.append((function, result := self._loop.create_future()))
        self._loop.stop()
        return result


def main(name: str) -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(nothing := os.open(os.devnull, os.O_RDWR), 0)
    os.dup2(2, 1)  # Simulators print.
    # A copy that a tool forks must not write to the parent, nor hide this process's death from it.
    os.register_at_fork(after_in_child=functools.partial(os.dup2, nothing, replies.fileno()))
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, inbox), daemon=True).start()
    environment, loop = None, _Loop()

    def send(data: bytes) -> None:
        replies.write(data)
        replies.flush()

    async def relay(question: grading.Question) -> bool:
        send(framed(question))
        if not isinstance(grade := inbox.get(), tuple):  # The parent has gone.
            raise SystemExit
        if isinstance(grade[0], WaystateError):
            raise grade[0]
        return bool(grade[0])

    def call(method: str, *arguments: object) -> Any:
        result = getattr(environment, method)(*arguments)
        return loop.run(result) if isinstance(result, CoroutineType) else result

    functions.OUTSIDE_THE_LOOP.set(loop.outside)
    grading.RELAY.set(relay)
    try:
        while request := inbox.get():
            method, arguments = request
            try:
                if method == "open":
                    environment = find(name)(*arguments)
                    reply = framed(None)
                else:
                    reply = framed(in_this_process(functools.partial(call, method, *arguments)))
            except BaseException as error:
                reply = framed(located_failure(error, name, method))
            send(reply)
        if environment is not None:
            call("close")
    finally:
        _end()


if __name__ == "__main__":
    main(sys.argv[1])
