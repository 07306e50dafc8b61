"""The layers of a model that is built like Llama, in int8, with a quarter of the calls that transformers makes."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from waystate_model.attention import Pass
from waystate_model.compiling import Floats, serial
from waystate_model.rounding import normalize

_FAMILIES = {"llama", "granite", "mistral", "qwen2", "qwen3"}


def suits(config: Any) -> bool:
    if config.model_type not in _FAMILIES or config.hidden_act != "silu":
        return False
    return bool(config.rope_parameters.get("partial_rotary_factor", 1) == 1)


def _multiplier(config: Any, name: str) -> float:
    return float(getattr(config, name)) if config.model_type == "granite" else 1.0


class Decoder:
    """Reads the model's own modules. It does not apply adapters."""

    def __init__(self, model: Any) -> None:
        self._embed, self._angles = model.model.embed_tokens, model.model.rotary_emb
        self._layers = [_Layer(layer, model.config) for layer in model.model.layers]
        self._norm, self._head = _norm(model.model.norm), model.lm_head.joined
        self._embedding_scale = _multiplier(model.config, "embedding_multiplier")
        self._logit_scale = 1 / _multiplier(model.config, "logits_scaling")

    def __call__(self, tokens: Tensor, positions: Tensor, scored: Tensor, trie: Pass) -> Tensor:
        """Logits [scored, vocabulary]."""
        embedded = self._embed(tokens) * self._embedding_scale
        cos, sin = (part[0].contiguous().numpy() for part in self._angles(embedded, positions[None]))
        hidden = embedded.numpy()
        for layer in self._layers:
            layer.add_to(hidden, cos, sin, trie)
        return torch.from_numpy(self._head(hidden[scored.numpy()], norm=self._norm)).mul_(self._logit_scale)


class _Layer:
    def __init__(self, layer: Any, config: Any) -> None:
        attention = layer.self_attn
        self._norms = _norm(layer.input_layernorm), _norm(layer.post_attention_layernorm)
        self._ask, self._answer = attention.q_proj.joined, attention.o_proj.joined
        self._widen, self._narrow = layer.mlp.gate_proj.joined, layer.mlp.down_proj.joined
        self._index, self._dim = attention.layer_idx, attention.head_dim
        self._heads, self._share = (
            config.num_attention_heads,
            _multiplier(config, "residual_multiplier"),
        )
        weights = [
            _norm(getattr(attention, name))[0] for name in ("q_norm", "k_norm") if hasattr(attention, name)
        ]
        self._head_norms = np.array(weights, np.float32).reshape(-1, self._dim), config.rms_norm_eps
        window = config.sliding_window if config.model_type == "mistral" else None
        self._options = {
            "scaling": attention.scaling,
            "sliding_window": getattr(attention, "sliding_window", window),
        }

    def add_to(self, hidden: Floats, cos: Floats, sin: Floats, trie: Pass) -> None:
        heads = self._ask(hidden, norm=self._norms[0]).reshape(len(hidden), -1, self._dim)
        _rotate(heads, self._heads, *self._head_norms, cos, sin)
        query, fresh = torch.from_numpy(heads[:, : self._heads]), torch.from_numpy(heads[:, self._heads :])
        attended = trie.attend(self._index, query, fresh, self._options).numpy()
        _add(hidden, self._answer(attended.reshape(len(hidden), -1)), self._share)
        _add(hidden, self._narrow(self._widen(hidden, norm=self._norms[1]), gated=True), self._share)


def _norm(module: Any) -> tuple[Floats, float]:
    return module.weight.detach().numpy(), module.variance_epsilon


@serial
def _rotate(heads: Floats, queries: int, norms: Floats, epsilon: float, cos: Floats, sin: Floats) -> None:
    """In place, by each token's position. `heads` is [token, head (of queries, then keys, then values), dim]."""
    half = heads.shape[2] // 2
    for token in range(len(heads)):
        for head in range((heads.shape[1] + queries) // 2):
            x = heads[token, head]
            if len(norms):
                normalize(x, norms[int(head >= queries)], epsilon, x)
            low, high = x[:half], x[half:]
            for i in range(half):
                c, s = cos[token, i], sin[token, i]
                low[i], high[i] = low[i] * c - high[i] * s, high[i] * c + low[i] * s


@serial
def _add(hidden: Floats, change: Floats, share: float) -> None:
    for token in range(len(hidden)):
        for i in range(hidden.shape[1]):
            hidden[token, i] += change[token, i] * np.float32(share)
