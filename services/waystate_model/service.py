"""`waystate serve model`."""

import contextlib
import os
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler, Middleware

from waystate.errors import BadInput
from waystate.model import addresses, hub
from waystate.serving.access import Guard
from waystate.serving.service import ServiceSettings, busy_port
from waystate.spec import DEFAULT_MODEL
from waystate.system import processes
from waystate.training import courier
from waystate.training.checkpoints import frozen_model, of_model, own_agent_spec


@contextlib.asynccontextmanager
async def serve(settings: ServiceSettings) -> AsyncIterator[str]:
    name = settings.model or DEFAULT_MODEL
    with contextlib.ExitStack() as stack:
        source = name
        if addresses.is_remote(name):
            source = _fetched(name, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        async with _serving(settings, name, source) as url:
            yield url


def _fetched(address: str, folder: Path) -> str:
    if not (files := addresses.listed(address)[1]):
        raise BadInput(f"there is no model at {address}")
    addresses.get(address, addresses.to_serve(dict.fromkeys(files, "")), folder)
    return str(folder)


@contextlib.asynccontextmanager
async def _serving(settings: ServiceSettings, name: str, source: str) -> AsyncIterator[str]:
    """The model `source` is asked for as `name`."""
    hub.check_model(source)  # Before torch, whose import takes long enough to make a typo tedious.
    # A pass reads every weight, which takes up to twice as long from small pages. torch looks at this only once.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    import torch
    import transformers

    from waystate_model import lineage
    from waystate_model.adapters import Adapter
    from waystate_model.api import Api
    from waystate_model.engine import PASSES
    from waystate_model.engines import Engines
    from waystate_model.whole import Whole

    if settings.threads:
        torch.set_num_threads(settings.threads)
    base, start = hub.base_of(source) or source, frozen_model(source)
    with hub.loading(name):
        tokenizer = transformers.AutoTokenizer.from_pretrained(base)
        if not tokenizer.chat_template:
            raise ValueError("it has no chat template; choose an instruction-tuned model")
        is_trained = base != source or bool(of_model(source))
        engines = Engines(base, settings.context, settings.dtype, processes.announcer(), adapted=is_trained)

        def weights(of: str) -> Adapter | Whole | None:
            if hub.base_of(of) == base:
                return PASSES.submit(engines.usual.network.adapters.read, Path(of)).result()
            return None if of == base else Whole(of, engines.another)

        models = {
            name if each == source else each: weights(each) for each in dict.fromkeys((source, start, base))
        }
    frozen = {name: start} if start != source else {}
    # A server that waystate starts, or that is on a bus, is asked for models only by their names.
    if (agent := None if settings.private or settings.server else own_agent_spec(source)) and (
        first := base if base != source else frozen.get(name)
    ):
        models[untrained := f"{first}:frozen"] = models.pop(first)  # The agent may well name the base model.
        frozen = {name: untrained} if start == first else frozen
    app = Api(models, engines, tokenizer, await lineage.revision(base), frozen, agent).application()
    app.middlewares.append(_asking(guard := Guard(settings)))
    server = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=settings.drain)
    await server.setup()
    try:
        with busy_port(settings.host, settings.port):
            await web.TCPSite(server, settings.host, settings.port).start()
        with guard.at(address := f"{settings.host}:{server.addresses[0][1]}"):
            url = f"http://{address}/v1"
            async with courier.beside(url, settings) if settings.server else contextlib.nullcontext():
                yield url
    finally:
        await server.cleanup()


def _asking(guard: Guard) -> Middleware:
    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        as_anthropic_sends_it = f"Bearer {request.headers.get('x-api-key', '')}"
        if refusal := guard.refusal(request.headers.get(hdrs.AUTHORIZATION, as_anthropic_sends_it)):
            return web.json_response({"error": {"message": refusal}}, status=401)
        return await handler(request)

    return check
