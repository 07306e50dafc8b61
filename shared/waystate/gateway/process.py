"""One start of an agent, as the gateway sees it: a process, its answer and the end of its error output."""

import asyncio
import contextlib
import os
import pickle
import signal
import socket
from collections.abc import AsyncIterator
from typing import BinaryIO

from waystate.agent.answers import MAX_ACTION_CHARS
from waystate.environments.hosting import forking, variables
from waystate.errors import BadInput, EnvironmentFailure, one_line
from waystate.gateway import child
from waystate.spec.own_agents import OwnAgent

QUIET = {"OPENAI_AGENTS_DISABLE_TRACING": "1", "PYTHONUNBUFFERED": "1"}
"""The OpenAI Agents SDK would send each conversation to OpenAI, whoever serves its model."""

_OPEN_SECONDS = 120
_ERROR_BYTES = 1500
_DRAIN_SECONDS = 2


class _Pipe(asyncio.Protocol):
    """Keeps the end of what comes through."""

    def __init__(self, most: int) -> None:
        self.data, self.is_cut, self.closed = bytearray(), False, asyncio.Event()
        self._most = most

    async def reading(self, file: BinaryIO) -> asyncio.BaseTransport:
        return (await asyncio.get_running_loop().connect_read_pipe(lambda: self, file))[0]

    def data_received(self, data: bytes) -> None:
        self.data += data
        self.is_cut |= len(self.data) > self._most
        del self.data[: -self._most]

    def connection_lost(self, _: Exception | None) -> None:
        self.closed.set()

    @property
    def text(self) -> str:
        return self.data.decode(errors="replace")


class AgentProcess:
    def __init__(self, agent: OwnAgent, process: forking.Process) -> None:
        self._agent, self._process = agent, process
        self._answer, self._errors = _Pipe(4 * MAX_ACTION_CHARS), _Pipe(_ERROR_BYTES)

    @classmethod
    @contextlib.asynccontextmanager
    async def forked(cls, agent: OwnAgent, family: forking.Family) -> AsyncIterator["AgentProcess"]:
        """It waits for `run`. Leaving ends it, with all that it has started."""
        program = forking.Program(child.__name__, str(agent), (), _variables, _OPEN_SECONDS)
        self = cls(agent, process := await family.fork(program))
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(process.end)
            with contextlib.ExitStack() as theirs:
                ends = []
                for pipe in (self._answer, self._errors):
                    reading, writing = os.pipe()
                    theirs.callback(os.close, writing)
                    ends.append(writing)
                    file = stack.enter_context(os.fdopen(reading, "rb"))
                    stack.callback((await pipe.reading(file)).close)
                with process.writer.get_extra_info("socket").dup() as line:
                    socket.send_fds(line, [b"."], ends)
            yield self

    @property
    def errors(self) -> str:
        return "…" * self._errors.is_cut + self._errors.text.strip()

    async def run(self, order: child.Order) -> tuple[str, str]:
        """The answer, or else how it failed."""
        self._process.writer.write(pickle.dumps(order))
        status = await self._process.wait()
        await self._process.kill()  # What it has left running would hold the pipes open.
        with contextlib.suppress(TimeoutError, ConnectionError):
            async with asyncio.timeout(_DRAIN_SECONDS):
                await self._answer.closed.wait()
                await self._errors.closed.wait()
                if refusal := await self._process.reader.read():
                    raise BadInput(f"cannot start the agent {one_line(self._agent, 200)}: {refusal.decode()}")
        if status is None:
            raise EnvironmentFailure("the process that had started the agent was killed")
        text = None if self._answer.is_cut else self._answer.text
        return outcome(status, text, is_printed=self._agent.kind == "command")


def outcome(status: int, text: str | None, *, is_printed: bool) -> tuple[str, str]:
    """The answer, or else how the agent failed. `text` is None if it was too long to keep."""
    if status:
        return (
            "",
            f"ended with status {status}" if status > 0 else f"was killed ({signal.strsignal(-status)})",
        )
    if text is None or len(text) > MAX_ACTION_CHARS:
        return "", f"gave an answer of more than {MAX_ACTION_CHARS:,} characters"
    return text.removesuffix("\n").removesuffix("\r") if is_printed else text, ""


def _variables() -> dict[str, str]:
    return QUIET | variables.without_keys() | variables.listed()
