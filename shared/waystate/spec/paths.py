"""The paths in a spec file, which are relative to that file."""

import os
import re
from pathlib import Path
from typing import Any

from waystate.spec import own_agents, presets
from waystate.spec.sections import EnvironmentSpec, names_file

_VARIED = re.compile(r"^vary\.(spec\.)?")
_PROMPT = re.compile(r"\w+\.prompts\.[^.]+")
_MODEL = re.compile(r"(\w+\.)?model\.name|train\.distill\.teacher\.name")
_SERVICES_OWN = ("data", "validator.nli_model", "strategist.encoder")
"""On the bus, a service opens these, and a relative path starts at its --data-root."""


def plain_key(key: str) -> str:
    """The dotted key of a setting, wherever in a sweep's `vary` it stands."""
    return _VARIED.sub("", key)


def rebased(values: dict[str, Any], folder: Path, *, for_bus: bool) -> dict[str, Any]:
    """With each path as it would be given in a flag. `folder` is that of the spec's file."""

    def visit(key: str, value: Any) -> Any:
        if isinstance(value, list):
            return [visit(key, one) for one in value]
        if isinstance(value, dict):
            # A server's name for a model is no path, unless the learner loads that model too.
            if value.get("base_url") and not (key == "model" and "train" in values):
                return value
            return {name: visit(f"{key}.{name}", inner) for name, inner in value.items()}
        if isinstance(value, str) and value.strip():
            return _rebased(plain_key(key), value, folder, for_bus)
        return value

    return {key: visit(key, value) for key, value in values.items()}


def _rebased(key: str, value: str, folder: Path, for_bus: bool) -> str:
    if key in _SERVICES_OWN and for_bus:
        # What is not on this machine can only be on the service's.
        return os.path.realpath(path) if os.path.lexists(path := _joined(folder, value)) else value
    if key == "env" and names_file(value):
        file = EnvironmentSpec(env=value).env_name.partition("::")[0]
        return _joined(folder, file) + value.strip().removeprefix(file)
    if key == "agent" and (own := own_agents.named(value)) and own.kind == "file":
        return str(own._replace(target=_joined(folder, own.target)))
    if key == "data" or _PROMPT.fullmatch(key) or (key == "agent" and presets.is_file(value)):
        return _joined(folder, value)
    if key in _SERVICES_OWN or _MODEL.fullmatch(key):  # It may also be a Hugging Face id.
        is_folder = value.startswith(("./", "../")) or os.path.isdir(_joined(folder, value))  # noqa: PTH112
        return _joined(folder, value) if is_folder else value
    return value


def _joined(folder: Path, path: str) -> str:
    if "\0" in path or (folder == Path() and not path.startswith("~")):
        return path
    whole = folder / os.path.expanduser(path.strip())  # noqa: PTH111  # pathlib's raises for an unknown user.
    short = os.path.normpath(whole)
    return short if os.path.realpath(short) == os.path.realpath(whole) else str(whole)  # `..` after a link.
