"""LoRA layers evaluated in the type of the base weights.

peft casts each layer's input and output to float32 and back, which on a CPU takes longer than the products.
The adapter, its accumulated gradient and the optimiser stay in float32.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from peft.tuners import lora
from torch import Tensor
from torch.nn import functional

from waystate_learner.products import product, rerouted


class Projection(NamedTuple):
    """x W' + bias + scale x A' B' and its derivatives, for the use of autograd functions."""

    weight: Tensor
    bias: Tensor | None
    a: Tensor
    b: Tensor
    """Multiplied by `scale` already."""
    scale: float

    @classmethod
    def of(cls, layer: Any) -> "Projection":
        base, (a, b) = layer.base_layer, adapter(layer)
        scale, dtype = layer.scaling[layer.active_adapters[0]], base.weight.dtype
        return cls(base.weight, base.bias, a.detach().to(dtype), (scale * b.detach()).to(dtype), scale)

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The result, and x A' for `backward`."""
        low = rows @ self.a.T
        if rows.dtype == torch.float32:
            y = product(rows, self.weight.T).addmm_(low, self.b.T)
            return y if self.bias is None else y.add_(self.bias), low
        # The adapter's part comes first. Added to a rounded product, an early adapter would be rounded away.
        return product(rows, self.weight.T, functional.linear(low, self.b, self.bias)), low

    def backward(self, of_y: Tensor, onto: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The gradients of x, which is added to `onto`, and of x A'."""
        of_low = of_y @ self.b
        if onto is None and of_y.dtype != torch.float32:
            return product(of_y, self.weight, of_low @ self.a), of_low
        return product(of_y, self.weight, onto).addmm_(of_low, self.a), of_low

    def gradients(self, rows: Tensor, low: Tensor, of_low: Tensor, of_y: Tensor) -> tuple[Tensor, Tensor]:
        """Of A and of B."""
        return (of_low.T @ rows).float(), (low.T @ of_y).T.float() * self.scale


class _Adapted(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, projection: Projection, *_adapter: Tensor) -> Tensor:
        y, low = projection.forward(rows)
        context.projection = projection
        context.save_for_backward(rows, low)
        return y

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (rows, low), projection, of_y = context.saved_tensors, context.projection, gradients[0].contiguous()
        of_rows, of_low = (
            projection.backward(of_y) if context.needs_input_grad[0] else (None, of_y @ projection.b)
        )
        return of_rows, None, *projection.gradients(rows, low, of_low, of_y)


def is_plain(layer: Any) -> bool:
    """Layers of any other kind, such as DoRA's, stay with peft."""
    return (
        type(layer) is lora.Linear
        and type(layer.base_layer) is torch.nn.Linear
        and not any(weight.requires_grad for weight in layer.base_layer.parameters())
        and not layer.lora_variant
        and not any(layer.lora_bias.values())
    )


def adapter(layer: Any) -> tuple[Tensor, Tensor]:
    """A and B."""
    (name,) = layer.active_adapters
    return layer.lora_A[name].weight, layer.lora_B[name].weight


def fuse(model: torch.nn.Module) -> None:
    """Dropout is not applied."""
    for layer in filter(is_plain, model.modules()):
        layer.forward = functools.partial(_forward, layer)


@contextlib.contextmanager
def scaled(model: torch.nn.Module, strength: float) -> Iterator[None]:
    layers = [(layer, layer.scaling) for layer in model.modules() if isinstance(layer, lora.LoraLayer)]
    for layer, scaling in layers:
        layer.scaling = {name: strength * scale for name, scale in scaling.items()}
    try:
        yield
    finally:
        for layer, scaling in layers:
            layer.scaling = scaling


def _forward(layer: Any, x: Tensor) -> Tensor:
    base, rows = layer.base_layer, x.flatten(0, -2)
    if not layer.disable_adapters:
        y: Tensor = _Adapted.apply(rows, Projection.of(layer), *adapter(layer))  # type: ignore[no-untyped-call]
    elif rerouted(base.weight, len(rows)) and not rows.requires_grad:
        y = product(rows, base.weight.T)
        y = y if base.bias is None else y.add_(base.bias)
    else:
        y = functional.linear(rows, base.weight, base.bias)
    return y.view(*x.shape[:-1], -1)
