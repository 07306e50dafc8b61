"""Where a model's weights come from."""

import hashlib
from pathlib import Path

from huggingface_hub import try_to_load_from_cache

from waystate.environments.datasets.digests import sha256


async def revision(name: str) -> str:
    """For a model that is loaded: its commit on the Hub or, for a folder, a hash of its weights."""
    if not (folder := Path(name)).is_dir():
        config = try_to_load_from_cache(name, "config.json")
        return Path(config).parent.name if isinstance(config, str) else ""
    files = sorted([*folder.glob("*.safetensors"), *folder.glob("pytorch_model*.bin")])
    return hashlib.sha256("".join([await sha256(file) for file in files]).encode()).hexdigest()
