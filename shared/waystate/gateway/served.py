"""What the gateway's HTTP front asks of an episode."""

from collections.abc import Sequence
from typing import Protocol

from waystate.v1.gateway_pb2 import CallToolResponse
from waystate.v1.origin_pb2 import Answered, Asked, ToolCall
from waystate.v1.world_pb2 import Tool


class Served(Protocol):
    """Images are whole in both directions. A method may take very long, and raises nothing but cancellation."""

    async def ask(self, asked: Asked) -> Answered: ...

    async def tools(self) -> Sequence[Tool]: ...

    async def call(self, call: ToolCall) -> CallToolResponse: ...

    def lacks(self, what: str) -> None:
        """The agent asked for something that its API has and we lack. `what` is one sentence."""
