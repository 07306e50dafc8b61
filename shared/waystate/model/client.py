"""One client for every model server."""

import contextlib
import contextvars
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import tenacity
from prometheus_client import Counter, Histogram

from waystate.errors import BadInput, ReplyLimit
from waystate.model import swapping
from waystate.model.dialect import Question
from waystate.model.exchange import TRIVIAL, Exchange
from waystate.model.keys import Keys
from waystate.model.pacing import Pace
from waystate.model.records import Reply
from waystate.model.refusals import Kind, Refusal
from waystate.model.relaying import Relaying
from waystate.model.retrying import RETRIES
from waystate.model.server import Server
from waystate.model.swapping import AdapterMissing
from waystate.spec.checking import checked
from waystate.spec.sections import ModelSpec
from waystate.tracing import chats
from waystate.v1.origin_pb2 import ChatMessage, Controls, ModelCall
from waystate.v1.world_pb2 import Tool

_SECONDS = Histogram(
    "waystate_model_call_seconds",
    "Model calls, retries included.",
    buckets=(0.03, 0.1, 0.3, 1, 3, 10, 30, 100),
)
_TOKENS = Counter("waystate_model_tokens", "Tokens sent to and drawn from the model.", ["kind"])
_RECORD = contextvars.ContextVar[list[ModelCall] | None]("model_calls", default=None)
_ADAPTER_SECONDS, _WEIGHTS_SECONDS = 60, 600


class recorded:
    """Collects the calls that are completed inside it, also by the tasks that are started there.

    It encloses every action and every call to an operator, and a generator would cost several times as much.
    """

    def __enter__(self) -> list[ModelCall]:
        calls: list[ModelCall] = []
        self._token = _RECORD.set(calls)
        return calls

    def __exit__(self, *_: object) -> None:
        _RECORD.reset(self._token)


class ModelClient:
    """`base_url` is the server that this process was started with. Only that one is sent the main API key.

    `model` is the model to use there if a spec names none. `local` gives the URLs of models that were started for
    this process, by name.
    """

    def __init__(
        self,
        base_url: str | None = None,
        model: str | None = None,
        local: Mapping[str | None, str] | None = None,
    ) -> None:
        self._base_url = checked(ModelSpec, {"base_url": base_url}, "model.").base_url
        self._default_model = model
        self._local = local or {}
        self._keys = Keys(self._base_url)
        self._servers: dict[tuple[str, str | None], Server] = {}

    async def aclose(self) -> None:
        for server in self._servers.values():
            await server.transport.aclose()

    async def check(self, settings: ModelSpec, *, named: bool = True) -> None:
        """Fail now if calls would fail for want of a server, a key or, if it must be `named`, a model."""
        server = self.server(settings)
        await server.meet(settings, settings.name)
        if server.unlisted and settings.name:
            await Exchange(server, server.dialect(settings), TRIVIAL).reply()
            return
        server.require_listing(settings)
        if named:
            server.model_for(settings, settings.name)

    async def chat(
        self,
        settings: ModelSpec,
        messages: Sequence[ChatMessage],
        *,
        seed: int,
        max_tokens: int | None,
        choices: Sequence[str] = (),
        stop: Sequence[str] = (),
        logprobs: bool = False,
        tools: Sequence[Tool] = (),
        converses: bool = False,
        lasting: Sequence[int] = (),
        controls: Controls | None = None,
    ) -> Reply:
        """`choices` binds the reply only on a server that can constrain it, so read the reply with care.

        With no `max_tokens`, the reply has all the room that the server will give it. With `controls`, the call is
        that of somebody's own agent, and its reply stands, even if it is cut off.
        """
        server = self.server(settings)
        question = Question(messages, seed, max_tokens, choices, stop, logprobs, tools, converses, lasting)
        provider = server.provider(settings).name
        with chats.span(settings, server.url, provider, messages, tools, seed, max_tokens, stop) as span:
            try:
                reply = await self._ask(settings, question, controls)
            except AdapterMissing:  # Only now, since preparing to retry would slow every call.
                RETRIES.inc()
                reply = await self._ask_patiently(settings, question, controls)
            chats.answered(span, server.provider(settings).name, reply.call)
        _SECONDS.observe(reply.call.seconds)
        _TOKENS.labels("prompt").inc(reply.call.prompt_tokens)
        _TOKENS.labels("completion").inc(reply.call.completion_tokens)
        if (calls := _RECORD.get()) is not None:
            calls.append(reply.call)
        said = reply.call.reply or reply.call.tool_calls
        if reply.limit and not said and max_tokens and not settings.record_tokens:
            raise ReplyLimit(
                f"the model {reply.call.model} used up its tokens on thinking, and gave no reply; "
                "raise model.max_tokens, or have it think less with model.extra_body"
            )
        return reply

    async def names_of(self, settings: ModelSpec) -> list[str]:
        """What the server calls the model that would answer or, if that is an adapter, the one beneath it."""
        server, name = await self._meet(settings)
        card = server.card_of(server.card_of(name).parent or name)
        return [card.id, card.root] if card.root else [card.id]

    async def served(self, settings: ModelSpec) -> list[str]:
        """The models and adapters that the server has now."""
        server = self.server(settings)
        await server.list_models(settings)
        server.require_listing(settings)
        return list(server.cards)

    async def load_adapter(self, settings: ModelSpec, name: str, path: str) -> None:
        """Have the server hold the version in its folder `path`. Only our own service can so hold full weights."""
        server = self.server(settings)
        await server.meet(settings, None)
        server.require_listing(settings)
        if not ((dialect := server.dialect(settings)).can.adapters and dialect.can.token_ids):
            raise BadInput(f"{server.url} has no token ids or adapters; train with vLLM or the local server")
        body = {"lora_name": name, "lora_path": path}
        with server.calling(settings) as tries:
            await tries.send(functools.partial(server.send, dialect, "load_lora_adapter", body))

    async def hold(self, settings: ModelSpec, prefix: str, name: str | None, path: str = "") -> None:
        """Have a vLLM hold those full weights. With no `name`, any that begin with `prefix` make way for its own."""
        server = self.server(settings)
        # Its pause holds up every chat, so these requests must not queue with them.
        with server.calling(settings, pace=Pace()) as tries:

            async def send(route: str, body: dict[str, Any] | None) -> Any:
                return await tries.send(functools.partial(server.send, server.dialect(settings), route, body))

            try:
                held = await swapping.held(send)
            except Refusal as refused:
                if not name:
                    return
                if refused.kind != Kind.MISSING:
                    raise
                raise BadInput(
                    f"the vLLM at {server.url} takes no full weights; use version 0.33, with VLLM_SERVER_DEV_MODE=1"
                ) from None
            if name and held != name:
                await swapping.swap(send, name, path, prefix)
            elif not name and held.startswith(prefix):
                own = server.card_of(server.model_for(settings, None))
                await swapping.swap(send, swapping.UNTRAINED, own.root or own.id, prefix)

    async def unload_adapter(self, settings: ModelSpec, name: str) -> None:
        server, body = self.server(settings), {"lora_name": name}
        # A server that has restarted does not have it.
        with server.calling(settings) as tries, contextlib.suppress(Refusal):
            await tries.send(
                functools.partial(server.send, server.dialect(settings), "unload_lora_adapter", body)
            )

    def server(self, settings: ModelSpec) -> Server:
        url = settings.base_url or self._local.get(settings.name) or self._base_url
        if url is None:
            raise BadInput(
                "this operator was started with no model server; pass --base-url, or set its own model.base_url"
            )
        if (account := (url, settings.key_name)) not in self._servers:  # Rate limits go by the key.
            key = self._keys.of(*account)
            self._servers[account] = Server(url, key, self._keys, comes_back=url not in self._local.values())
        return self._servers[account]

    async def _meet(self, settings: ModelSpec) -> tuple[Server, str]:
        server = self.server(settings)
        name = settings.name or (self._default_model if server.url == self._base_url else None)
        await server.meet(settings, name)
        if not name:
            server.require_listing(settings)
        return server, server.model_for(settings, name)

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(AdapterMissing),
        wait=tenacity.wait_exponential(0.2, max=5) + tenacity.wait_random(0, 0.2),
        stop=lambda tried: (
            (tried.seconds_since_start or 0)
            >= (_WEIGHTS_SECONDS if swapping.is_full(tried.args[1].name) else _ADAPTER_SECONDS)
        ),
        before_sleep=lambda _: RETRIES.inc(),
        reraise=True,
    )
    async def _ask_patiently(
        self, settings: ModelSpec, question: Question, controls: Controls | None
    ) -> Reply:
        return await self._ask(settings, question, controls)

    async def _ask(self, settings: ModelSpec, question: Question, controls: Controls | None) -> Reply:
        server, name = await self._meet(settings)
        frozen = server.card_of(name).frozen if settings.frozen else None
        put = server, server.dialect(settings, frozen or name), question
        reply = await (Exchange(*put) if controls is None else Relaying(*put, controls)).reply()
        if frozen:
            reply.call.adjustments.append(f"the roles that were not trained used {frozen} (model.frozen)")
        return reply
