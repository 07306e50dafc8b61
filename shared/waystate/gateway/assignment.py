"""What somebody's own agent is given at its start."""

from typing import Self

from waystate import images
from waystate.model import tool_use
from waystate.v1.gateway_pb2 import RunAgentRequest
from waystate.v1.origin_pb2 import ChatMessage


class Assignment(str):
    """The text that a command gets on standard input. For a function, its parts are attributes too."""

    goal: str
    instructions: str
    opening: str
    """What the environment showed at the start."""
    messages: list[dict[str, str]]
    """The conversation with the user, which ends with the goal."""
    images: list[str]
    """The task's, as data URLs."""
    base_url: str
    api_key: str
    mcp_url: str

    @classmethod
    def of(cls, request: RunAgentRequest, base_url: str, api_key: str, mcp_url: str) -> Self:
        said = [*request.earlier, ChatMessage(role="user", content=request.goal)]
        parts = (
            [request.opening, tool_use.transcript(said)]
            if request.earlier
            else [request.goal, request.opening]
        )
        self = cls("\n\n".join(filter(None, [request.instructions, *parts])))
        self.goal, self.instructions, self.opening = request.goal, request.instructions, request.opening
        self.messages = [{"role": message.role, "content": message.content} for message in said]
        data = {image.sha256: image for image in request.call.images}
        self.images = [images.data_url(data[image.sha256]) for image in request.images]
        self.base_url, self.api_key, self.mcp_url = base_url, api_key, mcp_url
        return self
