"""The layers of a model that is built like Llama, in int8, with half of transformers' calls to torch.

For a token or two, a call costs far more than its arithmetic, and all of them together as much as reading the weights.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import silu

from waystate_model.attention import Pass

_FAMILIES = {"llama", "granite", "mistral", "qwen2", "qwen3"}


def suits(config: Any) -> bool:
    return config.model_type in _FAMILIES and config.hidden_act == "silu"


class Decoder:
    """Reads the model's own modules. It does not apply adapters."""

    def __init__(self, model: Any) -> None:
        self._embed, self._turns, self._head = model.model.embed_tokens, model.model.rotary_emb, model.lm_head
        self._layers = [_Layer(layer, model.config) for layer in model.model.layers]
        self._norm = _Norm(model.model.norm)
        self._embedding_scale = getattr(model.config, "embedding_multiplier", 1)
        self._logit_scale = 1 / getattr(model.config, "logits_scaling", 1)

    def __call__(self, tokens: Tensor, positions: Tensor, scored: Tensor, trie: Pass) -> Tensor:
        """Logits [scored, vocabulary]."""
        hidden = self._embed(tokens) * self._embedding_scale
        cos, sin = (part[0, :, None] for part in self._turns(hidden, positions[None]))
        sin[..., : sin.shape[-1] // 2].neg_()
        for layer in self._layers:
            layer.add_to(hidden, cos, sin, trie)
        logits: Tensor = self._head(self._norm(hidden[scored]))
        return logits.mul_(self._logit_scale)


class _Norm:
    """RMSNorm."""

    def __init__(self, module: Any) -> None:
        width = len(module.weight)
        self._weight = module.weight.detach() * math.sqrt(width)
        self._least = torch.tensor(math.sqrt(width * module.variance_epsilon))

    def __call__(self, x: Tensor) -> Tensor:
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True).hypot_(self._least)
        return (x * self._weight).div_(length)


class _Layer:
    def __init__(self, layer: Any, config: Any) -> None:
        attention = layer.self_attn
        self._norms = _Norm(layer.input_layernorm), _Norm(layer.post_attention_layernorm)
        self._head_norms = [
            _Norm(getattr(attention, n)) for n in ("q_norm", "k_norm") if hasattr(attention, n)
        ]
        self._ask, self._answer = attention.q_proj.joined, attention.o_proj.joined
        self._widen, self._narrow = layer.mlp.gate_proj.joined, layer.mlp.down_proj.joined
        self._index, self._dim, self._heads = (
            attention.layer_idx,
            attention.head_dim,
            config.num_attention_heads,
        )
        self._turned_heads = self._heads + config.num_key_value_heads
        self._share = getattr(config, "residual_multiplier", 1)
        window = config.sliding_window if config.model_type == "mistral" else None
        self._options = {
            "scaling": attention.scaling,
            "sliding_window": getattr(attention, "sliding_window", window),
        }

    def add_to(self, hidden: Tensor, cos: Tensor, sin: Tensor, trie: Pass) -> None:
        heads = self._ask(self._norms[0](hidden)).view(len(hidden), -1, self._dim)  # Queries, keys, values.
        turned = heads[:, : self._turned_heads]
        if self._head_norms:
            for norm, part in zip(self._head_norms, turned.split(self._heads, 1), strict=True):
                part.copy_(norm(part))
        rolled = turned.roll(self._dim // 2, -1)
        turned.mul_(cos).addcmul_(rolled, sin)
        query, fresh = heads.tensor_split((self._heads,), 1)
        attended = trie.attend(self._index, query, fresh, self._options)
        hidden.add_(self._answer(attended.flatten(1)), alpha=self._share)
        gate, up = self._widen(self._norms[1](hidden)).chunk(2, 1)
        hidden.add_(self._narrow(silu(gate, inplace=True).mul_(up)), alpha=self._share)
