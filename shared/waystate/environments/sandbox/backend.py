"""What each kind of sandbox provides: a place, and a way to start a shell in it. `Sandbox` builds the rest on that."""

import abc
import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from waystate.environments.sandbox.settings import Settings
from waystate.errors import EnvironmentFailure


class Channel(NamedTuple):
    """To one shell in the sandbox. Its input need not have an end, since every reader knows how much to take."""

    reader: asyncio.StreamReader
    """Its output and its errors."""
    write: Callable[[bytes], Awaitable[None]]
    """Raises `ConnectionError` once nobody reads."""
    close: Callable[[], None]


def writing_to(writer: asyncio.StreamWriter) -> Callable[[bytes], Awaitable[None]]:
    async def write(data: bytes) -> None:
        writer.write(data)
        await writer.drain()

    return write


class Backend(abc.ABC):
    """The sandbox must end by itself if this process is killed. All methods run in one event loop."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.ended = asyncio.Future[EnvironmentFailure]()
        """Why the sandbox is gone. It is an `EnvironmentCrash` if what ran inside is to blame."""
        self.news = ""
        """What has been done to its processes, for the next command's output to say."""
        self.kills = 0
        """How often that was. One command takes the news, but a kill hits all that are under way."""

    @abc.abstractmethod
    async def check(self) -> None:
        """Raise `BadInput` if this machine cannot provide such a sandbox. It comes before `start`, or alone."""

    @abc.abstractmethod
    async def start(self) -> None: ...

    @abc.abstractmethod
    async def open(self, script: str, user: str | None) -> Channel:
        """Run `sh -c script`, as `user` or else as the sandbox's own."""

    @abc.abstractmethod
    async def close(self) -> None:
        """With all that is in it. It may follow a `start` that failed or was cancelled."""

    def killed_all(self, because: str) -> None:
        """No command that is opened from now on may be hit by this kill."""
        self.news = f"All the sandbox's processes were killed, because they {because}."
        self.kills += 1

    def end(self, why: EnvironmentFailure) -> None:
        """The first reason stands."""
        if not self.ended.done():
            self.ended.set_result(why)
