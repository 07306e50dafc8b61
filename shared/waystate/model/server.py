"""One model server, and what this process has seen of it."""

import contextlib
import functools
import json
import re
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from waystate.errors import (
    BadInput,
    CallFailure,
    ContextOverflow,
    ModelFailure,
    ReplyLimit,
    WaystateError,
    one_line,
)
from waystate.model import ollama, providers, swapping, wire
from waystate.model.dialect import APIS, Dialect, Request
from waystate.model.keys import Key, Keys
from waystate.model.pacing import Pace
from waystate.model.refusals import Kind, Refusal, of_ending, refusal
from waystate.model.retrying import Persistence
from waystate.model.swapping import ADAPTER_PREFIX, AdapterMissing
from waystate.model.transport import GARBLED, Transport
from waystate.spec.sections import NAMED_KEY, ModelSpec

_NOT_A_SERVER = "does not answer like a model server; fix --base-url"
CURE = "if the model lacks something, say so in model.abilities, or for tools with model.native_tools=false"


class Server:
    """An outage is waited out only if the server `comes_back`. Nothing restarts one that a run started for itself."""

    def __init__(self, url: str, key: Key, keys: Keys, *, comes_back: bool) -> None:
        self.url, self._key, self._keys, self._comes_back = url, key, keys, comes_back
        self.cards: dict[str, wire.Card] = {}
        self.unlisted: Refusal | None = None
        """Why it would not list its models. Some servers, and some keys, complete a chat all the same."""
        self.answered: set[frozenset[str]] = set()
        """The shapes of the requests that it has completed."""
        self.thinkers: set[str] = set()
        self.streams = True
        """False once it has answered a request that it kept refusing as a stream, having never taken one."""
        self.transport = Transport(url, [key.secret, *keys.secrets])
        self.pace = Pace()
        self._listed = False

    def provider(self, settings: ModelSpec) -> providers.Provider:
        first = next(iter(self.cards.values()), None)
        return providers.find(settings.provider, self.url, first.owned_by if first else None)

    def dialect(self, settings: ModelSpec, model: str | None = None) -> Dialect:
        return Dialect(
            self.provider(settings), self.url, self.card_of(model or settings.name or ""), settings
        )

    def card_of(self, model: str) -> wire.Card:
        return self.cards.get(model) or wire.Card(id=model)

    @contextlib.contextmanager
    def calling(
        self, settings: ModelSpec, model: str | None = None, pace: Pace | None = None
    ) -> Iterator[Persistence]:
        """Explains the refusals that come out of it."""
        tries = Persistence(
            self.url, pace or self.pace, settings, proven=self._comes_back and bool(self.answered)
        )
        with contextlib.closing(tries):
            try:
                yield tries
            except Refusal as refused:
                raise self._explain(refused, model) or tries.failure(refused) from None

    async def meet(self, settings: ModelSpec, model: str | None) -> None:
        """List its models, unless that is done and there is no reason to think that the list has changed."""
        is_new = model and model not in self.cards and self.dialect(settings).can.adapters
        if not self._listed or (is_new and not self.swaps(settings, model)):
            await self.list_models(settings)

    def swaps(self, settings: ModelSpec, name: str | None) -> bool:
        """Whether that is a version which would take the place of the server's model."""
        return swapping.is_full(name) and self.provider(settings).name == "vllm"

    async def list_models(self, settings: ModelSpec) -> None:
        dialect = self.dialect(settings)
        with self.calling(settings) as tries:
            try:
                listing = await tries.send(functools.partial(self.send, dialect, "models"))
                cards, self.unlisted = wire.Cards.model_validate(listing).data or [], None
            except Refusal as refused:
                if refused.kind not in (Kind.MISSING, Kind.KEY, Kind.INVALID) or dialect.can.adapters:
                    raise
                cards, self.unlisted = [], None if refused.kind == Kind.MISSING else refused
            except ValidationError:
                cards, self.unlisted = [], Refusal(Kind.BROKEN, _NOT_A_SERVER)
        self.cards, self._listed = {card.id: card for card in cards}, True

    def require_listing(self, settings: ModelSpec) -> None:
        if self.unlisted:
            self._listed = False
            with self.calling(settings):
                raise self.unlisted

    def model_for(self, settings: ModelSpec, name: str | None) -> str:
        name = None if self.swaps(settings, name) else name
        # Other servers take names that they do not list: aliases, or anything at all.
        if name and (name in self.cards or not self.dialect(settings).can.adapters):
            return name
        if not name and self.cards and (len(self.cards) == 1 or self.dialect(settings).can.adapters):
            return next(iter(self.cards))
        problem = f"there is no model {one_line(name, 100)!r}" if name else "no model was named"
        raise _no_model(name, f"{problem} at {self.url}; pass --model{self._offer()}")

    async def send(self, dialect: Dialect, route: str, body: dict[str, Any] | None = None) -> Any:
        def named(found: re.Match[str]) -> str:
            return self._keys.of(self.url, found[1]).secret

        headers = dialect.headers(self._key.secret)
        headers |= {
            name.title(): NAMED_KEY.sub(named, value) for name, value in dialect.settings.headers.items()
        }
        return await self.transport.send(dialect.api, headers, route, body, dialect.settings.timeout)

    async def complete(self, dialect: Dialect, request: Request) -> wire.Completion:
        """One request. Raises `Refusal` for whatever is not a whole reply, even inside an HTTP 200."""
        api = APIS[dialect.api]
        try:
            answer = await self.send(dialect, api.ROUTE, request.body)
        except Refusal as refused:
            if refused.status == 404 and dialect.card.id in self.cards and not dialect.can.adapters:
                refused.kind = Kind.INVALID  # As OpenRouter says that the model has no tools.
            raise
        completion = None
        with contextlib.suppress(*GARBLED):
            text = json.dumps(api.completion(answer, request.body), ensure_ascii=False)
            completion = wire.Completion.model_validate_json(text.encode(errors="replace"))
        if completion and not (completion.error or (choice := completion.choices[0]).error):
            if refused_reply := of_ending(choice.finish_reason or ""):
                raise refused_reply
            if choice.message or choice.finish_reason:
                if completion.system_fingerprint == ollama.FINGERPRINT:
                    await ollama.require_fit(functools.partial(self.send, dialect), request.body)
                self.answered.add(request.shape)
                if dialect.provider.name == "vllm":
                    swapping.check(dialect.settings.name, choice.labels, self.url)
                return completion
        if '"error": ' in (text := json.dumps(answer).replace('"error": null', "")):
            raise refusal(200, self.transport.without_secrets(text), {})
        raise Refusal(Kind.BROKEN, "sent something other than a reply" if self.answered else _NOT_A_SERVER)

    def _offer(self) -> str:
        return f" with one of: {one_line(', '.join(self.cards), 200)}" if self.cards else ""

    def _explain(self, refused: Refusal, model: str | None) -> WaystateError | None:
        said, server = refused.what.partition(": ")[2], f"the model server at {self.url}"
        if refused.kind == Kind.OVERFLOW:
            return ContextOverflow(f"the prompt does not fit the model's context: {said}")
        if refused.kind == Kind.FILTERED:
            return CallFailure(f"{server} will not answer this prompt; it {refused.what}")
        if refused.kind == Kind.MALFORMED:
            return ReplyLimit(
                f"the model kept writing a call that could not be read: {server} {refused.what}"
            )
        if refused.kind == Kind.KEY or (refused.kind == Kind.INVALID and refused.status == 403):
            verb = "refused the" if self._key.secret else "wants an"
            return ModelFailure(
                f"{self.url} {verb} API key (HTTP {refused.status}: {said}); {self._key.cure}"
            )
        if refused.kind == Kind.CREDIT:
            return ModelFailure(f"the account at {self.url} has no credit (HTTP {refused.status}: {said})")
        if refused.kind == Kind.MISSING and model:
            self._listed = False
            cure = f"check --base-url, and pass --model{self._offer()}"
            return _no_model(model, f"there is no model {model!r} at {self.url} ({said}); {cure}")
        return ModelFailure(f"{server} {refused.what}; {CURE}") if model and refused.status else None


def _no_model(name: str | None, message: str) -> WaystateError:
    if name and name.startswith(ADAPTER_PREFIX):
        return AdapterMissing(f"the model server has not been given the adapter {name}; it needs a courier")
    return BadInput(message)
