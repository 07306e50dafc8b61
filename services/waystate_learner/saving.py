"""A policy's files, which any number of ranks can read. They are all safetensors, so opening one runs no code.

LoRA    the adapter in peft's format, and the optimiser beside it
full    the model in Hugging Face's format, and in a folder of its own each rank's part of the optimiser and of
        the float32 weights
"""

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path

import peft
import torch
from safetensors.torch import save_file
from torch import Tensor

from waystate.errors import JournalFailure, one_line
from waystate.training.checkpoints import OPTIMISER, SHARDS
from waystate_learner import team
from waystate_learner.policy import Policy


def save_adapter(policy: Policy, folder: Path) -> None:
    weights, moments = _gathered(policy.weights), _gathered(_moments(policy))
    if team.leads():
        policy.model.peft_config["default"].save_pretrained(folder)
        adapter = peft.get_peft_model_state_dict(policy.model, weights, save_embedding_layers=False)
        save_file(adapter, folder / "adapter_model.safetensors")
        save_file(moments, folder / OPTIMISER)


def restore_adapter(policy: Policy, folder: Path) -> None:
    _require(folder / OPTIMISER)
    _restore(
        policy, folder, {name.replace(".default", ""): weight for name, weight in policy.weights.items()}
    )


def save_whole(policy: Policy, folder: Path, dtype: torch.dtype) -> None:
    """A server is given the weights in `dtype`, just as the learner evaluates them."""
    from torch.distributed.checkpoint import hf_storage, state_dict_saver

    writer = hf_storage.HuggingFaceStorageWriter(str(folder / SHARDS), save_distributed=True)
    with _explained(f"write {folder}"):
        state_dict_saver.save(_moments(policy) | policy.weights, storage_writer=writer)
    model = policy.model
    buffers = dict(model.named_buffers()).keys() & model.state_dict().keys()
    served = _gathered(policy.weights, dtype) | {name: model.get_buffer(name).cpu() for name in buffers}
    if team.leads():
        model.save_pretrained(folder, state_dict=served)
        model.config.dtype = dtype
        model.config.save_pretrained(folder)


def restore_whole(policy: Policy, folder: Path) -> None:
    _require(folder / SHARDS)
    _restore(policy, folder / SHARDS, policy.weights)


def _require(optimiser: Path) -> None:
    if not optimiser.exists():
        raise JournalFailure(f"{optimiser} is missing; if the run was trained on a bus, resume it there")


@contextlib.contextmanager
def _explained(what: str) -> Iterator[None]:
    """torch's error is no `Exception`, and would pass every handler."""
    from torch.distributed.checkpoint.api import CheckpointException

    try:
        yield
    except CheckpointException as error:
        raise JournalFailure(f"cannot {what}: {one_line(next(iter(error.failures.values()))[0])}") from None


def _moments(policy: Policy) -> dict[str, Tensor]:
    return {
        f"{name}:{key}": tensor
        for name, weight in policy.weights.items()
        for key, tensor in policy.optimiser.state.get(weight, {}).items()
    }


@torch.no_grad()
def _gathered(tensors: Mapping[str, Tensor], dtype: torch.dtype | None = None) -> dict[str, Tensor]:
    """Only the leader keeps them."""
    wholes = ((name, team.whole(tensor.to(dtype=dtype))) for name, tensor in tensors.items())
    return {name: whole.cpu().contiguous() for name, whole in wholes if team.leads()}


@torch.no_grad()
def _restore(policy: Policy, folder: Path, weights: Mapping[str, Tensor]) -> None:
    """Each rank reads the parts that it holds. `weights` are the policy's, by their names in the files."""
    from torch.distributed.checkpoint import hf_storage, state_dict_loader

    reader = hf_storage.HuggingFaceStorageReader(str(folder))
    policy.optimiser.state.clear()
    for key in reader.read_metadata().state_dict_metadata:
        name, colon, moment = key.rpartition(":")
        if colon:
            weight = policy.weights[name]
            empty = torch.zeros((), device=weight.device) if moment == "step" else torch.zeros_like(weight)
            policy.optimiser.state[weight][moment] = empty
    with _explained(f"read {folder}"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is disabled")
        state_dict_loader.load(
            _moments(policy) | dict(weights), storage_reader=reader, no_dist=not team.is_joined()
        )
