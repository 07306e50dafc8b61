"""The versions on one model server, which are adapters or full weights."""

import asyncio
import contextlib
import functools
import json
import secrets
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from pathlib import Path

from waystate.errors import BadInput, WaystateError
from waystate.model import swapping, tool_use
from waystate.model.client import ModelClient
from waystate.spec.sections import ModelSpec
from waystate.system import telemetry
from waystate.system.home import writing
from waystate.v1.origin_pb2 import ChatMessage, TokenRecord

_SAMPLE_TOKENS = 16
_CHECK_SECONDS = 1
_ASIDE = [ChatMessage(role="user", content="Describe a kitchen.")]


class ServedAdapters:
    def __init__(
        self,
        models: ModelClient,
        settings: ModelSpec,
        prefix: str,
        wanted: Callable[[], Awaitable[Mapping[str, Path]]],
    ) -> None:
        """Of the names that begin with `prefix`, the server is to have just those that are `wanted`.

        Each version needs a name and a path of its own, or a server's prefix cache would go stale.
        """
        self._models = models
        self._settings = settings
        self._prefix = prefix
        self._wanted = wanted
        self._lock = asyncio.Lock()
        self._empty = False
        self._held: str | None = ""
        """The full weights that a vLLM was given. Empty if that is not known."""
        self._copies: dict[str, Path] = {}

    async def arrange(self) -> None:
        async with self._lock:
            if not (wanted := {**await self._wanted(), **self._copies}) and self._empty:
                return
            served, self._empty = await self._models.served(self._settings), False
            for name in served:
                if name.startswith(self._prefix) and name not in wanted:
                    await self._models.unload_adapter(self._settings, name)
            server = self._models.server(self._settings)
            swaps = functools.partial(server.swaps, self._settings)
            newest = swapping.newest(filter(swaps, wanted), self._held)
            if server.provider(self._settings).name == "vllm" and (newest or self._held is not None):
                self._held = newest or ""
                await self._models.hold(
                    self._settings, self._prefix, newest, str(wanted.get(newest or "", ""))
                )
                self._held = newest
            for name, path in wanted.items():
                if name not in served and not swaps(name):
                    await self._models.load_adapter(self._settings, name, str(path))
            self._empty = not wanted

    @contextlib.asynccontextmanager
    async def kept(self) -> AsyncIterator["ServedAdapters"]:
        """Arranged again each second, in case the server has restarted."""

        async def keep() -> None:
            while True:
                await asyncio.sleep(_CHECK_SECONDS)
                try:
                    await self.arrange()
                except (WaystateError, OSError) as error:
                    telemetry.log.warning("cannot bring the model server up to date", error=str(error))

        keeping = asyncio.create_task(keep())
        try:
            yield self
        finally:
            keeping.cancel()

    async def sample(
        self, name: str, messages: Sequence[ChatMessage], choices: Sequence[str], strength: float = 1
    ) -> list[TokenRecord]:
        """Samples that a learner packs into two trees, one of which forks. One is among `choices`, if there are any."""
        if self._held and swapping.run_of(name) != swapping.run_of(self._held):
            raise BadInput(
                "vLLM holds the full weights of another training run; wait until that one has ended"
            )
        if any(message.tool_calls for message in messages):  # Any prompt will do, and every model takes text.
            messages = tool_use.written_out(messages, ())
        asked = [(_ASIDE, ()), (messages, ()), (messages, ()), *([(messages, choices)] if choices else [])]
        async with (
            contextlib.nullcontext(name) if strength == 1 else self._stronger(name, strength) as served
        ):
            settings = self._settings.model_copy(
                update={"name": served, "temperature": 1, "record_tokens": True}
            )
            replies = await asyncio.gather(
                *(
                    self._models.chat(settings, chat, seed=seed, max_tokens=_SAMPLE_TOKENS, choices=bound)
                    for seed, (chat, bound) in enumerate(asked)
                )
            )
        if any(reply.call.dtype == "int8" for reply in replies):
            raise BadInput(
                "the model server samples from int8 weights, whose probabilities are not the learner's; "
                "start it without --dtype int8, and resume"
            )
        return [reply.call.tokens for reply in replies]

    @contextlib.asynccontextmanager
    async def _stronger(self, name: str, strength: float) -> AsyncIterator[str]:
        """The name of a copy of the adapter, which the server has for as long as this lasts."""
        if not (source := (await self._wanted()).get(name)):
            raise BadInput(f"no training run has published the adapter {name}")
        copy = f"{name}-{secrets.token_hex(4)}"
        folder = source.with_name(f".{copy}")  # Beside the adapter, where the server can read.
        try:
            with writing(folder):
                await asyncio.to_thread(_strengthen, source, folder, strength)
            self._copies[copy] = folder
            await self.arrange()
            yield copy
        finally:
            self._copies.pop(copy, None)  # The next arrangement unloads it.
            shutil.rmtree(folder, ignore_errors=True)


def _strengthen(source: Path, folder: Path, strength: float) -> None:
    folder.mkdir()
    shutil.copyfile(source / "adapter_model.safetensors", folder / "adapter_model.safetensors")
    config = json.loads((source / "adapter_config.json").read_bytes())
    config["lora_alpha"] = round(config["lora_alpha"] * strength)
    config["alpha_pattern"] = {
        layer: round(alpha * strength) for layer, alpha in (config.get("alpha_pattern") or {}).items()
    }
    (folder / "adapter_config.json").write_text(json.dumps(config))
