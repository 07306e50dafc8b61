"""The models that a learner begins with, on the CPU."""

from pathlib import Path
from typing import Any

import peft
import torch
import transformers

from waystate.errors import BadInput
from waystate.model import architecture
from waystate.training.settings import LearnerSpec
from waystate_learner.policy import REFERENCE


def models(base: str, start: Path | None, settings: LearnerSpec, dtype: torch.dtype) -> tuple[Any, Any]:
    """The one to train and, if all its weights are trained, another that stays as it is now.

    If `dtype` is that of the model's files, the weights are only mapped, so the ranks of a node share them.
    """
    config = transformers.AutoConfig.from_pretrained(base)
    if architecture.BIDIRECTIONAL in architecture.unsupported_layers(config):
        raise BadInput(f"the model {base} has {architecture.BIDIRECTIONAL}, which the learner cannot train")

    def plain() -> Any:
        return transformers.AutoModelForCausalLM.from_pretrained(base, dtype=dtype)

    def merged() -> Any:
        return peft.PeftModel.from_pretrained(plain(), str(start)).merge_and_unload() if start else plain()

    model, reference = (
        (merged().requires_grad_(), merged()) if settings.weights == "full" else (plain(), None)
    )
    if settings.checkpointing:
        model.activation_checkpointing_enable()
    if not reference:
        model = adapted(model, settings.rank) if start is None else _continued(model, start)
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):  # The sampler had none.
            module.p = 0
    return model.train(), reference  # Checkpointing works only so.


def adapted(model: Any, rank: int) -> Any:
    lora = peft.LoraConfig(task_type="CAUSAL_LM", r=rank, lora_alpha=2 * rank, target_modules="all-linear")
    return peft.get_peft_model(model, lora)


def _continued(model: Any, start: Path) -> Any:
    model = peft.PeftModel.from_pretrained(model, str(start), is_trainable=True, torch_device="cpu")
    model.load_adapter(str(start), REFERENCE, torch_device="cpu")
    return model
