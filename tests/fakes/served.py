"""An episode behind the gateway's front, which says what a test tells it to."""

import asyncio
import contextlib

import anthropic
import httpx2
import openai

from waystate.gateway.front import Front
from waystate.v1.gateway_pb2 import CallToolResponse
from waystate.v1.origin_pb2 import Answered, ChatMessage

GO = [{"role": "user", "content": "Go."}]
BODIES = {
    "/v1/chat/completions": {"model": "m", "messages": GO},
    "/v1/responses": {"model": "m", "input": GO},
    "/v1/messages": {"model": "m", "messages": GO, "max_tokens": 9},
}


def answer(text="", calls=(), finish_reason=None):
    return Answered(
        model="real",
        reply=ChatMessage(role="assistant", content=text, tool_calls=calls),
        finish_reason=finish_reason or ("tool_calls" if calls else "stop"),
        prompt_tokens=10,
        cached_tokens=4,
        completion_tokens=3,
    )


class Episode:
    """Unless it has an `answered`, its reply is the number of the call."""

    def __init__(self):
        self.asked, self.called, self.lacked, self.offered = [], [], [], []
        self.answered, self.result, self.cancelled = None, CallToolResponse(), 0
        self.gate = asyncio.Event()
        self.gate.set()

    async def ask(self, asked):
        self.asked.append(asked)
        return await self._held(self.answered or answer(str(len(self.asked))))

    async def tools(self):
        return self.offered

    async def call(self, call):
        self.called.append(call)
        return await self._held(self.result)

    def lacks(self, what):
        self.lacked.append(what)

    async def _held(self, result):
        try:
            await self.gate.wait()
        except asyncio.CancelledError:
            self.cancelled += 1
            raise
        return result


@contextlib.asynccontextmanager
async def admitted(has_tools=False):
    """The episode, with clients that have its key. The SDKs hold each reply to their own types."""
    episode, strict = Episode(), {"max_retries": 0, "_strict_response_validation": True}
    async with contextlib.aclosing(Front()) as front, front.admitting(episode, has_tools=has_tools) as access:
        origin, key = access.origin, access.key
        async with (
            openai.AsyncOpenAI(base_url=f"{origin}/v1", api_key=key, **strict) as episode.openai,
            anthropic.AsyncAnthropic(base_url=origin, api_key=key, **strict) as episode.anthropic,
            httpx2.AsyncClient(base_url=origin, headers={"api-key": key}, timeout=60) as episode.http,
        ):
            episode.front, episode.access = front, access
            yield episode
