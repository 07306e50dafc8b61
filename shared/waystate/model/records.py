"""From a server's completion to the call as it is journalled."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from waystate import copies
from waystate.errors import one_line
from waystate.model import tool_use, wire
from waystate.model.dialect import Question
from waystate.spec.sections import PriceSpec
from waystate.v1 import origin_pb2 as origin

_AT_THE_LIMIT = ("length", "model_length", "max_tokens")


@dataclass(frozen=True)
class Reply:
    call: origin.ModelCall
    tokens: list[wire.Token]
    """Those of the reply. Empty unless log-probabilities were asked for and the server has them."""
    limit: str = ""
    """If it was cut off, by what."""
    fills_context: bool = False


def read(completion: wire.Completion, body: dict[str, Any], question: Question) -> tuple[Reply, bool]:
    """The reply, and whether the model seems to think first."""
    choice = completion.choices[0]
    message = choice.message or wire.Message()
    text, thinking = message.parted()
    calls = list(map(_call, message.tool_calls or ())) if question.tools else []
    if question.tools and "tools" not in body and not calls:  # They were asked for as text.
        text, calls = tool_use.found_in(text)
    tokens = (choice.logprobs and choice.logprobs.content) or []
    call = origin.ModelCall(
        model=body["model"],
        tools=question.tools,
        reply=text,
        tool_calls=calls,
        thinking=thinking,
        finish_reason="length" if choice.finish_reason in _AT_THE_LIMIT else choice.finish_reason,
        revision=_revision(completion, body["model"]),
        dtype=completion.dtype,
    )
    copies.extend(call.messages, question.messages)
    _count(call, completion.usage or wire.Usage())
    for stop in question.stop:  # They may not have been sent, or heeded.
        if stop and stop in call.reply.lstrip():
            call.reply, call.finish_reason = call.reply.lstrip().partition(stop)[0], "stop"
    # Some servers show neither the thinking nor its count, only a limit that was reached with nothing said.
    thinks = (
        thinking is not None
        or call.thinking_tokens > 0
        or (not text and not calls and call.finish_reason == "length")
    )
    return Reply(call, tokens if thinking is None else _last_spelling(text, tokens)), thinks


def token_record(
    completion: wire.Completion, body: dict[str, Any], constraint: origin.Constraint
) -> origin.TokenRecord:
    choice, choices = completion.choices[0], body.get("structured_outputs", {}).get("choice")
    return origin.TokenRecord(
        prompt_ids=completion.prompt_token_ids,
        sampled_ids=choice.token_ids,
        logprobs=[token.logprob for token in (choice.logprobs and choice.logprobs.content) or []],
        temperature=body.get("temperature", 1),
        top_p=body.get("top_p", 1),
        constraint=constraint if choices else None,
        choices=choices,
    )


def charge(call: origin.ModelCall, discarded: Sequence[origin.ModelCall], price: PriceSpec) -> None:
    """The tokens of a discarded attempt were paid for too."""
    for attempt in discarded:
        for name in ("prompt_tokens", "cached_tokens", "completion_tokens", "thinking_tokens"):
            setattr(call, name, getattr(call, name) + getattr(attempt, name))
    if price.input is None or price.output is None:
        return
    if not call.prompt_tokens:
        call.adjustments.append("the server reported no token counts, so the cost leaves calls out")
        return
    cached = min(call.cached_tokens, call.prompt_tokens)
    call.cost = (
        (call.prompt_tokens - cached) * price.input
        + cached * (price.input if price.cached_input is None else price.cached_input)
        + call.completion_tokens * price.output
    ) / 1e6


def _call(call: wire.Call) -> origin.ToolCall:
    given = call.function.arguments or ""
    text = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
    return origin.ToolCall(id=call.id, name=call.function.name, arguments=text)


def _count(call: origin.ModelCall, usage: wire.Usage) -> None:
    prompt, shown = usage.prompt_tokens or 0, usage.completion_tokens or 0
    # Gemini bills its thinking, and counts it in the total alone.
    hidden = max((usage.total_tokens or 0) - prompt - shown, 0) if prompt else 0
    call.prompt_tokens, call.completion_tokens = prompt, shown + hidden
    call.cached_tokens = (usage.prompt_tokens_details or wire.Details()).cached_tokens or 0
    call.thinking_tokens = (usage.completion_tokens_details or wire.Details()).reasoning_tokens or hidden


def _revision(completion: wire.Completion, asked: str) -> str:
    parts = (completion.model if completion.model != asked else None, completion.system_fingerprint)
    return one_line(" ".join(filter(None, parts)), 200)


def _last_spelling(text: str, tokens: list[wire.Token]) -> list[wire.Token]:
    """The tokens from where `text` begins, so that no probability is taken from the thinking."""
    begin = "".join(token.token for token in tokens).rfind(text.strip()) if text.strip() else -1
    at = 0
    for index, token in enumerate(tokens if begin >= 0 else ()):
        if (at := at + len(token.token)) > begin:
            return tokens[index:]
    return []
