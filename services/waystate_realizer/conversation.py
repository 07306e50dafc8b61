"""A step with tools: one call to the model, with the conversation as it happened."""

import itertools
from collections.abc import Sequence
from typing import Any

from waystate.calls import call_text
from waystate.errors import ContextOverflow
from waystate.model import shortening
from waystate.model.records import Reply
from waystate.operators import Consultation
from waystate.v1.operators_pb2 import ReactRequest, RealizeRequest
from waystate.v1.origin_pb2 import ChatMessage

SHORT_REPLY_TOKENS = 1024
"""For a small model or one in training, which may go on repeating itself until its context is full."""


async def step(model: Consultation, request: RealizeRequest | ReactRequest) -> dict[str, Any]:
    """The fields of the response."""
    chat, cuts = list(request.conversation), list[str]()
    while True:
        if request.held_back:
            told = model.text("changed", calls=list(map(call_text, request.held_back)))
        else:
            told = _news(model, request, chat) if isinstance(request, RealizeRequest) else ""
        asides = [ChatMessage(role="system", content=told)] if told else []
        try:
            reply = await _ask(model, request, [*chat, *asides])
        except ContextOverflow:
            if not (shorter := shortening.conversation(chat)):
                raise
        else:
            # In training, each call that a step makes is scored as a reply of its own.
            is_cramped = reply.fills_context and not cuts and not request.call.policy.model
            if not (is_cramped and (shorter := shortening.conversation(chat))):
                break
        chat, cuts = shorter[0], [*cuts, shorter[1]]
    for cut in dict.fromkeys(cuts):
        model.note(cut)
    if reply.limit:
        return {"limit": reply.limit}
    call = reply.call
    said: dict[str, Any] = (
        {"calls": call.tool_calls, "thought": call.reply} if call.tool_calls else {"action": call.reply}
    )
    said |= {"attachment": call.attachment} if call.HasField("attachment") else {}
    return said | ({"shortened": chat} if cuts else {}) | ({"told": told} if told else {})


async def _ask(model: Consultation, request: RealizeRequest | ReactRequest, chat: list[ChatMessage]) -> Reply:
    first = chat[0].content
    opening = "" if request.opening == first else request.opening
    *system, question = model.prompt("call", goal=first, opening=opening, state=None)
    question.images.extend(chat[0].images)
    messages = [*(m for m in system if m.content), chat[0] if question.content == first.strip() else question]
    is_short = model.spec.is_aided or request.call.policy.model
    reply = await model.ask(
        [*messages, *chat[1:]],
        lambda reply: reply,
        max_tokens=SHORT_REPLY_TOKENS if is_short else None,
        tools=request.tools,
        converses=True,
    )
    assert reply
    return reply


def _news(model: Consultation, request: RealizeRequest, chat: Sequence[ChatMessage]) -> str:
    """What the plan has to say, unless it was the last thing said since the user spoke."""
    since = itertools.takewhile(lambda message: message.role != "user", reversed(chat))
    told = next((message.content for message in since if message.role == "system"), "")
    is_ordered = model.spec.is_aided and "milestone" not in model.spec.realizer.prompts
    text = model.text("order" if is_ordered else "milestone", told=told)
    return "" if text == told else text
