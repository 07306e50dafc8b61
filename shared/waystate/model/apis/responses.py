"""OpenAI's Responses. Nothing is stored there, so reasoning comes back encrypted, and is sent again with its turn."""

from collections.abc import Iterator

from waystate.model.apis import Json
from waystate.model.providers import Provider
from waystate.spec.abilities import Abilities

ROUTE = "responses"

LEAST_TOKENS = 16
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_ENDINGS = {"completed": "stop", "max_output_tokens": "length", "content_filter": "content_filter"}


def body(request: Json, provider: Provider, can: Abilities) -> Json:
    limit, effort = request.pop("max_tokens"), request.pop("reasoning_effort", None)
    fields = {
        "input": [item for message in request.pop("messages") for item in _items(message)],
        # Strict, which is the default here, would make every parameter a required one.
        "tools": [
            {"type": "function", **t["function"], "strict": "strict" in t["function"]}
            for t in request.get("tools", ())
        ]
        or None,
        "max_output_tokens": limit and max(limit, LEAST_TOKENS),
        "reasoning": effort and {"effort": effort},
        "include": ["reasoning.encrypted_content"] if can.thinks else None,
        "store": False,
    }
    if isinstance(choice := request.get("tool_choice"), dict):
        fields["tool_choice"] = {"type": "function", **choice["function"]}
    if wanted := request.pop("response_format", None):
        fields["text"] = {"format": {"type": wanted["type"], **wanted.get("json_schema", {})}}
    return request | fields


def piece(event: Json) -> Json:
    """The last event has the whole response."""
    kind = event.get("type")
    return event["response"] if kind in _LAST_EVENTS else {"error": event} if kind == "error" else {}


def completion(answer: Json, body: Json) -> Json:
    output, usage = answer["output"], answer.get("usage") or {}
    said, thought, calls = (
        [i for i in output if i["type"] == t] for t in ("message", "reasoning", "function_call")
    )
    said = [item for item in said if item.get("phase") == "final_answer" and not calls] or said
    message = {
        "content": "\n\n".join(
            "".join(p.get("text") or p.get("refusal", "") for p in i["content"]) for i in said
        ),
        "reasoning": "\n\n".join(
            p["text"] for i in thought for p in i.get("content") or i.get("summary") or ()
        ),
        "tool_calls": [{"id": call.get("call_id"), "function": call} for call in calls],
    }
    ending = _ENDINGS.get(
        (answer.get("incomplete_details") or {}).get("reason") or answer["status"], "interrupted"
    )
    counts = {key.replace("input", "prompt").replace("output", "completion"): usage[key] for key in usage}
    choice = {"message": message, "finish_reason": "tool_calls" if calls and ending == "stop" else ending}
    # A call's arguments are in the journal already. Reasoning is refused with a status, or with nothing after it.
    omitted = {"function_call": "arguments", "reasoning": "status"}
    attached = [{key: item[key] for key in item if key != omitted.get(item["type"])} for item in output]
    return answer | {"choices": [choice], "usage": counts, "attached": attached if said or calls else None}


def _items(message: Json) -> Iterator[Json]:
    content = message["content"] or ""
    if images := [
        {"type": "input_image", "image_url": url, "detail": "auto"} for url in message.get("images", ())
    ]:
        content = [{"type": "input_text", "text": content}, *images]
    calls = (
        {"type": "function_call", "call_id": c["id"], **c["function"]} for c in message.get("tool_calls", ())
    )
    if "attached" in message:  # Somebody's own agent may have dropped a call.
        made = sum(item["type"] == "function_call" for item in message["attached"])
        if made != len(message.get("tool_calls", ())):
            message["stale"] = message.pop("attached")
    if message["role"] == "tool":
        yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": content}
    elif "attached" in message:
        yield from (i | next(calls) if i["type"] == "function_call" else i for i in message["attached"])
    elif content or "tool_calls" not in message:
        yield {"type": "message", "role": message["role"], "content": content}
    yield from calls
