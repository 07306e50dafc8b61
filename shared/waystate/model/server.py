"""One model server, and what this process has learned about it."""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from waystate.errors import BadInput, CallFailure, ContextOverflow, ModelFailure, WaystateError, one_line
from waystate.model import ollama, providers, wire
from waystate.model.dialect import Dialect
from waystate.model.keys import Key
from waystate.model.pacing import Pace
from waystate.model.refusals import Kind, Refusal
from waystate.model.retrying import Persistence
from waystate.model.transport import Transport
from waystate.spec.sections import ModelSpec

ADAPTER_PREFIX = "waystate-"
"""Begins the name of each adapter in training. A server that lacks one is about to be given it again."""

_NOT_OPENAI = "does not answer like an OpenAI-compatible server; fix --base-url"


class AdapterMissing(ModelFailure):
    pass


class Server:
    """An outage is waited out only if the server `comes_back`. Nothing restarts one that a run started for itself."""

    def __init__(self, url: str, key: Key, *, comes_back: bool) -> None:
        self.url = url
        self.provider = providers.by_url(url)
        self.models: list[str] = []
        self.cards: dict[str, wire.Card] = {}
        self.unlisted: Refusal | None = None
        """Why it would not list its models. Some servers, and some keys, complete a chat all the same."""
        self.dialects: dict[str, Dialect] = {}
        """For each model that has completed a call."""
        self.transport = Transport(url, key.secret)
        self._key = key
        self._comes_back = comes_back
        self.pace = Pace()
        self._listed = False

    @contextlib.contextmanager
    def calling(self, settings: ModelSpec, model: str | None = None) -> Iterator[Persistence]:
        """Explains the refusals that come out of it."""
        tries = Persistence(self.url, self.pace, settings, proven=self._comes_back and bool(self.dialects))
        with contextlib.closing(tries):
            try:
                yield tries
            except Refusal as refusal:
                raise self._explain(refusal, model) or tries.failure(refusal) from None

    async def meet(self, settings: ModelSpec, model: str | None) -> None:
        """List its models, unless that is done and there is no reason to think that the list has changed."""
        if not self._listed or (self.provider.constraint and model and model not in self.models):
            await self.list_models(settings)

    async def list_models(self, settings: ModelSpec) -> None:
        with self.calling(settings) as tries:
            try:
                response = await tries.send(functools.partial(self.transport.send, "models"))
                cards, self.unlisted = wire.Cards.model_validate_json(response.data).data or [], None
            except Refusal as refusal:
                if refusal.kind not in (Kind.MISSING, Kind.KEY, Kind.INVALID) or self.provider.constraint:
                    raise
                cards, self.unlisted = [], None if refusal.kind == Kind.MISSING else refusal
            except ValidationError:
                cards, self.unlisted = [], Refusal(Kind.BROKEN, _NOT_OPENAI)
        self.models, self._listed = [card.id for card in cards], True
        self.cards = {card.id: card for card in cards}
        self.provider = providers.by_owner(cards[0].owned_by if cards else None) or providers.by_url(self.url)

    def require_listing(self, settings: ModelSpec) -> None:
        if self.unlisted:
            self._listed = False
            with self.calling(settings):
                raise self.unlisted

    def model_for(self, name: str | None) -> str:
        exact = self.provider.constraint
        if name is None and (len(self.models) == 1 or (self.models and exact)):
            return self.models[0]
        # Other servers take names that they do not list: aliases, or anything at all.
        if name is not None and (name in self.models or not exact):
            return name
        problem = "no model was named" if name is None else f"there is no model {one_line(name, 100)!r}"
        raise _no_model(name, f"{problem} at {self.url}; pass --model{self._offer()}")

    def card_of(self, model: str) -> wire.Card:
        return self.cards.get(model) or wire.Card(id=model)

    def context_of(self, model: str) -> float:
        return self.card_of(model).max_model_len or math.inf

    async def complete(self, body: dict[str, Any]) -> wire.Completion:
        """One request. Raises `Refusal` for whatever is not a whole reply, even inside an HTTP 200."""
        response = await self.transport.send("chat/completions", body)
        if completion := wire.completion(response.data):
            choice = completion.choices[0]
            reason = choice.finish_reason or ""
            if reason.startswith("content_filter"):
                raise Refusal(Kind.FILTERED, f"withheld its reply ({one_line(reason)})")
            if not choice.error and reason in ("abort", "error"):
                raise Refusal(Kind.BROKEN, f"broke off its reply ({reason})")
            if not choice.error and (choice.message or reason):
                if completion.system_fingerprint == ollama.FINGERPRINT:
                    await ollama.require_fit(self.transport, body)
                return completion
        if b'"error"' in response.data:
            raise self.transport.refusal_in(200, response)
        raise Refusal(
            Kind.BROKEN, "sent a reply that is no chat completion" if self.dialects else _NOT_OPENAI
        )

    def _offer(self) -> str:
        return f" with one of: {one_line(', '.join(self.models), 200)}" if self.models else ""

    def _explain(self, refusal: Refusal, model: str | None) -> WaystateError | None:
        said = refusal.what.partition(": ")[2]
        if refusal.kind == Kind.OVERFLOW:
            return ContextOverflow(f"the prompt does not fit the model's context: {said}")
        if refusal.kind == Kind.FILTERED:
            return CallFailure(
                f"the model server at {self.url} will not answer this prompt; it {refusal.what}"
            )
        if refusal.kind == Kind.KEY or (refusal.kind == Kind.INVALID and refusal.status == 403):
            verb = "refused the" if self._key.secret else "wants an"
            return ModelFailure(
                f"{self.url} {verb} API key (HTTP {refusal.status}: {said}); {self._key.cure}"
            )
        if refusal.kind == Kind.CREDIT:
            return ModelFailure(f"the account at {self.url} has no credit (HTTP {refusal.status}: {said})")
        if refusal.kind == Kind.MISSING and model:
            self._listed = False
            cure = f"check --base-url, and pass --model{self._offer()}"
            return _no_model(model, f"there is no model {model!r} at {self.url} ({said}); {cure}")
        return None


def _no_model(name: str | None, message: str) -> WaystateError:
    if name and name.startswith(ADAPTER_PREFIX):
        return AdapterMissing(f"the model server has not been given the adapter {name}; it needs a courier")
    return BadInput(message)
