"""`waystate serve courier`: it stands beside one model server, and brings it the versions that are in use.

The two must see WAYSTATE_HOME at the same path. Our model service has a courier of its own.
"""

import asyncio
import contextlib
import secrets
import shutil
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from pydantic import BaseModel

from waystate.bus import discovery
from waystate.bus.connection import Bus, connect
from waystate.bus.layout import SERVING
from waystate.errors import BadInput
from waystate.model import addresses
from waystate.model.client import ModelClient
from waystate.model.swapping import ADAPTER_PREFIX
from waystate.serving.answering import answering, described
from waystate.serving.service import SERVICE_PATIENCE, ServiceSettings
from waystate.serving.servicer import Servicer
from waystate.spec.sections import ModelSpec
from waystate.system.home import home, make_private, writing
from waystate.training import store
from waystate.training.adapters import ServedAdapters
from waystate.training.checkpoints import ADAPTER_FILES
from waystate.v1.training_pb2 import DeliverRequest, DeliverResponse

PREFIX = f"{ADAPTER_PREFIX}bus-"


class Serving(BaseModel):
    """What one training run wants on every server that has its base model."""

    base: str
    adapters: dict[str, str]
    """For each name, its folder in the object store, or its address."""
    files: dict[str, dict[str, str]] = {}
    """For each name that has an address, the SHA-256 of each of its files."""


class _Courier:
    def __init__(self, bus: Bus, models: ModelClient) -> None:
        self.adapters = ServedAdapters(models, ModelSpec(), PREFIX, self._wanted)
        self._bus = bus
        self._models = models
        self._folder = home() / "adapters"

    async def deliver(self, request: DeliverRequest) -> DeliverResponse:
        if request.base not in await self._models.served(ModelSpec()):
            return DeliverResponse()
        await self.adapters.arrange()
        strength = request.strength if request.HasField("strength") else 1
        asked = (request.adapter, request.messages, request.choices, strength)
        return DeliverResponse(
            has_base=True, samples=await self.adapters.sample(*asked) if request.messages else ()
        )

    async def _wanted(self) -> dict[str, Path]:
        orders = [Serving.model_validate_json(e.data or b"") async for e in self._bus.entries(SERVING, "*")]
        for path in self._folder.glob(f"{PREFIX}*"):
            if not any(path.name in order.adapters for order in orders):
                shutil.rmtree(path, ignore_errors=True)
        served = await self._models.served(ModelSpec()) if orders else []
        return {
            name: await self._fetch(Path(name).name, folder, order.files.get(name))
            for order in orders
            if order.base in served
            for name, folder in order.adapters.items()
        }

    async def _fetch(self, name: str, folder: str, files: dict[str, str] | None) -> Path:
        """It stays until it is retired, because vLLM may read it again."""
        if not (path := self._folder / name).exists():
            with writing(self._folder):
                make_private(self._folder)
                with tempfile.TemporaryDirectory(dir=self._folder) as work:
                    (draft := Path(work) / "draft").mkdir()
                    if files:
                        await asyncio.to_thread(addresses.get, folder, files, draft)
                    else:
                        await store.download(self._bus, folder, draft, ADAPTER_FILES)
                    if not path.exists():  # Another courier may share this folder.
                        draft.rename(path)
        return path


@contextlib.asynccontextmanager
async def beside(base_url: str, settings: ServiceSettings) -> AsyncIterator[None]:
    async with (
        connect(settings.bus, "courier", SERVICE_PATIENCE) as bus,
        contextlib.aclosing(ModelClient(base_url)) as models,
    ):
        courier = _Courier(bus, models)
        # Each is a variant of its own, so that it can be called apart from the others.
        servicer = Servicer("courier", courier.deliver, settings.concurrency, secrets.token_hex(4))
        async with (
            courier.adapters.kept(),
            answering(bus, servicer, settings.drain),
            discovery.announced(bus, lambda: described(servicer, base_url)),
            # Under its own name too, since a courier has a new one each time, and so is never missed.
            discovery.announced(bus, discovery.Replica(service="model", address=base_url).model_copy)
            if settings.name == "model"
            else contextlib.nullcontext(),
        ):
            yield


@contextlib.asynccontextmanager
async def serve(settings: ServiceSettings) -> AsyncIterator[str]:
    if not settings.base_url:
        raise BadInput("a courier loads adapters into one model server; pass that server's URL as --base-url")
    async with beside(settings.base_url, settings):
        yield settings.base_url
