"""A tool environment whose tools come from MCP servers. Each episode has connections of its own.

A server's instructions follow the task's own, and a tool whose name is taken gets a suffix such as `_2`. The tools
are listed again after each step, and a change applies from the next one. A result is not checked against its
`outputSchema`.
"""

import asyncio
import dataclasses
import shlex
import shutil
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from waystate import plugins
from waystate.environments.interface import Setup
from waystate.environments.mcp import is_url
from waystate.environments.tools import environment
from waystate.environments.tools.environment import Offered, ToolEnvironment
from waystate.errors import BadInput, EnvironmentFailure, one_line

if TYPE_CHECKING:
    from waystate.environments.mcp.connection import Connection, ServerTool


class Options(environment.Options):
    servers: list[str] | str = []  # noqa: RUF012
    """Each is a URL or a command. One can also be given as mcp:SERVER."""
    only: list[str] | None = None
    """The names of the servers' tools that the model is offered. Unset: all."""


class McpEnvironment(ToolEnvironment):
    """This is `--env mcp`. Subclass it to prepare each task in `start`, or to look at the state in `score`."""

    servers: Sequence[str] = ()
    """URLs or commands, beside those of the spec. They are opened after `start`, which may set them."""
    only: Sequence[str] | None = None
    """The names of the servers' tools that the model is offered, unless the spec says."""

    _preloaded = (__name__, f"{__package__}.connection")
    probe = ToolEnvironment._call_again

    def __init__(self, setup: Setup) -> None:
        from waystate.environments.mcp import (
            connection,
        )  # Here, since `from waystate import *` needs no extra.

        self.__connect = connection.Connection
        own = type(self) is not McpEnvironment  # A subclass may have options of its own.
        ours = {
            name: value for name, value in setup.options.items() if not own or name in Options.model_fields
        }
        options = Setup(options=ours).parsed(Options)
        listed = [options.servers] if isinstance(options.servers, str) else options.servers
        self.__named = [_permitted(one.strip(), setup) for one in (setup.task, *listed) if one.strip()]
        if not self.__named and not own:
            raise BadInput(
                'give a server, as in --env "mcp:mcp-server-git" or --env mcp:http://localhost:8000/mcp'
            )
        self.__only = options.only
        self.__connections: list[Connection] = []
        self.__tools: dict[str, ServerTool] = {}
        self.__names: dict[tuple[int, str], str] = {}
        """By the server's number and its name for the tool. Within an episode, a name never passes to another."""
        self.__own: Sequence[Offered] = ()
        super().__init__(dataclasses.replace(setup, task=""))

    async def call(self, name: str, /, **arguments: Any) -> str:
        """What a server's tool returns, whether or not the model is offered it. It is for `score`."""
        if name not in self.__tools:
            raise plugins.unknown("tool", name, list(self.__tools))
        if (result := await self.__tools[name](arguments)).failed:
            raise EnvironmentFailure(f"the environment's own call to {name} failed: {one_line(result.text)}")
        return result.text

    async def release(self) -> None:
        connections, self.__connections, self.__tools = self.__connections, [], {}
        await asyncio.gather(*(connection.aclose() for connection in connections))

    async def close(self) -> None:
        await McpEnvironment.release(self)

    async def _offered(self) -> Sequence[Offered]:
        await McpEnvironment.release(self)
        own = [self.servers] if isinstance(self.servers, str) else self.servers
        self.__connections = [self.__connect(server) for server in (*self.__named, *own)]
        self.__own, self.__names = await super()._offered(), {}
        offered = await self.__listed(taken=())
        for name in set(self.__only or self.only or ()) - self.__tools.keys():
            raise plugins.unknown("tool", name, list(self.__tools))
        return offered

    async def _offered_now(self) -> Sequence[Offered]:
        """The servers are asked after every step. A notice of a change could arrive a step late, or never."""
        return await self.__listed(taken=[each.tool.name for each in self.__own])

    def _instructions_of_tools(self) -> Sequence[str]:
        return list(dict.fromkeys(connection.instructions for connection in self.__connections))

    async def __listed(self, taken: Sequence[str]) -> Sequence[Offered]:
        used, self.__tools = {*taken, *self.__names.values()}, {}
        for number, connection in enumerate(self.__connections, 1):
            for each in await connection.tools():
                if (number, each.name) not in self.__names:
                    name = each.name
                    while name in used:
                        name += f"_{number}"
                    used.add(self.__names.setdefault((number, each.name), name))
                each.tool.name = self.__names[number, each.name]
                self.__tools[each.tool.name] = each
        names = self.__only or self.only or list(self.__tools)
        return [*(self.__tools[name] for name in names if name in self.__tools), *self.__own]


def _permitted(server: str, setup: Setup) -> str:
    if is_url(server):
        return setup.reachable(server)
    if not shutil.which(program := shlex.split(setup.runnable(server))[0]):
        raise BadInput(
            f"there is no program {one_line(program, 80)!r}; install it, or give a URL with http://"
        )
    return server
