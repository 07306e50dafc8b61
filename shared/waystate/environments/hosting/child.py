"""The process that holds one isolated environment. It leads a process group, and takes all that it started with it.

Messages are pickles behind a four-byte length, on a socket whose other end only the runner holds.
"""

import asyncio
import contextlib
import functools
import importlib
import itertools
import os
import pickle
import queue
import signal
import threading
import time
import traceback
from collections.abc import Callable, Coroutine, Sequence
from concurrent import futures
from pathlib import Path
from types import CoroutineType
from typing import Any, BinaryIO

from waystate import plugins
from waystate.environments import relaying
from waystate.environments.hosting import leaks, preloading, strays
from waystate.environments.hosting.finding import find
from waystate.environments.tools import functions, task_index
from waystate.errors import (
    EnvironmentCrash,
    EnvironmentFailure,
    EnvironmentTimeout,
    Exhausted,
    WaystateError,
    one_line,
)
from waystate.spec.sections import names_file
from waystate.system import resources

CLOSE_SECONDS = 2
GRACE_SECONDS = 2 * CLOSE_SECONDS
HAS_LEAKED = "has leaked"
"""The one request that the child answers itself. No method can have this name."""

_BASES = [Path(__file__).parents[1] / name for name in ("tools", "mcp", "sandbox", "harbor")]
_PLUMBING = (Path(asyncio.__file__).parent, Path(futures.__file__).parent, Path(__file__).parent)


def framed(message: object) -> bytes:
    data = pickle.dumps(message)
    return len(data).to_bytes(4) + data


def as_failure(error: BaseException, name: str, method: str) -> WaystateError:
    if isinstance(error, WaystateError):
        return error
    if lack := resources.shortage(error):
        if functions.BLAMES_AGENT.get()(lack):
            return EnvironmentCrash(f"in {method}, {name} {lack.what}")
        return EnvironmentFailure(f"in {method}, {name} {lack}")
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
    return type(failure)(f"{failure} ({Path(last.filename).name}, line {last.lineno})")


def _received(requests: BinaryIO) -> Any:
    """None once the runner has gone."""
    with contextlib.suppress(EOFError, ConnectionError, pickle.UnpicklingError):
        return pickle.loads(requests.read(int.from_bytes(requests.read(4))))
    return None


def _listen(requests: BinaryIO, inbox: queue.SimpleQueue[Any], mark: str) -> None:
    """Runs beside the simulator, so that the runner's death is noticed even while a step hangs."""
    while request := _received(requests):
        inbox.put(request)
    inbox.put(None)
    time.sleep(CLOSE_SECONDS)
    _end(mark)


def _end(mark: str) -> None:
    try:
        strays.end([os.getpid()], [mark])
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


def prepare(name: str, modules: Sequence[str]) -> None:
    importlib.import_module("waystate.environments.tools.environment")
    # pydantic imports much of itself only when it is first used.
    functions.Function(_example, functions.Mark())
    if not names_file(name):
        plugins.installed("environments")
    preloading.load(modules, Path(name.partition("::")[0]) if names_file(name) else None)


def _example(text: str, numbers: list[int] | None = None) -> None:
    """A tool.

    Args:
        text: Any.
    """


def live(name: str, line: int, mark: str, folder: Path) -> None:
    with task_index.shared_on(task_index.FolderShelf(folder)):
        _serve(name, line, mark)


def _serve(name: str, line: int, mark: str) -> None:
    """`line` is the socket to the runner, whose first request is to open the environment."""
    requests, replies = os.fdopen(line, "rb"), os.fdopen(line, "wb", closefd=False)
    # A copy that a tool forks must not write to the runner, nor hide this process's death from it.
    nothing = os.open(os.devnull, os.O_RDWR)
    os.register_at_fork(after_in_child=functools.partial(os.dup2, nothing, line))
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    environment, loop, watch = None, _Loop(), leaks.Watch(mark)

    def send(data: bytes) -> None:
        replies.write(data)
        replies.flush()

    inbox.put(_received(requests))
    try:
        (listener := threading.Thread(target=_listen, args=(requests, inbox, mark), daemon=True)).start()
    except RuntimeError:
        return send(framed(Exhausted(f"waystate {resources.NO_PROCESSES}")))

    async def relay(question: relaying.Question) -> Any:
        send(framed(question))
        if not isinstance(answer := inbox.get(), tuple):  # The runner has gone.
            raise SystemExit
        if isinstance(answer[0], WaystateError):
            raise answer[0]
        return answer[0]

    def call(method: str, *arguments: object) -> Any:
        result = getattr(environment, method)(*arguments)
        return loop.run(result) if isinstance(result, CoroutineType) else result

    functions.OUTSIDE_THE_LOOP.set(loop.outside)
    functions.BLAMES_AGENT.set(watch.blames_agent)
    relaying.RELAY.set(relay)
    try:
        while request := inbox.get():
            method, arguments = request
            try:
                with watch.during(method):
                    if method == "open":
                        environment = find(name)(*arguments)
                        reply = framed(None)
                    elif method == HAS_LEAKED:
                        reply = framed(watch.has_leaked())
                    else:
                        reply = framed(in_this_process(functools.partial(call, method, *arguments)))
            except BaseException as error:
                reply = framed(located_failure(error, name, method))
            send(reply)
            if method == "close":
                listener.join()  # The runner ends it, and looks for the strays of many children in one search.
        if environment is not None:
            call("close")
    finally:
        _end(mark)
