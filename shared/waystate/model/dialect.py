"""How to put a request to one model. It starts from the provider's row, and changes with what the model refuses."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from waystate.model import tool_use
from waystate.model.providers import Provider
from waystate.model.refusals import Kind, Refusal
from waystate.spec.sections import ModelSpec
from waystate.v1.origin_pb2 import ChatMessage
from waystate.v1.world_pb2 import Tool

THINKING_TOKENS = 8192
_REQUIRED_TOKENS = 4096
_OPTIONAL = {
    "logprobs": r"(top_|\b)logprobs?\b|log prob",
    "seed": r"(random_|\b)seed\b",
    "stop": r"\bstop(_sequences)?\b",
    "top_p": r"\btop_p\b",
    "temperature": r"\btemperature\b",
    "chat_template_kwargs": r"\bchat_template",
}
"""The fields that a call can do without, least needed first, and how a refusal names each."""
_ROLES = re.compile(
    r"\broles?\b|(developer|system) (instruction|message|prompt)|non-?empty|non-whitespace", re.I
)
_SYSTEM = re.compile(r"\bsystem\b", re.I)
_TOOLS = re.compile(r"\btools?\b|tool[_ -](call|choice|use)|function[_ ]?(call|declaration)", re.I)
_LIMIT = re.compile(r"max_(completion_|new_|output_)?tokens|maxOutputTokens")
_NOTES = {
    "logprobs": "log-probabilities were not asked for",
    "seed": "the seed was not sent",
    "top_p": "model.top_p was not sent",
    "temperature": "model.temperature was not sent, so the model's default applied",
}


@dataclass(frozen=True)
class Question:
    messages: Sequence[ChatMessage]
    seed: int
    max_tokens: int | None
    """None gives the reply all the room that there is."""
    choices: Sequence[str] = ()
    stop: Sequence[str] = ()
    logprobs: bool = False
    tools: Sequence[Tool] = ()
    room: int | None = None
    """Without `max_tokens`, the tokens to ask for, since the server's own limit was too small."""


@dataclass(frozen=True)
class Dialect:
    provider: Provider
    refused: frozenset[str] = frozenset()
    """Fields of `_OPTIONAL`; "system" and "tools" for those; "asides" for later system messages; "max_tokens" for that
    name; "room" for room to think; "no limit" for a request without one."""
    thinks: bool = False

    def __or__(self, other: Self) -> Self:
        return replace(self, refused=self.refused | other.refused, thinks=self.thinks or other.thinks)

    def body(self, model: str, settings: ModelSpec, question: Question) -> tuple[dict[str, Any], list[str]]:
        """The request, and a note for each way in which it departs from what was asked."""
        messages = self._as_sent(question.messages)
        body, notes = self._wanted(model, settings, question, messages), []
        for name in _OPTIONAL:
            if name in body and (name in self.refused or name in self.provider.lacks):
                if name in _NOTES and (name, body[name]) != ("top_p", 1) and name not in settings.extra_body:
                    notes.append(_NOTES[name])
                del body[name]
        if "logprobs" in body:
            body["top_logprobs"] = 5 if question.logprobs else 0
        if question.tools and "tools" not in body and settings.native_tools:
            notes.append("the server refused the tools, so they were described in the prompt")
        if "system" in self.refused and (plain := _alternating(body["messages"])) != body["messages"]:
            body["messages"] = plain
            notes.append("the system prompt was sent as part of the first question")
        if self.gives_room(settings) and question.max_tokens:
            body["max_tokens"] += THINKING_TOKENS
            if "room" in self.refused:
                del body["max_tokens"]
            room = "the server's own limit of" if "room" in self.refused else f"{THINKING_TOKENS:,} more"
            notes.append(f"the model thinks, so each reply had {room} tokens")
        if "no limit" in self.refused and not question.max_tokens:
            body["max_tokens"] = body["max_tokens"] or _REQUIRED_TOKENS
        if len(messages) < len(question.messages):
            notes.append("each later system message was marked, and added to the message before it")
        renames = {"max_tokens": "max_completion_tokens"} if "max_tokens" in self.refused else {}
        renames |= self.provider.renames
        body = {renames.get(name, name): value for name, value in body.items()}
        for name, value in settings.extra_body.items():
            both = isinstance(value, dict) and isinstance(body.get(name), dict)
            body[name] = body[name] | value if both else value
        return {name: value for name, value in body.items() if value is not None}, notes

    def gives_room(self, settings: ModelSpec) -> bool:
        return self.thinks and not settings.max_tokens and not settings.record_tokens

    def after(
        self, refusal: Refusal, body: dict[str, Any], settings: ModelSpec, question: Question
    ) -> Self | None:
        """The next thing to try, if the refusal points to one."""
        said, suspects = refusal.message, []
        if refusal.kind == Kind.INVALID:
            if "max_tokens" in body and "max_completion_tokens" in said:
                suspects.append("max_tokens")
            sent = [name for name in _OPTIONAL if self.provider.renames.get(name, name) in body]
            suspects += [name for name in sent if re.search(_OPTIONAL[name], said, re.IGNORECASE)]
        # A template that cannot write a history of calls complains of its roles.
        in_template = refusal.kind in (Kind.INVALID, Kind.BROKEN) and _ROLES.search(said)
        if refusal.kind in (Kind.INVALID, Kind.BROKEN) and (in_template or _SYSTEM.search(said)):
            suspects += ["asides"] if any(m["role"] == "system" for m in body["messages"][1:]) else []
        if in_template and _alternating(body["messages"]) != body["messages"]:
            suspects.append("system")
        if (
            "tools" in body
            and refusal.kind in (Kind.INVALID, Kind.BROKEN)
            and (in_template or _TOOLS.search(said))
        ):
            suspects.append("tools")
        too_long = refusal.kind == Kind.OVERFLOW or (refusal.kind == Kind.INVALID and _LIMIT.search(said))
        is_limited = body.keys() & {"max_tokens", "max_completion_tokens"}
        if too_long and is_limited and self.gives_room(settings) and question.max_tokens:
            suspects.append("room")
        if refusal.kind == Kind.INVALID and too_long and not is_limited:
            suspects.append("no limit")
        # Training needs its replies drawn exactly as it asked, and the user's own fields are never dropped.
        fixed = {
            *settings.extra_body,
            *(("logprobs", "temperature", "top_p") if settings.record_tokens else ()),
        }
        found = next((name for name in suspects if name not in self.refused | fixed), None)
        return replace(self, refused=self.refused | {found}) if found else None

    def _as_sent(self, messages: Sequence[ChatMessage]) -> list[ChatMessage]:
        takes_asides = self.provider.takes_asides and not self.refused & {"asides", "system"}
        return list(messages) if takes_asides else tool_use.without_asides(messages)

    def _wanted(
        self, model: str, settings: ModelSpec, question: Question, messages: list[ChatMessage]
    ) -> dict[str, Any]:
        native = settings.native_tools and "tools" not in self.refused
        if question.tools and not native:
            messages = tool_use.written_out(messages, question.tools)
        elif question.tools:
            messages = tool_use.with_valid_names(messages, question.tools)
        body: dict[str, Any] = {
            "model": model,
            "messages": [tool_use.sent(message, self.provider.call_fields) for message in messages],
            "max_tokens": settings.max_tokens or question.max_tokens or question.room,
            "temperature": settings.temperature,
            "seed": question.seed,
        }
        if question.tools and native:
            body["tools"] = tool_use.declared(question.tools)
        # A server of one's own may default to less than 1. A hosted one may refuse it beside a temperature.
        if self.provider.constraint or (
            settings.temperature and (settings.top_p < 1 or not self.provider.hosts)
        ):
            body["top_p"] = settings.top_p
        if question.stop and not settings.max_tokens and not self.gives_room(settings):
            body["stop"] = list(question.stop)  # It would cut a model's thinking short.
        if question.logprobs or settings.record_tokens:
            body["logprobs"] = True
        if self.provider.constraint:
            body["chat_template_kwargs"] = {"enable_thinking": False}
            body["return_token_ids"] = settings.record_tokens
            if question.choices:
                body["structured_outputs"] = {"choice": list(question.choices)}
        return body


def _alternating(messages: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """The same words, in turns of the user and the assistant alone, which every chat template takes."""
    turns: list[dict[str, Any]] = []
    for message in messages:
        role = "assistant" if message["role"] == "assistant" else "user"
        if message["role"] == "tool" or "tool_calls" in message:
            turns.append(message)
        elif turns and turns[-1]["role"] == role:
            turns[-1]["content"] += f"\n\n{message['content']}"
        elif message["content"].strip():
            turns.append({"role": role, "content": message["content"]})
    return turns
