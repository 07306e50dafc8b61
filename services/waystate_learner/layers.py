"""Cheaper ways to evaluate parts of a model, which give the same results."""

import functools
import inspect
import types
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import activations
from transformers.models.llama import modeling_llama as llama

from waystate_learner import lora, rotary

_ROTATE = "apply_rotary_pos_emb"
_SILU = (torch.nn.SiLU, activations.SiLUActivation)


def _over_root(x: Tensor, squares: Tensor, epsilon: float) -> Tensor:
    """x / sqrt(squares + epsilon), where `squares` has a float32 for each line of x."""
    if x.dtype == torch.float32 or not (x.is_cpu and x.is_contiguous()):
        return torch.mul(x, (squares + epsilon).rsqrt_(), out=torch.empty_like(x))
    # On a CPU, multiplying two types copies x to float32 and back. A batch norm does it in one pass.
    lines, squares = x.view(1, -1, x.shape[-1]), squares.flatten()
    lines = functional.batch_norm(lines, torch.zeros_like(squares), squares, eps=epsilon)
    found: Tensor = torch.ops.aten._unsafe_view(lines, x.shape)  # A model could not change a view in place.
    return found


class _Norm(torch.autograd.Function):
    """weight x / rms(x), with a frozen weight. Autograd would take twice as many passes over x."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32)
        squares, context.epsilon = length.square_().div_(x.shape[-1]), epsilon
        context.save_for_backward(x, weight, squares)
        return _over_root(x, squares, epsilon).mul_(weight)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, squares = context.saved_tensors
        of_x = gradients[0] * weight
        along = (of_x * x).sum(-1, keepdim=True) / (squares + context.epsilon) / -x.shape[-1]
        return _over_root(of_x.addcmul_(x, along.to(x.dtype)), squares, context.epsilon), None, None


class _FeedForward(torch.autograd.Function):
    """down(silu(gate(x)) up(x)). Of the four wide tensors that autograd would keep, this keeps two."""

    @staticmethod
    def forward(context: Any, rows: Tensor, parts: list[lora.Projection], *_adapters: Tensor) -> Tensor:
        (gate, low_gate), (up, low_up) = parts[0].forward(rows), parts[1].forward(rows)
        y, low_down = parts[2].forward(functional.silu(gate).mul_(up))
        context.parts = parts
        context.save_for_backward(rows, gate, up, low_gate, low_up, low_down)
        return y

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        rows, gate, up, low_gate, low_up, low_down = context.saved_tensors
        (to_gate, to_up, down), of_y = context.parts, gradients[0].contiguous()
        of_gated, of_low = down.backward(of_y)
        opening = functional.silu(gate)
        of_down = down.gradients(spare := opening * up, low_down, of_low, of_y)
        of_up = opening.mul_(of_gated)
        of_gate = torch.ops.aten.silu_backward(of_gated.mul_(up), gate, grad_input=spare)
        of_rows, of_low_gate = to_gate.backward(of_gate)
        of_rows, of_low_up = to_up.backward(of_up, of_rows)
        return (
            of_rows,
            None,
            *to_gate.gradients(rows, low_gate, of_low_gate, of_gate),
            *to_up.gradients(rows, low_up, of_low_up, of_up),
            *of_down,
        )


def fuse(model: torch.nn.Module) -> None:
    """Most families have Llama's layers under names of their own, which their code shows."""
    layers: list[Any] = list(model.modules())
    for layer in layers:
        forward = inspect.unwrap(type(layer).forward)
        if _same(forward, llama.LlamaRMSNorm.forward) and not layer.weight.requires_grad:
            layer.forward = functools.partial(_norm, layer)
        elif _same(forward, llama.LlamaMLP.forward) and type(layer.act_fn) in _SILU:
            if all(map(lora.is_plain, _projections(layer))):
                layer.forward = functools.partial(_feed_forward, layer)
        elif hasattr(layer, "o_proj") and _rotates_as_llama(forward):
            layer.forward = functools.partial(_with_our_rotation(forward), layer)


def _code(function: Any) -> tuple[object, ...] | None:
    if isinstance(function, torch.nn.Module):  # The package `kernels` wraps functions so.
        function = inspect.getclosurevars(type(function).forward).nonlocals.get("func")
    code = getattr(inspect.unwrap(function), "__code__", None)
    return (code.co_code, code.co_names, code.co_consts) if code else None


def _same(one: Any, other: Any) -> bool:
    return (code := _code(one)) is not None and code == _code(other)


def _rotates_as_llama(forward: Any) -> bool:
    return _ROTATE in forward.__code__.co_names and all(
        _same(forward.__globals__.get(name), getattr(llama, name)) for name in (_ROTATE, "rotate_half")
    )


def _with_our_rotation(forward: Any) -> Any:
    """A copy, so that no other model in this process is affected."""
    names = forward.__globals__ | {_ROTATE: rotary.rotate}
    copy = types.FunctionType(forward.__code__, names, None, forward.__defaults__, forward.__closure__)
    copy.__kwdefaults__ = forward.__kwdefaults__
    return copy


def _projections(layer: Any) -> tuple[Any, Any, Any]:
    return layer.gate_proj, layer.up_proj, layer.down_proj


def _feed_forward(layer: Any, x: Tensor) -> Tensor:
    gate, up, down = parts = _projections(layer)
    if not torch.is_grad_enabled():
        y: Tensor = down(functional.silu(gate(x), inplace=True).mul_(up(x)))
    elif down.disable_adapters:
        y = type(layer).forward(layer, x)
    else:
        adapters = (weight for part in parts for weight in lora.adapter(part))
        y = _FeedForward.apply(x.flatten(0, -2), [*map(lora.Projection.of, parts)], *adapters).view_as(x)  # type: ignore[no-untyped-call]
    return y


def _norm(layer: Any, x: Tensor) -> Tensor:
    y: Tensor = _Norm.apply(x, layer.weight, layer.variance_epsilon)  # type: ignore[no-untyped-call]
    return y


class LastLayer:
    """Nothing attends to the last layer's output, so most of its products are needed only where logits are."""

    def __init__(self, model: Any) -> None:
        self.nodes: Tensor | None = None
        """Those of the present pack that need logits."""
        layers = getattr(model.get_decoder(), "layers", None)
        for name, part in layers[-1].named_modules() if layers else ():
            if name in ("self_attn.q_proj", "self_attn.o_proj", "mlp"):
                part.forward = functools.partial(self._forward, part.forward)

    def _forward(self, forward: Any, x: Tensor, *others: Any, **named: Any) -> Any:
        if self.nodes is None or others or named or x.ndim != 3:
            return forward(x, *others, **named)
        found = forward(x[:, self.nodes])
        y, *rest = found if isinstance(found, tuple) else (found,)
        y = y.new_zeros(*x.shape[:-1], y.shape[-1]).index_copy_(1, self.nodes, y)
        return (y, *rest) if isinstance(found, tuple) else y
