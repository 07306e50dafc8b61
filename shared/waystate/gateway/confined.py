"""One start of an agent inside its episode's sandbox, as the gateway sees it."""

import asyncio
from typing import Any
from urllib.parse import urlsplit

from waystate.agent.answers import MAX_ACTION_CHARS
from waystate.environments.hosting.hosts import Host
from waystate.environments.sandbox.agents import Launch
from waystate.errors import EnvironmentCrash
from waystate.gateway import child, process

_POLL_SECONDS = 0.05
_LEADING = ("OPENAI_", "ANTHROPIC_", "WAYSTATE_")
"""The variables that lead to the gateway. The others are about the host."""


class Confined:
    """The environment takes one call at a time, and the agent may use its tools. So no call waits for the agent."""

    def __init__(self, environment: Host) -> None:
        self._environment = environment
        self.errors = ""

    async def run(self, order: child.Order) -> tuple[str, str]:
        """As `AgentProcess.run`. If this is cancelled, the agent ends with its sandbox."""
        given = order.assignment
        variables = {name: value for name, value in order.variables.items() if name.startswith(_LEADING)}
        port = urlsplit(given.base_url).port
        assert port
        await self._call(
            "_start_agent", Launch(str(given), variables | process.QUIET, port, 4 * MAX_ACTION_CHARS)
        )
        try:
            while not (ending := await self._call("_agents_ending")):
                await asyncio.sleep(_POLL_SECONDS)
        except EnvironmentCrash as error:
            return "", f"lost its sandbox: {error}"
        self.errors = ending.errors
        return process.outcome(ending.status, ending.answer, is_printed=True)

    async def _call(self, method: str, *arguments: object) -> Any:
        """A call that is given up would leave its reply to the next."""
        return await asyncio.shield(self._environment.call(method, *arguments))
