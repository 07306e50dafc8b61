"""Clear errors for models that are loaded from a folder or the Hugging Face Hub."""

import contextlib
import importlib.util
import json
import os
from collections.abc import Iterator
from pathlib import Path

from waystate import plugins
from waystate.errors import BadInput, ModelFailure, one_line
from waystate.model import addresses


def check_extra() -> None:
    for module in ("torch", "transformers"):
        if importlib.util.find_spec(module) is None:
            raise plugins.missing_extra("local", module)


def base_of(name: str) -> str | None:
    """If `name` is the folder of a LoRA adapter, the model that it adapts."""
    if not (config := Path(name) / "adapter_config.json").is_file():
        return None
    with loading(name):
        return str(json.loads(config.read_bytes()).get("base_model_name_or_path") or "") or None


def check_model(name: str) -> None:
    """Fail in a moment if `name` cannot be loaded, before anything heavy is imported."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    check_extra()
    if addresses.is_remote(name) or (Path(name) / "config.json").is_file():
        return None
    if base := base_of(name):
        return check_model(base)
    from huggingface_hub import errors, hf_hub_download

    try:
        hf_hub_download(name, "config.json")
    except (errors.HfHubHTTPError, errors.HFValidationError, errors.EntryNotFoundError):
        raise BadInput(
            f"cannot get the model {one_line(name, 100)!r}: it is neither a model folder nor a Hugging Face "
            "model that can be reached from here; check the name, and set HF_TOKEN if it is gated"
        ) from None


@contextlib.contextmanager
def loading(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise BadInput(f"cannot use the model {name}: {one_line(error, 200)}") from error
    except OSError as error:
        raise ModelFailure(f"cannot load the model {name}: {one_line(error, 200)}") from error
