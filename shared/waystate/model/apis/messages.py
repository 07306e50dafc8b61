"""Anthropic's Messages.

It refuses a block of thinking if anything before it has changed since, so each is kept with a hash of all that.
"""

import hashlib
from itertools import pairwise

from pydantic_core import to_json

from waystate.calls import arguments_of
from waystate.model import tool_use
from waystate.model.apis import Json
from waystate.model.providers import Provider
from waystate.spec.abilities import Abilities
from waystate.v1.origin_pb2 import ToolCall

ROUTE = "messages"

_ENDINGS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "refusal": "content_filter",
}
_EMPTY = [{"type": "text", "text": "(empty)"}]


def body(request: Json, provider: Provider, can: Abilities) -> Json:
    chat, system = request["messages"], list[Json]()
    while chat[0]["role"] == "system" and chat[1:]:
        system += _blocks(chat.pop(0))
    if system and can.cache_marks:
        system[-1]["cache_control"] = tool_use.CACHE_MARK
    tools = [
        {"name": f["name"], "description": f["description"], "input_schema": f["parameters"]}
        | ({"strict": True} if "strict" in f else {})
        for f in (tool["function"] for tool in request.get("tools", ()))
    ]
    start, controls = {"system": system or None, "tools": tools or None}, _controls(request)
    _place_asides(chat, anywhere=can.system == "anywhere")
    return request | start | {"messages": _turns(chat, start)} | controls


def _controls(request: Json) -> Json:
    """Takes them out of the request."""
    output = {"effort": effort} if (effort := request.pop("reasoning_effort", None)) else {}
    if wanted := request.pop("response_format", {}).get("json_schema"):
        described = {"description": wanted["description"]} if wanted.get("description") else {}
        output["format"] = {"type": "json_schema", "schema": described | wanted.get("schema", {})}
    if isinstance(choice := request.pop("tool_choice", None), dict):
        choice = {"type": "tool", "name": choice["function"]["name"]}
    elif choice:
        choice = {"type": "any" if choice == "required" else choice}
    if not request.pop("parallel_tool_calls", True):
        choice = (choice or {"type": "auto"}) | {"disable_parallel_tool_use": True}
    return {
        "output_config": output or None,
        "tool_choice": choice,
        "stop_sequences": request.pop("stop", None),
    }


def _place_asides(chat: list[Json], *, anywhere: bool) -> None:
    """A later system message may stand only between a turn of the user's and one of the model's."""
    roles = ["", *(message["role"] for message in chat), "assistant"]
    for before, message, after in zip(roles, chat, roles[2:], strict=False):
        if message["role"] == "system" and not (
            anywhere and before in ("user", "tool") and after == "assistant"
        ):
            message |= {"role": "user", "content": tool_use.ASIDE.format(message["content"])}


def _turns(chat: list[Json], start: Json) -> list[Json]:
    turns, before, hashed = list[Json](), hashlib.sha256(to_json([start["system"], start["tools"]])), 0
    for message in chat:
        role, blocks = "user" if message["role"] == "tool" else message["role"], _blocks(message)
        if attached := message.get("attached"):
            before.update(b"".join(map(to_json, turns[hashed:])))
            hashed, calls = len(turns), (block for block in blocks if block["type"] == "tool_use")
            # Each null in it holds the place of a call, and somebody's own agent may have dropped one.
            is_whole = attached["content"].count(None) == len(message.get("tool_calls", ()))
            if is_whole and attached["before"] == before.hexdigest():
                blocks = [block or next(calls) for block in attached["content"]]
            else:
                message["stale"] = True
        if not turns or turns[-1]["role"] != role:
            turns.append({"role": role, "content": []})
        turns[-1]["content"] += blocks or _EMPTY
    return turns


def piece(event: Json) -> Json:
    if "index" in event:
        delta = {key: value for key, value in event.get("delta", {}).items() if key != "type"}
        return {"content": [{"index": event["index"], **event.get("content_block", delta)}]}
    return event.get("message") or {**event.get("delta", {}), "usage": event.get("usage")}


def completion(answer: Json, body: Json) -> Json:
    blocks = [{key: block[key] for key in block if key != "index"} for block in answer["content"]]
    calls = [
        {
            "id": b.get("id"),
            "function": {"name": b["name"], "arguments": b.get("partial_json") or b["input"] or "{}"},
        }
        for b in blocks
        if b["type"] == "tool_use"
    ]
    usage, ending = answer.get("usage") or {}, answer.get("stop_reason") or "interrupted"
    read, written = (usage.get(f"cache_{name}_input_tokens") or 0 for name in ("read", "creation"))
    thought = (usage.get("output_tokens_details") or {}).get("thinking_tokens")
    counts = {
        "prompt_tokens": (usage.get("input_tokens") or 0) + read + written,
        "prompt_tokens_details": {"cached_tokens": read, "cache_write_tokens": written},
        "completion_tokens": usage.get("output_tokens"),
        "completion_tokens_details": {"reasoning_tokens": thought},
    }
    choice = {
        "message": {"content": blocks, "tool_calls": calls},
        "finish_reason": _ENDINGS.get(ending, ending),
    }
    attached = None
    if any(block["type"].endswith("thinking") for block in blocks):
        before = to_json([body.get("system"), body.get("tools")]) + b"".join(map(to_json, body["messages"]))
        kept = [None if b["type"] == "tool_use" else b for b in blocks if b.get("text", ".").strip()]
        attached = {"before": hashlib.sha256(before).hexdigest(), "content": kept}
    return answer | {"choices": [choice], "usage": counts, "attached": attached}


def _blocks(message: Json) -> list[Json]:
    text, ends = message["content"] or "", message.get("lasting", ())
    blocks: list[Json] = [{"type": "text", "text": text[a:b]} for a, b in pairwise([0, *ends, len(text)])]
    if ends:  # The cache holds whole blocks, so each earlier end stays the end of one.
        blocks[-2]["cache_control"] = tool_use.CACHE_MARK
    blocks = [block for block in blocks if block["text"].strip()]  # A blank one is refused.
    for url in message.get("images", ()):
        kind, _, data = url.removeprefix("data:").partition(";base64,")
        blocks.append({"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}})
    if message["role"] == "tool":
        return [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": blocks}]
    for call in message.get("tool_calls", ()):
        name, arguments = call["function"]["name"], arguments_of(ToolCall(**call["function"]))
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
    return blocks
