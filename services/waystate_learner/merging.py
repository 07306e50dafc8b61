"""An adapter and its base model as one model, for programs that load no adapters."""

import tempfile
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

from waystate.model import hub
from waystate.system.home import writing


def merge(base: str, adapter: Path, folder: Path, dtype: str) -> None:
    """The sum is taken in float32, whatever `dtype` is. The folder is there whole, or not at all."""
    transformers.logging.disable_progress_bar()
    with hub.loading(str(adapter)):
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(base)
        model: Any = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
        model = peft.PeftModel.from_pretrained(model, str(adapter)).merge_and_unload(safe_merge=True)
    with writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            model.to(getattr(torch, dtype)).save_pretrained(draft := Path(scratch, "model"))
            tokenizer.save_pretrained(draft)
            draft.rename(folder)
