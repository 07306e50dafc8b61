"""The HTTP routes: the three model APIs, and /v1/models, /health and those for LoRA in vLLM's shapes."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from aiohttp import web
from jinja2 import TemplateError
from pydantic import BaseModel, Field, ValidationError

from waystate.agent import threads
from waystate.errors import WaystateError, one_line
from waystate.gateway.apis import BY_PATH
from waystate.gateway.apis.chat import Chat
from waystate.gateway.apis.memory import Memory
from waystate.gateway.apis.translation import Refusal, Translation
from waystate.model import architecture, tool_use
from waystate.model.chat_template import ChatTemplate
from waystate.model.swapping import ADAPTER_PREFIX
from waystate.spec import Spec
from waystate.system import telemetry
from waystate.v1.origin_pb2 import Asked, ChatMessage, ToolCall
from waystate_model import translating
from waystate_model.adapters import Adapter
from waystate_model.calling import Either, Grammars, Guide
from waystate_model.chat_request import ChatRequest
from waystate_model.engine import PASSES, Engine
from waystate_model.engines import Engines
from waystate_model.generation import Generation, Sampling
from waystate_model.streaming import stream, stream_translated
from waystate_model.thinking import Thought, think
from waystate_model.whole import Whole

_MAX_BODY_BYTES = 4 * 2**20
_MAX_IN_FLIGHT = 1024
_MAX_ADAPTERS = 32


class _AdapterRequest(BaseModel):
    lora_name: str = Field(min_length=1, max_length=256)
    lora_path: str = ""


def _refusal(status: int, message: str, param: str | None = None) -> web.Response:
    kind = {400: "BadRequestError", 404: "NotFoundError", 429: "RateLimitError"}[status]
    error = {"message": message, "type": kind, "param": param, "code": status}
    return web.json_response({"error": error}, status=status)


class Api:
    def __init__(
        self,
        models: dict[str, Adapter | Whole | None],
        engines: Engines,
        tokenizer: Any,
        revision: str = "",
        frozen: Mapping[str, str] | None = None,
        agent: Spec | None = None,
    ) -> None:
        """`revision` is the base model's. `frozen` names, for a trained adapter, the model that it began as.

        `agent` is the spec of the first model's training, if that was for somebody's own agent.
        """
        self._agent = agent
        self._served = models
        self._revision = revision
        self._frozen = frozen or {}
        self._permanent = set(models)
        self._engines = engines
        self._tokenizer = tokenizer
        self._end_tokens = architecture.end_tokens(engines.usual.network.generation_config, tokenizer)
        self._end_of_turn = architecture.end_of_turn(engines.usual.network.generation_config, tokenizer)
        self._template = ChatTemplate(tokenizer)
        self._grammars = Grammars(tokenizer, self._template.calls, self._end_of_turn)
        self._in_flight = 0
        self._memory = Memory()

    def application(self) -> web.Application:
        app = web.Application(client_max_size=_MAX_BODY_BYTES)
        app.router.add_get("/health", self._models)
        app.router.add_get("/v1/models", self._models)
        for path in BY_PATH:
            app.router.add_post(path, self._traced_chat)
        app.router.add_post("/v1/load_lora_adapter", self._load_adapter)
        app.router.add_post("/v1/unload_lora_adapter", self._unload_adapter)
        return app

    async def _models(self, _: web.Request) -> web.Response:
        card = {"object": "model", "owned_by": "waystate", "max_model_len": self._engines.context}
        card["native_tools"] = bool(self._template.calls)
        usual, trained = self._engines.usual.network.dtype, self._engines.trained_dtype
        base = next((name for name, adapter in self._served.items() if not adapter), None)
        cards = [
            card
            | {"id": name, "dtype": usual, "frozen": self._frozen.get(name)}
            | ({"dtype": trained, "parent": base} if adapter else {})
            for name, adapter in self._served.items()
        ]
        return web.json_response({"object": "list", "data": cards})

    async def _load_adapter(self, http: web.Request) -> web.Response:
        try:
            asked = _AdapterRequest.model_validate_json(await http.read())
            adapter = await self._read(Path(asked.lora_path))
        except (OSError, ValueError, WaystateError) as error:
            return _refusal(400, f"cannot load the adapter: {one_line(error, 200)}")
        if asked.lora_name in self._served:
            return _refusal(400, f"The name {asked.lora_name} is taken.", "lora_name")
        if len(self._served) > _MAX_ADAPTERS:
            return _refusal(400, f"{_MAX_ADAPTERS} adapters are loaded already; unload one.")
        self._served[asked.lora_name] = adapter
        return web.Response(text="loaded")

    async def _read(self, folder: Path) -> Adapter | Whole:
        if (folder / "config.json").is_file():
            await (whole := Whole(str(folder), self._engines.another)).loaded()
            return whole
        engine = await self._engines.for_training()
        return await asyncio.wrap_future(PASSES.submit(engine.network.adapters.read, folder))

    async def _weights_for(self, request: ChatRequest) -> tuple[Engine, Adapter | None, str]:
        """With the revision of the engine's."""
        if isinstance(served := self._served[request.model], Whole):
            try:
                return *await served.loaded(), served.revision
            except WaystateError as error:
                raise Refusal(str(error), "model") from None
        is_trained = served or request.return_token_ids
        return (
            await self._engines.for_training() if is_trained else self._engines.usual,
            served,
            self._revision,
        )

    async def _unload_adapter(self, http: web.Request) -> web.Response:
        """Requests that are under way keep their adapter until they end."""
        try:
            name = _AdapterRequest.model_validate_json(await http.read()).lora_name
        except ValidationError as error:
            return _refusal(400, one_line(error, 200))
        if name in self._permanent or name not in self._served:
            return _refusal(404, f"No adapter was loaded as {name}.", "lora_name")
        del self._served[name]
        return web.Response(text="unloaded")

    async def _traced_chat(self, http: web.Request) -> web.StreamResponse:
        """Chat Completions is read directly, since this server has more of it than a translation holds."""
        kind = BY_PATH[http.path]
        self._in_flight += 1
        try:
            if self._in_flight > _MAX_IN_FLIGHT:
                raise Refusal(f"{_MAX_IN_FLIGHT} requests are already waiting", status=429)
            with telemetry.served("model.chat", http.headers):
                if kind is Chat:
                    return await self._chat(http, ChatRequest.model_validate_json(await http.read()))
                translation = kind(await http.read(), self._memory)
                return await self._chat(http, translating.chat_request(translation.asked), translation)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            said = (
                "this server would ignore that field" if first["type"] == "extra_forbidden" else first["msg"]
            )
            refusal = Refusal(f"{place}: {said}".removeprefix(": Value error, "), place or None)
        except TemplateError as error:
            refusal = Refusal(f"the model's chat template refused the messages: {error}", "messages")
        except Refusal as error:
            refusal = error
        finally:
            self._in_flight -= 1
        if kind is Chat:
            return _refusal(refusal.status, str(refusal), refusal.param)
        return web.json_response(kind.error(refusal), status=refusal.status)

    async def _chat(
        self, http: web.Request, request: ChatRequest, translation: Translation | None = None
    ) -> web.StreamResponse:
        if request.model not in self._served:  # The Agents SDK puts OPENAI_DEFAULT_MODEL in lower case.
            request.model = next((n for n in self._served if n.lower() == request.model), request.model)
        if self._agent and request.model not in self._served and not request.model.startswith(ADAPTER_PREFIX):
            request.model = self._as_in_training(request, self._agent)
        if request.model not in self._served:
            raise Refusal(
                f"This server has {', '.join(self._served)}, not {request.model}.", "model", status=404
            )
        messages = request.conversation()
        prompt = self._template.prompt(
            messages, request.offered(), **{str(k): v for k, v in request.chat_template_kwargs.items()}
        )
        room = self._engines.context - len(prompt)
        if room < 1:
            message = f"The maximum context length is {self._engines.context}; the prompt has {len(prompt)}."
            raise translation.overflow(message) if translation else Refusal(message, "input_tokens")
        try:
            guides = [self._guide(request) for _ in range(request.n)]
        except ValueError as error:
            raise Refusal(f"A schema in `tools` or `response_format` cannot be enforced: {error}") from None
        engine, adapter, revision = await self._weights_for(request)
        seed = secrets.randbits(62) if request.seed is None else request.seed
        sampling = Sampling(
            min(room, request.limit or room), request.temperature, request.top_p, seed, request.top_logprobs
        )
        head = {
            "id": f"chatcmpl-{secrets.token_hex(8)}",
            "created": int(time.time()),
            "model": request.model,
            "system_fingerprint": revision[:12] + (f"+{adapter.sha256[:12]}" if adapter else ""),
            "dtype": engine.network.dtype,
        }
        begun: dict[int, Generation] = {}
        draws = [
            self._draw(
                request,
                engine,
                prompt,
                replace(sampling, seed=seed + n),
                adapter,
                guide,
                partial(begun.setdefault, n),
            )
            for n, guide in enumerate(guides)
        ]

        def so_far() -> dict[int, str]:
            return {n: _before(request.stop, self._text(g.tokens)) for n, g in begun.items()}

        if not (translation.is_stream if translation else request.stream):
            answer = await self._answer(request, prompt, draws)
            if translation:
                return web.json_response(translation.whole(translating.answered(request.model, answer)))
            return web.json_response(head | {"object": "chat.completion"} | answer)
        whole = asyncio.create_task(self._answer(request, prompt, draws))
        try:
            if translation:
                return await stream_translated(http, request, translation, whole, so_far)
            return await stream(http, request, head, whole, so_far)
        finally:
            whole.cancel()

    def _as_in_training(self, request: ChatRequest, agent: Spec) -> str:
        """Whatever model an agent names, each of its calls gets the weights that the gateway gave it."""
        asked = Asked(model=request.model, messages=[message.as_proto() for message in request.messages])
        adapter = next(iter(self._served))
        return adapter if threads.is_trained(asked, agent) else self._frozen.get(adapter, adapter)

    async def _answer(
        self, request: ChatRequest, prompt: list[int], draws: Sequence[Awaitable[tuple[Thought, Generation]]]
    ) -> dict[str, Any]:
        thoughts, generations = zip(*await asyncio.gather(*draws), strict=True)
        thought = sum(len(each.tokens) for each in thoughts)
        drawn = thought + sum(len(generation.draws) for generation in generations)
        cached = generations[0].cached_tokens if thoughts[0] == Thought() else thoughts[0].cached_tokens
        return {
            "choices": [self._choice(request, n, thoughts[n], generations[n]) for n in range(request.n)],
            "prompt_token_ids": prompt if request.return_token_ids else None,
            "usage": {
                "prompt_tokens": len(prompt),
                "completion_tokens": drawn,
                "total_tokens": len(prompt) + drawn,
                "prompt_tokens_details": {"cached_tokens": cached or 0},
                "completion_tokens_details": {"reasoning_tokens": thought},
            },
        }

    async def _draw(
        self,
        request: ChatRequest,
        engine: Engine,
        prompt: list[int],
        sampling: Sampling,
        adapter: Adapter | None,
        guide: Guide | None,
        begin: Callable[[Generation], object],
    ) -> tuple[Thought, Generation]:
        """A reply that will be trained on is drawn in one piece, as the learner scores it."""
        thought, choices = Thought(), []
        if request.chat_template_kwargs.get("enable_thinking") and not request.return_token_ids:
            thought = await think(engine, prompt, sampling, adapter, self._tokenizer.decode, self._end_tokens)
        if request.structured_outputs:
            encoded = self._tokenizer(request.structured_outputs.choice, add_special_tokens=False)
            choices = [(*tokens, self._end_of_turn) for tokens in encoded["input_ids"]]

        def is_complete(tokens: list[int]) -> bool:
            return tokens[-1] in self._end_tokens or any(stop in self._text(tokens) for stop in request.stop)

        left = replace(sampling, max_tokens=sampling.max_tokens - len(thought.tokens))
        reply = Generation(
            [*prompt, *thought.tokens], left, is_complete, choices, adapter, guide, finish_reason=thought.cut
        )
        begin(reply)
        await engine.complete(reply)
        return thought, reply

    def _guide(self, request: ChatRequest) -> Guide | None:
        """The learner cannot reproduce a grammar, so a reply that it will train on is drawn freely."""
        if request.return_token_ids or request.structured_outputs:
            return None
        strict = {tool.function.name for tool in request.tools if tool.function.strict}
        schema = None if request.must_call else request.schema_of_reply
        must_call, once = request.must_call or schema is not None, not request.parallel_tool_calls
        calling = self._grammars.guide(request.callable(), must_call=must_call, once=once, strict=strict)
        if schema is None:
            return calling
        given = request.response_format.json_schema
        answering = self._grammars.answering(schema, strict=bool(given and given.strict))
        return Either(calling, answering, self._grammars.call_starts) if calling else answering

    def _choice(
        self, request: ChatRequest, index: int, thought: Thought, generation: Generation
    ) -> dict[str, Any]:
        text = _before(request.stop, self._text(generation.tokens))
        message: dict[str, Any] = {"role": "assistant", "content": text}
        reason = generation.finish_reason
        answered = isinstance(generation.guide, Either) and generation.guide.answered
        if (
            request.offered()
            and not answered
            and (found := self._calls_in(generation.tokens, request.stop))[1]
        ):
            made = found[1] if request.parallel_tool_calls else found[1][:1]
            calls = [ToolCall(id=secrets.token_hex(5)[:9], name=c.name, arguments=c.arguments) for c in made]
            message = tool_use.sent(ChatMessage(role="assistant", content=found[0], tool_calls=calls))
            reason = "tool_calls" if reason == "stop" else reason
        logprobs = [
            self._logprob(draw.token, draw.logprob)
            | {"top_logprobs": [self._logprob(*alternative) for alternative in draw.alternatives]}
            for draw in generation.draws
        ]
        return {
            "index": index,
            "message": message | {"reasoning": thought.text or None},
            "finish_reason": reason,
            "logprobs": {"content": logprobs} if request.logprobs else None,
            "token_ids": generation.tokens if request.return_token_ids else None,
        }

    def _calls_in(self, tokens: list[int], stops: list[str]) -> tuple[str, list[ToolCall]]:
        """The marker of a call may be a special token, which the reply's text leaves out."""
        read = self._template.calls.read if self._template.calls else tool_use.found_in
        said = [token for token in tokens if token not in self._end_tokens]
        return read(_before(stops, self._tokenizer.decode(said)))

    def _logprob(self, token: int, logprob: float) -> dict[str, Any]:
        return {"token": self._tokenizer.decode([token]), "logprob": max(logprob, -9999.0)}

    def _text(self, tokens: list[int]) -> str:
        said = [token for token in tokens if token not in self._end_tokens]  # Not every end token is special.
        return str(self._tokenizer.decode(said, skip_special_tokens=True))


def _before(stops: list[str], text: str) -> str:
    for stop in stops:
        text = text.partition(stop)[0]
    return text
