"""Running one script in any kind of sandbox, within its time and its output.

The shell prints the script's session first and its status last. So the script is over when it has ended, and not
only when all that it left in the background has.
"""

import asyncio
import contextlib
import secrets
import shlex
from typing import NamedTuple

from waystate.environments.sandbox.backend import Backend, Channel
from waystate.errors import EnvironmentCrash, one_line

TIMED_OUT, KILLED = 124, 137
SLACK_SECONDS = 90
"""At most this much longer than its limit does a script take, with starting and stopping it."""

_OPEN_SECONDS = 30
_FLOOD_BYTES = 64 * 2**20
_CHUNK_BYTES = 2**16
_MOST_LINGERING = 64
_KILLING = (
    "kill -9 -$0; for file in /proc/[0-9]*/stat; do read -r line <$file; set -- ${line##*) }; "
    '[ "$4" != $0 ] || kill -9 -$3; done'
)
"""Every process group of a session, since `timeout` and the like make one of their own."""


class Outcome(NamedTuple):
    head: bytes
    left_out: int
    """The bytes of output between `head` and `tail`."""
    tail: bytes
    status: int
    notice: str
    """Why it was stopped, if it was."""


class _Output:
    """Keeps both ends, since a command says what it does first and how it went last."""

    def __init__(self, most: int) -> None:
        self.size, self._half = 0, most // 2
        self._head, self._tail = bytearray(), bytearray()

    def add(self, data: bytes) -> None:
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: -self._half]
        self.size += len(data)

    def outcome(self, status: int, notice: str) -> Outcome:
        head, tail = bytes(self._head), bytes(self._tail)
        if left_out := self.size - len(head) - len(tail):
            return Outcome(head, left_out, tail, status, notice)
        return Outcome(head + tail, 0, b"", status, notice)


class Shell:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._lingering: list[asyncio.Task[None]] = []

    def close(self) -> None:
        for task in self._lingering:
            task.cancel()

    async def run(
        self, script: str, given: bytes = b"", *, seconds: float | None, most: int, user: str | None = None
    ) -> Outcome:
        """`script` must be short, and `given` is its input. Of its output, `most` bytes are kept."""
        backend = self._backend
        running = asyncio.ensure_future(self._run(script, given, seconds, most, user))
        try:
            ends: list[asyncio.Future[object]] = [running, backend.ended]  # type: ignore[list-item]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            if running.done() and (running.exception() or running.result().status == KILLED):
                # The backend may be about to learn why.
                await asyncio.wait([backend.ended], timeout=2 if running.exception() else 0.3)
            if backend.ended.done():
                raise backend.ended.result()
            return running.result()
        finally:
            running.cancel()

    async def _run(
        self, script: str, given: bytes, seconds: float | None, most: int, user: str | None
    ) -> Outcome:
        halves, output = (secrets.token_hex(8), secrets.token_hex(8)), _Output(most)
        inner = shlex.quote(f"echo 1000 >/proc/self/oom_score_adj; echo $$; exec 2>&1; {script}")
        # `ps` shows this text, so the mark is whole only once it is printed. While a process in the background holds
        # the pipe, `cat` keeps the channel open, or that process would be killed when it next wrote.
        wrapped = (
            f'head -c {len(given)} | {{ setsid "$(command -v bash || echo sh)" -c {inner}; '
            f"printf '%s%s%3d' {' '.join(halves)} $?; }} 2>/dev/null | cat"
        )
        channel, session = await self._started(wrapped, user)
        if not channel:
            return output.outcome(KILLED, "")
        giving, notice = asyncio.create_task(_give(channel, given)), ""
        try:
            try:
                async with asyncio.timeout(seconds):
                    status = await _read(channel, "".join(halves).encode(), output, max(most, _FLOOD_BYTES))
            except TimeoutError:
                status, notice = TIMED_OUT, f"The command was stopped after {seconds:g} s."
            if status is None:
                status, notice = KILLED, f"The command was stopped after {output.size:,} bytes of output."
            if notice:
                await self._kill(session, user)
        finally:
            giving.cancel()
            self._let_linger(channel)
        return output.outcome(status, notice)

    async def _started(self, script: str, user: str | None) -> tuple[Channel | None, int]:
        """With its session. There is no channel if it was killed at once, with all other processes."""
        backend, kills, said = self._backend, self._backend.kills, b""
        with contextlib.suppress(ConnectionError, TimeoutError, ValueError), contextlib.ExitStack() as undo:
            async with asyncio.timeout(_OPEN_SECONDS):
                undo.callback((channel := await backend.open(script, user)).close)
                while line := await channel.reader.readline():  # An engine may print a warning first.
                    if line.strip().isdigit():
                        undo.pop_all()
                        return channel, int(line)
                    said = line
        if backend.news or backend.kills > kills:
            return None, 0
        why = one_line(said.decode(errors="replace"), 200)
        raise EnvironmentCrash(f"the sandbox can no longer start a command{f': {why}' * bool(why)}")

    async def _kill(self, session: int, user: str | None) -> None:
        channel, _ = await self._started(f"sh -c {shlex.quote(_KILLING)} {session} 2>/dev/null; echo 0", user)
        if channel:
            channel.close()

    def _let_linger(self, channel: Channel) -> None:
        async def discard() -> None:
            while await channel.reader.read(_CHUNK_BYTES):
                await asyncio.sleep(0.05)

        (task := asyncio.create_task(discard())).add_done_callback(lambda _: channel.close())
        self._lingering = [*(each for each in self._lingering if not each.done()), task]
        if len(self._lingering) > _MOST_LINGERING:
            self._lingering.pop(0).cancel()


async def _give(channel: Channel, given: bytes) -> None:
    with contextlib.suppress(ConnectionError):
        for start in range(0, len(given), _CHUNK_BYTES):
            await channel.write(given[start : start + _CHUNK_BYTES])


async def _read(channel: Channel, mark: bytes, output: _Output, flood: int) -> int | None:
    """The status. None if there is too much output before it."""
    held, whole = b"", len(mark) + 3
    try:
        while output.size <= flood:
            if not (chunk := await channel.reader.read(_CHUNK_BYTES)):
                return KILLED
            held += chunk
            if 0 <= (at := held.find(mark)) <= len(held) - whole:
                held, status = held[:at], held[at + len(mark) : at + whole]
                return int(status) if status.strip().isdigit() else KILLED
            output.add(held[:-whole])
            held = held[-whole:]
        return None
    finally:
        output.add(held)
