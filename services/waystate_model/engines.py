"""Which weights answer a request.

The learner works in floats. A reply that it will train on must be drawn from the same probabilities, so a server
that chose int8 by itself loads float weights as well, when training first needs them.
"""

import asyncio
import functools
from collections.abc import Callable
from typing import Any

import transformers

from waystate.model import architecture
from waystate_model import weights
from waystate_model.downloading import download
from waystate_model.engine import PASSES, Engine
from waystate_model.network import best_device


class Engines:
    def __init__(
        self, name: str, context: int, dtype: str | None, say: Callable[[str], None], *, adapted: bool = False
    ) -> None:
        config, device = transformers.AutoConfig.from_pretrained(name), best_device()
        architecture.check_layers(name, config)
        download(name, say)
        self.context = min(context, getattr(config.get_text_config(), "max_position_embeddings", context))
        self.trained_dtype = dtype or weights.float_dtype(device)
        self._load = functools.partial(Engine, name, self.context, say=say)
        self._kind = _kind(config)
        usual = self.trained_dtype if dtype or adapted else weights.default_dtype(config, device)
        self.usual = PASSES.submit(self._load, usual).result()
        self._trained = self.usual if self.usual.network.dtype == self.trained_dtype else None
        self._loading: asyncio.Future[Engine] | None = None

    def another(self, name: str) -> Engine:
        """With other weights of the same model. Only the thread of the passes may call this."""
        if _kind(transformers.AutoConfig.from_pretrained(name)) != self._kind:
            raise ValueError("it is another kind of model than this server's")
        return Engine(name, self.context, self.trained_dtype)

    async def for_training(self) -> Engine:
        if self._trained is None:
            loop = asyncio.get_running_loop()
            self._loading = self._loading or loop.run_in_executor(PASSES, self._load, self.trained_dtype)
            self._trained = await asyncio.shield(
                self._loading
            )  # A client that gives up must not end the load.
        return self._trained


def _kind(config: Any) -> tuple[str, int]:
    return config.get_text_config().model_type, config.get_text_config().vocab_size
