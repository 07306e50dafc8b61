"""Ollama drops the oldest messages of a prompt that is too long, and its OpenAI route cannot be told not to."""

import json
from typing import Any

from waystate.model.refusals import Kind, Refusal
from waystate.model.transport import Transport

FINGERPRINT = "fp_ollama"

_SURE_TO_FIT_CHARS = 1000


async def require_fit(transport: Transport, body: dict[str, Any]) -> None:
    """Its own route can refuse such a prompt. One that fits is in its cache by now, so asking costs one token."""
    text = json.dumps({"messages": body["messages"], "tools": body.get("tools")})
    if len(text) < _SURE_TO_FIT_CHARS:
        return
    prompt = json.loads(text)
    for message in prompt["messages"]:
        for call in message.get("tool_calls", ()):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    strict = {"model": body["model"], "truncate": False, "stream": False, "options": {"num_predict": 1}}
    try:
        await transport.send("../api/chat", prompt | strict)
    except Refusal as refusal:
        if refusal.kind == Kind.OVERFLOW:
            raise
