"""A completion as server-sent events. Text goes out as it is drawn, once nothing that follows can take it back."""

import asyncio
import itertools
import json
import re
from collections.abc import AsyncIterator, Callable
from typing import Any

from aiohttp import web

from waystate.gateway.apis.translation import Refusal, Translation
from waystate.v1.origin_pb2 import Answered, ChatMessage
from waystate_model import translating
from waystate_model.chat_request import ChatRequest

_POLL_SECONDS = 0.05
_POLLS_PER_SIGN_OF_LIFE = 100
_UNSETTLED = 4
"""Characters at the end of a text that the next token may change, by ending a character or closing up a space."""
_MAY_BEGIN_A_CALL = re.compile(r"\A\s|[<\[{`]")
_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache"}
_FAILED = "The model failed."

Json = dict[str, Any]


async def stream(
    http: web.Request,
    request: ChatRequest,
    head: Json,
    whole: "asyncio.Task[Json]",
    so_far: Callable[[], dict[int, str]],
) -> web.StreamResponse:
    """`so_far` gives the text of each choice that has begun."""
    response = web.StreamResponse(headers=_HEADERS)
    sent = [0] * request.n

    async def send(*choices: Json, **more: Any) -> None:
        chunk = head | {"object": "chat.completion.chunk", "choices": choices} | more
        await response.write(f"data: {json.dumps(chunk)}\n\n".encode())

    await response.prepare(http)
    for index in range(request.n):
        await send({"index": index, "delta": {"role": "assistant"}, "finish_reason": None})
    async for _ in _polls(response, whole):
        for index, text in so_far().items():
            if new := _settled(text, request)[sent[index] :]:
                await send({"index": index, "delta": {"content": new}, "finish_reason": None})
                sent[index] += len(new)
    if failure := whole.exception():  # Or the client would see only a lost connection.
        await response.write(f"data: {json.dumps({'error': {'message': _FAILED, 'code': 500}})}\n\n".encode())
        raise failure
    answer = whole.result()
    for choice in answer["choices"]:
        message = choice.pop("message")
        calls = [call | {"index": index} for index, call in enumerate(message.get("tool_calls", ()))]
        rest = message["content"] and message["content"][sent[choice["index"]] :]
        delta = {"content": rest, "reasoning": message["reasoning"], "tool_calls": calls or None}
        await send(choice | {"delta": delta}, prompt_token_ids=answer["prompt_token_ids"])
    if request.stream_options.include_usage:
        await send(usage=answer["usage"])
    await response.write_eof(b"data: [DONE]\n\n")
    return response


async def stream_translated(
    http: web.Request,
    request: ChatRequest,
    translation: Translation,
    whole: "asyncio.Task[Json]",
    so_far: Callable[[], dict[int, str]],
) -> web.StreamResponse:
    await (response := web.StreamResponse(headers=_HEADERS)).prepare(http)
    async for _ in _polls(response, whole):
        reply = ChatMessage(content=_settled(so_far().get(0, ""), request))
        await response.write(translation.events_so_far(Answered(model=request.model, reply=reply)))
    if failure := whole.exception():
        await response.write(translation.error_event(Refusal(_FAILED, status=500)))
        raise failure
    await response.write_eof(translation.events(translating.answered(request.model, whole.result())))
    return response


async def _polls(response: web.StreamResponse, whole: "asyncio.Task[Json]") -> AsyncIterator[None]:
    for polls in itertools.count(1):
        if (await asyncio.wait([whole], timeout=_POLL_SECONDS))[0]:
            return
        yield
        if not polls % _POLLS_PER_SIGN_OF_LIFE:
            await response.write(b": working\n\n")


def _settled(text: str, request: ChatRequest) -> str:
    text = text[: max(len(text) - _UNSETTLED - max(map(len, request.stop), default=0), 0)]
    return _MAY_BEGIN_A_CALL.split(text, maxsplit=1)[0].rstrip() if request.tools else text
