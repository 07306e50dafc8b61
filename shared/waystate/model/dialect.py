"""How a question is put to one model on one server."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from waystate import images
from waystate.model import fitting, providers, tool_use, wire
from waystate.model.apis import Json, chat, messages, responses
from waystate.spec.sections import ModelSpec
from waystate.v1.origin_pb2 import ChatMessage
from waystate.v1.world_pb2 import Tool

APIS = {"chat": chat, "responses": responses, "messages": messages}
_SHORT_TOKENS = 1024
"""A reply of no more than this is not streamed."""
_REQUIRED_TOKENS = 32_000
"""The limit for an API that needs one, if the server does not list the model's."""
_STALE = "some earlier thinking was not sent back, since the conversation before it had changed"
_NO_IMAGE = "\n[An image is left out here, since this model takes none.]"


@dataclass(frozen=True)
class Question:
    messages: Sequence[ChatMessage]
    seed: int
    max_tokens: int | None
    """None gives the reply all the room that there is, which a model that thinks always has."""
    choices: Sequence[str] = ()
    stop: Sequence[str] = ()
    logprobs: bool = False
    tools: Sequence[Tool] = ()
    converses: bool = False
    """The next question may go on from this one and its reply."""
    lasting: Sequence[int] = ()
    """Offsets in the last message, up to each of which the next question will repeat it."""
    room: int | None = None
    """If `max_tokens` does not apply, the tokens to ask for in place of the server's own limit."""


class Request(NamedTuple):
    body: Json
    notes: list[str]
    """One for each way in which it departs from what was asked."""
    tools: fitting.Fitting | None
    """None unless they went in the API's own field."""
    shape: frozenset[str]
    """Its model, and the kinds of thing in it that a server may lack."""


class Dialect:
    def __init__(self, provider: providers.Provider, url: str, card: wire.Card, settings: ModelSpec) -> None:
        self.provider, self.card, self.settings = provider, card, settings
        self.api, self.can = providers.stated(provider, url, card.parent or card.root or card.id, settings)
        self.source = f"{provider.name} {self.api} {card.id}"

    def headers(self, key: str) -> dict[str, str]:
        also = ["Api-Key"] * (self.provider.name == "azure") + ["X-Api-Key"] * (self.api == "messages")
        headers = {"Authorization": f"Bearer {key}"} | dict.fromkeys(also, key) if key else {}
        if self.api == "messages" and self.can.sampling:
            headers["Anthropic-Version"] = "2023-06-01"  # The SDK's own version has no temperature.
        return headers

    def request(
        self, question: Question, *, thinks: bool, streams: bool, given: Json | None = None
    ) -> Request:
        """The fields that are `given`, in the shapes of Chat Completions, replace those that it would choose."""
        can, settings = self.can, self.settings
        native = question.tools and settings.native_tools and self.card.native_tools
        tools = fitting.of(question.tools, needed=not can.any_tools) if native else None
        limit = settings.max_tokens or (None if thinks else question.max_tokens) or question.room
        if not limit and self.api == "messages":
            limit = self.card.max_tokens or min(_REQUIRED_TOKENS, (self.card.max_model_len or 2**20) // 2)
        sent = self._messages(question, tools)
        held = {
            kind
            for kind, key in (("image", "images"), ("attachment", "attached"))
            if any(key in m for m in sent)
        }
        held |= {"aside" for message in question.messages[1:] if message.role == "system"}
        fields: Json = {"model": self.card.id, "messages": list(sent), "max_tokens": limit}
        fields |= self._decoding(question) | ({"tools": tools.tools} if tools else {})
        if question.stop and can.stop and not (thinks or settings.max_tokens):
            fields["stop"] = list(question.stop)
        if streams and can.streams and not settings.record_tokens and not (limit and limit <= _SHORT_TOKENS):
            fields["stream"] = True
        if can.cache_marks and question.converses:
            fields["cache_control"] = tool_use.CACHE_MARK
        if given:
            fields |= given
        extra = dict(settings.extra_body)
        # Each API has its own name for it.
        fields["reasoning_effort"] = extra.pop("reasoning_effort", fields.get("reasoning_effort"))
        body = APIS[self.api].body(fields, self.provider, can)
        for name, value in extra.items():
            both = isinstance(value, dict) and isinstance(body.get(name), dict)
            body[name] = body[name] | value if both else value
        body = {name: value for name, value in body.items() if value is not None}
        shape = frozenset([self.card.id, *body, *held])
        notes = self._notes(question, tools, shape | extra.keys())
        return Request(body, notes + [_STALE] * any("stale" in message for message in sent), tools, shape)

    def _decoding(self, question: Question) -> Json:
        can, settings = self.can, self.settings
        fields: Json = {"seed": question.seed} if can.seed else {}
        if can.sampling and (can.greedy or settings.temperature):
            fields["temperature"] = settings.temperature
            # A server of one's own may default to less than 1. A hosted one may refuse it beside a temperature.
            if self.provider.owner or (settings.temperature and settings.top_p < 1):
                fields["top_p"] = settings.top_p
        if settings.record_tokens or (question.logprobs and can.logprobs):
            fields |= {"logprobs": True, "top_logprobs": 5 if question.logprobs else 0}
        if can.token_ids:
            fields["return_token_ids"] = settings.record_tokens
            fields["chat_template_kwargs"] = {"enable_thinking": False}  # As training samples.
        if self.provider.name == "vllm":
            fields["return_weight_versions"] = True
        if can.constraints and question.choices:
            fields["structured_outputs"] = {"choice": list(question.choices)}
        return fields

    def _messages(self, question: Question, tools: fitting.Fitting | None) -> list[Json]:
        said, can = question.messages, self.can
        if question.tools and not tools:
            said = tool_use.written_out(said, question.tools)
        if can.system != "anywhere" and self.api != "messages":
            said = tool_use.without_asides(said)
        said = tool_use.without_system(said) if can.system == "none" else said
        sent = [tool_use.sent(message) for message in said]
        fit = (tools or fitting.of((), needed=True)).fit  # The tools of earlier calls may all be withdrawn.
        for message, fields in zip(said, sent, strict=True):
            if message.images and can.images:
                fields["images"] = [images.data_url(image) for image in message.images]
            elif message.images:
                fields["content"] += _NO_IMAGE
            elif (
                message.HasField("attachment")
                and can.attachments
                and message.attachment.source == self.source
            ):
                fields["attached"] = json.loads(message.attachment.content)
            fit(fields, self.provider.call_ids)
        if question.lasting and self.api == "messages" and can.cache_marks:
            sent[-1]["lasting"] = question.lasting
        return sent

    def _notes(self, question: Question, tools: fitting.Fitting | None, sent: frozenset[str]) -> list[str]:
        can, settings = self.can, self.settings
        departures: dict[str, Any] = {
            "model.temperature was not sent, so the model's default applied": "temperature" not in sent,
            "model.top_p was not sent": settings.top_p < 1 and not sent & {"temperature", "top_p"},
            "the seed was not sent": not can.seed and "seed" not in sent,
            "log-probabilities were not asked for": question.logprobs and "logprobs" not in sent,
            "the names or schemas of some tools were fitted to the provider": tools and tools.changed,
            "the model has no tools of its own, so they were described in the prompt": (
                question.tools and settings.native_tools and not tools
            ),
            "each later system message was marked, and added to the message before it": (
                "aside" in sent and can.system != "anywhere"
            ),
            "the system prompt was sent as part of the first question": (
                can.system == "none" and question.messages[0].role == "system"
            ),
            "images were left out, since the model takes none": (
                not can.images and any(message.images for message in question.messages)
            ),
        }
        return [note for note, is_so in departures.items() if is_so]
