"""A model with weights of its own beside the server's: a version of full weights, or what such a one began as.

It has an engine and a prefix cache to itself, and a request keeps it to the end. So no reply comes from two.
"""

import asyncio
from collections.abc import Callable
from pathlib import Path

from waystate.model import hub
from waystate_model import lineage
from waystate_model.adapters import Adapter
from waystate_model.engine import PASSES, Engine


class Whole:
    def __init__(self, name: str, load: Callable[[str], Engine]) -> None:
        """`name` is a model, or an adapter of one. Nothing is loaded until it is needed."""
        self.revision = ""
        self._name, self._load = name, load
        self._loading: asyncio.Task[tuple[Engine, Adapter | None]] | None = None

    async def loaded(self) -> tuple[Engine, Adapter | None]:
        self._loading = self._loading or asyncio.create_task(self._read())
        try:
            return await asyncio.shield(self._loading)  # A client that gives up must not end the load.
        except Exception:
            self._loading = None
            raise

    async def _read(self) -> tuple[Engine, Adapter | None]:
        with hub.loading(self._name):
            base = hub.base_of(self._name)
            engine = await asyncio.wrap_future(PASSES.submit(self._load, base or self._name))
            self.revision = await lineage.revision(base or self._name)
            if not base:
                return engine, None
            return engine, await asyncio.wrap_future(
                PASSES.submit(engine.network.adapters.read, Path(self._name))
            )
