"""What a spec that arrives over the network may name on a service's disk."""

import re
from pathlib import Path

from waystate.errors import BadInput, one_line

_HUB_ID = re.compile(r"\w[\w.-]{0,95}(/\w[\w.-]{0,95})?")


def data_path(path: str, root: Path | None) -> str:
    """A relative path starts at `root`. Links are followed first, so none leads out of it."""
    if root is None:
        raise BadInput(
            f"this service reads no files such as {one_line(path, 80)!r}; start it with --data-root"
        )
    if "\0" in path or not (found := (root / path).resolve()).is_relative_to(root.resolve()):
        raise BadInput(f"{one_line(path, 80)!r} is outside this service's --data-root")
    return str(found)


def model_name(name: str, root: Path | None) -> str:
    """A Hugging Face id as it is, and a folder as `data_path`."""
    is_id = _HUB_ID.fullmatch(name) and not Path(name).exists() and not (root and (root / name).exists())
    return name if is_id else data_path(name, root)
