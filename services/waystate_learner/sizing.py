"""The memory that each rank of a learner needs, worked out from the model's configuration."""

from pathlib import Path
from typing import Any

import psutil
import torch
import transformers

from waystate.errors import BadInput
from waystate.model import hub
from waystate.training import Memory
from waystate.training.settings import LearnerSpec
from waystate_learner import loading
from waystate_learner.learner import device_for, dtype_for
from waystate_learner.policy import batch_tokens_on

_FLOAT = 4
_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


def estimate(base: str, settings: LearnerSpec, nodes: int, tokens: int) -> Memory:
    """`tokens` are in the longest pack, and every one of them may be trained on."""
    with hub.loading(base), torch.device("meta"):
        config = transformers.AutoConfig.from_pretrained(base)
        model: Any = transformers.AutoModelForCausalLM.from_config(config)
        layers = [_count(m) for m in model.modules() if type(m).__name__ in (model._no_split_modules or ())]
        weights, is_full = _count(model), settings.weights == "full"
        trained = weights if is_full else _count(loading.adapted(model, settings.rank)) - weights
    width, ranks, text = (
        getattr(torch, dtype_for(settings)).itemsize,
        nodes * settings.devices,
        config.get_text_config(),
    )
    layer, rest, hidden = max(layers, default=0), weights - sum(layers), text.hidden_size
    # The embeddings, a layer and the next one are whole at a time. So are their gradients, until they are shared out.
    gathered = width * (rest + 2 * layer) + is_full * (width + _FLOAT) * max(rest, layer)
    wide = getattr(text, "intermediate_size", None) or 4 * hidden
    kept = (13 * hidden + 4 * wide) if is_full else (11 * hidden + 2 * wide)
    kept = hidden * len(layers) + kept if settings.checkpointing else kept * len(layers)
    return Memory(
        parameters=weights,
        ranks=ranks,
        weights=(width * weights + _FLOAT * trained) // ranks,
        gradients=_FLOAT * trained // ranks,
        optimiser=2 * _FLOAT * trained // ranks,
        gathered=gathered if is_full or ranks > 1 else 0,
        activations=tokens * width * kept,
        logits=tokens
        * text.vocab_size
        * (2 * width + 3 * _FLOAT),  # With their gradient, and the copies between.
    )


def require_room(base: str, settings: LearnerSpec, nodes: int, served: int) -> None:
    """It counts only what no choice of tasks can avoid, so whatever it refuses would certainly have failed.

    A model server on the first device holds `served` copies of the model.
    """
    device = device_for(settings)
    found = estimate(base, settings, nodes, batch_tokens_on(device))
    needed = served * found.parameters * getattr(torch, dtype_for(settings)).itemsize
    if device.type == "cuda":
        needed, room, where = needed + found.fixed, torch.cuda.get_device_properties(0).total_memory, "a GPU"
    else:
        needed, room, where = needed + found.fixed * settings.devices, _of_this_machine(), "this machine"
    if needed > room:
        cures = ["more GPUs"] + ["a model server elsewhere"] * bool(served)
        cures += ["train.learner.weights=lora"] * (settings.weights == "full")
        raise BadInput(
            f"training {base} needs at least {needed / 2**30:.1f} GiB on {where}, which has {room / 2**30:.1f}; "
            f"use {', '.join(cures)} or a smaller model, and see `waystate memory`"
        )


def _count(module: torch.nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())


def _of_this_machine() -> int:
    limit = _CGROUP_LIMIT.read_text().strip() if _CGROUP_LIMIT.exists() else ""
    return (
        int(limit) if limit.isdecimal() else int(psutil.virtual_memory().total + psutil.swap_memory().total)
    )
