"""Running agents, each with a key of its own, and passing what they ask on to their episodes."""

import asyncio
import itertools
import os
import secrets
import shlex
import shutil
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from waystate import copies, images, plugins
from waystate.bus import ending
from waystate.environments.datasets import digests
from waystate.environments.hosting.forking import Families
from waystate.environments.hosting.hosts import Host
from waystate.errors import BadInput, Exhausted, one_line
from waystate.gateway.assignment import Assignment
from waystate.gateway.child import Order
from waystate.gateway.confined import Confined
from waystate.gateway.process import AgentProcess
from waystate.spec import confinement, stored_spec
from waystate.spec.own_agents import OwnAgent, words
from waystate.system import resources
from waystate.v1 import gateway_pb2 as gateway
from waystate.v1.origin_pb2 import Answered, Asked, ToolCall
from waystate.v1.world_pb2 import Tool

if TYPE_CHECKING:
    from waystate.gateway.front import Access, Front

_PULSE_SECONDS = 1


def check(agent: OwnAgent, allowed: Sequence[str] | None = None) -> None:
    """Refuse one that is not here, or not `allowed`. None allows any."""
    if agent.kind == "installed":
        if agent.target not in (known := plugins.installed("agents")):
            cure = (
                f"choose from {', '.join(known)}"
                if known
                else "add it to the entry point group waystate.agents"
            )
            raise BadInput(f"no agent {one_line(agent.target, 60)!r} is installed; {cure}")
    elif agent.kind == "file":
        confinement.command(shlex.quote(str(agent)), allowed, "gateway")
        if not Path(agent.target).is_file():
            raise BadInput(f"there is no file {one_line(agent.target, 200)}; check --agent")
    elif not shutil.which(program := words(confinement.command(agent.target, allowed, "gateway"))[0]):
        raise BadInput(f"there is no program {one_line(program, 200)!r} to start as the agent; check --agent")


class _Line:
    """An episode, as the front sees it. The agent never hears of a failure here, which it might take for its own."""

    def __init__(self, line: gateway.Line, answer: Callable[[Any], Awaitable[Any]]) -> None:
        self.failure = asyncio.Future[Exception]()
        self._lacked, self._has_gone_on = "", False
        self._line = gateway.Line(runner=line.runner, episode=line.episode, start=secrets.token_hex(8))
        self._answer, self._numbers, self._errors = answer, itertools.count(), ""

    async def pulse(self, errors: str) -> None:
        news, self._errors = errors if errors != self._errors else "", errors
        await self._answer(gateway.PulseRequest(line=self._line, errors=news))

    async def ask(self, asked: Asked) -> Answered:
        self._has_gone_on = True
        (request := gateway.AskModelRequest()).asked.CopyFrom(asked)
        if shown := {image.sha256: image for message in asked.messages for image in message.images}:
            copies.extend(request.call.images, shown.values())
            images.strip(request.asked, shown)
        response: gateway.AskModelResponse = await self._send(request)
        return response.answered

    async def tools(self) -> Sequence[Tool]:
        response: gateway.ListToolsResponse = await self._send(gateway.ListToolsRequest())
        return response.tools

    async def call(self, call: ToolCall) -> gateway.CallToolResponse:
        response: gateway.CallToolResponse = await self._send(gateway.CallToolRequest(tool_call=call))
        return response

    def lacks(self, what: str) -> None:
        self._lacked, self._has_gone_on = what, False

    def unsupported(self, errors: str) -> str:
        """What the agent may have failed for want of. If it went on without that, its errors must name it."""
        return self._lacked if not self._has_gone_on or self._lacked in errors else ""

    async def _send(self, request: Any) -> Any:
        request.line.CopyFrom(self._line)
        request.call.id = f"{self._line.start}/{next(self._numbers)}"
        try:
            return await self._answer(request)
        except Exception as error:
            if not self.failure.done():
                self.failure.set_result(error)
        return await asyncio.Future()


class Gateway:
    def __init__(self, allowed: Sequence[str] | None = None, *, sandbox: Host | None = None) -> None:
        """With `allowed`, specs are other people's, and may name only those commands and installed agents.

        With `sandbox`, agents run in that environment's sandbox.
        """
        self._allowed, self._sandbox = allowed, sandbox
        self._front: Front | None = None
        self._families = Families()

    async def aclose(self) -> None:
        self._families.close()
        if self._front:
            await self._front.aclose()

    async def run(
        self, request: gateway.RunAgentRequest, answer: Callable[[Any], Awaitable[Any]]
    ) -> gateway.RunAgentResponse:
        if not (agent := stored_spec(request.call.spec).own_agent):
            raise BadInput("the spec names none of your own agents, so a gateway has nothing to start")
        if not self._sandbox:
            check(agent, self._allowed)
        if request.images and agent.kind == "command":
            raise BadInput(
                "this task has images, which standard input cannot carry; use --agent FILE.py:FUNCTION"
            )
        from waystate.gateway.front import Front  # Every run has a gateway, and few need its server.

        self._front = self._front or Front()
        line = _Line(request.line, answer)
        if self._sandbox:
            async with self._front.admitting(line, has_tools=request.has_tools) as access:
                return await _watched(Confined(self._sandbox), _order(request, access), line)
        version = digests.stamp(Path(agent.target)) if agent.kind == "file" else ""  # Its imports may change.
        try:
            with self._families.lent(f"{agent} {version}") as family:
                async with (
                    self._front.admitting(line, has_tools=request.has_tools) as access,
                    AgentProcess.forked(agent, family) as process,
                ):
                    return await _watched(process, _order(request, access), line)
        except OSError as error:
            raise Exhausted(f"waystate {lack}") if (lack := resources.shortage(error)) else error from None


async def _watched(process: AgentProcess | Confined, order: Order, line: _Line) -> gateway.RunAgentResponse:
    await line.pulse("")
    running = asyncio.ensure_future(process.run(order))
    try:
        ends: list[asyncio.Future[Any]] = [running, line.failure]
        while not (await asyncio.wait(ends, timeout=_PULSE_SECONDS, return_when=asyncio.FIRST_COMPLETED))[0]:
            await line.pulse(process.errors)
    finally:
        await ending.end([running])
    if line.failure.done():
        raise line.failure.result()
    answer, failure = running.result()
    return gateway.RunAgentResponse(
        answer=answer, failure=failure, errors=process.errors, unsupported=line.unsupported(process.errors)
    )


def _order(request: gateway.RunAgentRequest, access: "Access") -> Order:
    base_url = f"{access.origin}/v1"
    # LangChain and LiteLLM have names of their own for the URLs, and prefer those.
    variables = {
        **dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), base_url),
        **dict.fromkeys(("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"), access.origin),
        **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), access.key),
        "WAYSTATE_MCP_URL": access.mcp_url,
        # Not this process's whole path, on which an environment's folder would hide the agent's own modules.
        "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
    }
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    if direct != "*":
        variables |= dict.fromkeys(("no_proxy", "NO_PROXY"), f"{direct},127.0.0.1".lstrip(","))
    return Order(Assignment.of(request, base_url, access.key, access.mcp_url), variables)
