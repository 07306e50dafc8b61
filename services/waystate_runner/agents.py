"""Having a gateway on the bus run an episode's agent, and answering its calls back."""

import contextlib
import secrets
import sys
from collections.abc import AsyncIterator
from typing import Any

from waystate.bus.calls import Caller
from waystate.bus.connection import Bus
from waystate.errors import Fenced
from waystate.running.own_agent import Answer, Request
from waystate.serving.answering import answering
from waystate.serving.servicer import Servicer
from waystate.v1.gateway_pb2 import RunAgentRequest, RunAgentResponse


class RemoteAgents:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._name = secrets.token_hex(8)
        self._episodes: dict[str, Answer] = {}

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, bus: Bus, caller: Caller) -> AsyncIterator["RemoteAgents"]:
        self = cls(caller)
        async with answering(bus, Servicer("episode", self._answer, sys.maxsize), 0, self._name):
            yield self

    async def run(self, request: RunAgentRequest, answer: Answer) -> RunAgentResponse:
        """If its gateway falls silent, the call goes to another."""
        request.line.runner, request.line.episode = self._name, (name := secrets.token_hex(16))
        self._episodes[name] = answer
        try:
            response: RunAgentResponse = await self._caller.call(request)
            return response
        finally:
            del self._episodes[name]

    async def _answer(self, request: Request) -> Any:
        if not (answer := self._episodes.get(request.line.episode)):
            raise Fenced("this runner no longer has that episode")
        return await answer(request)
