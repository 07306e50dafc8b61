"""A call of somebody's own agent: which weights answer it, and with whose settings."""

import copy
import json

from waystate import calls
from waystate.errors import BadInput, ContextOverflow
from waystate.model import prompts
from waystate.operators import Consultation
from waystate.v1.operators_pb2 import Policy, RelayRequest
from waystate.v1.origin_pb2 import Answered, Asked, ChatMessage, Controls, ModelCall
from waystate_realizer.conversation import SHORT_REPLY_TOKENS

_RANGES = {"temperature": (0, 2), "top_p": (1e-6, 1)}


async def answer(model: Consultation, request: RelayRequest) -> Answered:
    if not request.asked.messages:
        raise BadInput("the agent's request has no messages")
    asked = copy.copy(request.asked)
    if request.frozen:
        _freeze(model)
    elif request.strategy and (told := model.text("strategy")):
        _tell(asked, told)
    notes = _choose_sampling(model, asked.controls)
    notes += _free(asked) if model.answering.record_tokens else []
    limit = min(filter(None, (asked.controls.max_tokens, model.model.max_tokens)), default=None)
    if limit and limit < asked.controls.max_tokens:
        notes.append("the agent's limit on a reply was lowered to model.max_tokens")
    model.model = model.model.model_copy(update={"max_tokens": None})
    try:
        call = await model.ask(
            list(asked.messages),
            lambda reply: reply.call,
            max_tokens=limit or (SHORT_REPLY_TOKENS if model.policy.model else None),
            stop=[stop for stop in asked.controls.stop if stop],
            tools=list(asked.tools),
            converses=True,
            controls=asked.controls,
        )
    except ContextOverflow as error:
        return Answered(model=model.answering.name, overflow=str(error))
    assert call
    if model.policy.model and not limit and call.finish_reason == "length":
        notes.append(
            f"in training, a reply is cut at {SHORT_REPLY_TOKENS:,} tokens; model.max_tokens changes that"
        )
    if asked.model not in ("", call.model, model.model.name):
        notes.append("the run's model answered in place of the one that the agent named")
    for note in notes:
        model.note(note)
    return _answered(call, len(asked.messages))


def _freeze(model: Consultation) -> None:
    """As for a role that is not trained, unless the spec itself says `frozen: false`."""
    own, runs = model.spec.realizer.model.frozen, model.spec.model.frozen
    frozen = (runs if own is None else own) is not False
    model.model = model.model.model_copy(update={"frozen": frozen, "record_tokens": False})
    model.policy = Policy()


def _tell(asked: Asked, text: str) -> None:
    if (first := asked.messages[0]).role == "system":
        first.content += f"\n\n{text}" if first.content else text
    else:
        asked.messages.insert(0, ChatMessage(role="system", content=text))


def _choose_sampling(model: Consultation, controls: Controls) -> list[str]:
    given = {name: getattr(controls, name) for name in _RANGES if controls.HasField(name)}
    seed = controls.seed if controls.HasField("seed") else model.seed
    if model.policy.model or model.spec.agent_options.sampling == "run":
        differs = seed != model.seed or any(getattr(model.model, name) != given[name] for name in given)
        return ["the run's temperature, top-p and seed were used in place of the agent's"] * differs
    taken = {name: min(max(_RANGES[name][0], given[name]), _RANGES[name][1]) for name in given}
    # All three APIs sample by default, and an agent that asks several times relies on that.
    usual = {"temperature": model.model.temperature or 1}
    model.model, model.seed = model.model.model_copy(update=usual | taken), seed
    is_moved = taken != given or controls.seed != controls.seed % 2**31
    return ["the agent's temperature, top-p or seed was brought into the range that servers take"] * is_moved


def _free(asked: Asked) -> list[str]:
    """The learner cannot reproduce a grammar. The prompt is the one that `waystate serve model` would render."""
    controls = asked.controls
    wanted = json.loads(controls.response_format or "{}")
    if shape := wanted.get("json_schema"):
        chat = prompts.with_schema(
            asked.messages[:1], shape.get("schema") or {}, shape.get("description") or ""
        )
        del asked.messages[0]
        for message in reversed(chat):
            asked.messages.insert(0, message)
    if controls.tool_choice == "none":
        del asked.tools[:]
    bound = {
        "tool_choice": controls.tool_choice == "required",
        "limit of one call": controls.one_call and asked.tools,
        "strict tools": controls.strict_tools and asked.tools,
        "response format": wanted.get("type", "text") != "text",
    }
    controls.tool_choice = controls.tool = controls.response_format = ""
    controls.one_call = False
    del controls.strict_tools[:]
    return [
        f"a reply whose tokens are recorded is drawn freely, without the agent's {name}"
        for name, is_asked in bound.items()
        if is_asked
    ]


def _answered(call: ModelCall, turn: int) -> Answered:
    reply = ChatMessage(
        role="assistant",
        content=call.reply,
        tool_calls=calls.identified(call.tool_calls, turn),
        attachment=call.attachment if call.HasField("attachment") else None,
    )
    ending = "tool_calls" if call.tool_calls else "stop"
    return Answered(
        model=call.model,
        reply=reply,
        finish_reason="length" if call.finish_reason == "length" else ending,
        prompt_tokens=call.prompt_tokens,
        cached_tokens=call.cached_tokens,
        completion_tokens=call.completion_tokens,
        thinking_tokens=call.thinking_tokens,
    )
