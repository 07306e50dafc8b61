"""Responses and Messages, answered as the same request to Chat Completions would be."""

import json
from typing import Any

from waystate.gateway.apis.chat import spelt
from waystate.gateway.apis.translation import Refusal
from waystate.v1.origin_pb2 import Answered, Asked, ChatMessage, ToolCall
from waystate_model.chat_request import ChatRequest

_ASKS_FOR_NOTHING = {"thinking": {"type": "disabled"}, "effort": "none"}


def chat_request(asked: Asked) -> ChatRequest:
    controls = asked.controls
    unused = json.loads(controls.others or "{}")
    unused |= {"effort": controls.effort} if controls.effort else {}
    unused = ({"image": True} if any(message.images for message in asked.messages) else {}) | unused
    for name, value in unused.items():
        if value != _ASKS_FOR_NOTHING.get(name):
            is_group = name in ("text", "reasoning", "output_config")
            place = f"{name}.{next(iter(value))}" if is_group and isinstance(value, dict) else name
            raise Refusal(f"{place}: this server would ignore that field", place)
    functions = [
        {"name": tool.name, "description": tool.description, "parameters": json.loads(tool.parameters)}
        | {"strict": tool.name in controls.strict_tools}
        for tool in asked.tools
    ]
    chosen = controls.tool and {"type": "function", "function": {"name": controls.tool}}
    return ChatRequest.model_validate(
        {name: getattr(controls, name) for name in ("temperature", "top_p") if controls.HasField(name)}
        | {
            "model": asked.model,
            "messages": [spelt(said) | {"tool_call_id": said.tool_call_id} for said in asked.messages],
            "tools": [{"function": function} for function in functions],
            "tool_choice": chosen or controls.tool_choice or None,
            "parallel_tool_calls": not controls.one_call,
            "response_format": json.loads(controls.response_format or "null"),
            "max_tokens": controls.max_tokens or None,
            "stop": list(controls.stop),
        }
    )


def answered(model: str, completion: dict[str, Any]) -> Answered:
    choice, usage = completion["choices"][0], completion["usage"]
    calls = [ToolCall(id=call["id"], **call["function"]) for call in choice["message"].get("tool_calls", ())]
    return Answered(
        model=model,
        reply=ChatMessage(role="assistant", content=choice["message"]["content"], tool_calls=calls),
        finish_reason=choice["finish_reason"],
        prompt_tokens=usage["prompt_tokens"],
        cached_tokens=usage["prompt_tokens_details"]["cached_tokens"],
        completion_tokens=usage["completion_tokens"],
    )
