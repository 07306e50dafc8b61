"""LoRA adapters in peft's format, applied beside the base weights.

Merging would be quicker, but bfloat16 rounds away the small changes of early training.
"""

import functools
import hashlib
import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load
from torch import Tensor

from waystate_model.weights import PackedLinear

_KEY = re.compile(r"base_model\.model\.(.+)\.lora_([AB])\.weight")


@dataclass(eq=False)
class Adapter:
    layers: dict[str, tuple[Tensor, Tensor]]
    """For each linear layer: A [in, rank] and B [rank, out], with the scale folded into B."""
    sha256: str = ""


class Adapters:
    def __init__(self, model: torch.nn.Module, device: torch.device, dtype: torch.dtype) -> None:
        self._linears = {
            name: layer for name, layer in model.named_modules() if hasattr(layer, "in_features")
        }
        self._like = torch.empty(0, device=device, dtype=dtype)
        self._hooked: set[str] = set()
        self._active: Adapter | None = None

    def read(self, folder: Path) -> Adapter:
        """Raises `ValueError` for anything that would not be applied exactly."""
        config = json.loads((folder / "adapter_config.json").read_bytes())
        try:
            tensors = load(data := (folder / "adapter_model.safetensors").read_bytes())
        except SafetensorError as error:
            raise ValueError(error) from None
        if not tensors or config.get("alpha_pattern") or not all(map(_KEY.fullmatch, tensors)):
            raise ValueError("only plain LoRA on linear layers is supported")
        parts = {found.groups(): tensor for key, tensor in tensors.items() if (found := _KEY.fullmatch(key))}
        layers = {}
        for name in {name for name, _ in parts}:
            a, b, layer = parts.get((name, "A")), parts.get((name, "B")), self._linears.get(name)
            if (
                a is None
                or b is None
                or layer is None
                or (layer.out_features, layer.in_features) != (len(b), a.shape[1])
            ):
                raise ValueError(f"its layer {name} does not fit this model")
            scale = config.get("lora_alpha", 8) / (math.sqrt(len(a)) if config.get("use_rslora") else len(a))
            layers[name] = (a.T.contiguous().to(self._like), (scale * b).T.contiguous().to(self._like))
        return Adapter(layers, hashlib.sha256(data).hexdigest())

    def activate(self, adapter: Adapter | None) -> None:
        self._active = adapter
        for name in adapter.layers.keys() - self._hooked if adapter else ():
            layer = self._linears[name]
            layer.forward = functools.partial(self._adapted, name, layer.forward)
            self._hooked.add(name)

    def _adapted(self, name: str, plain: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """The base product is added to the adapter's before it is rounded.

        The other way round, bfloat16 would drop each change below half a unit, and so most of a young adapter.
        """
        if not (self._active and (weights := self._active.layers.get(name))):
            return plain(x)
        layer, change = self._linears[name], x @ weights[0] @ weights[1]
        if isinstance(layer, PackedLinear):
            return layer.added_to(change, x)
        if type(layer) is not torch.nn.Linear:  # The int8 layers give float32.
            return change.add_(plain(x))
        rows = change.flatten(0, -2) if layer.bias is None else change.flatten(0, -2) + layer.bias
        return rows.addmm_(x.flatten(0, -2), layer.weight.T).view_as(change)
