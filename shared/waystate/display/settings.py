"""What two runs were played with, where it differs: their settings, and what they recorded beside those."""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from waystate.journal.summary import Episode
from waystate.model import prompts
from waystate.rpc import OPERATORS
from waystate.spec import Spec
from waystate.spec.checking import differing
from waystate.spec.runs import Start

INSTRUCTIONS = "env_options.instructions"

_HASH_CHARS = 12
_HASHED = {
    "environment_sha256": "the environment's file",
    "data_sha256": "the data",
    "images_digest": "the tasks' images",
}


class Side(NamedTuple):
    spec: Spec
    starts: Sequence[Start] = ()
    episodes: Sequence[Episode] = ()
    instructions: str | None = None
    """Those that one of its episodes was given."""


class Differences(NamedTuple):
    pairs: dict[str, tuple[Any, Any]]
    notes: dict[str, str]
    """For a key that one side has not set, what stands in its place."""


def differences(one: Side, other: Side, ignored: Iterable[str] = ()) -> Differences:
    found = Differences(differing(one.spec, other.spec), {})
    for key in ignored:
        found.pairs.pop(key, None)
    for key, pair in found.pairs.items():
        if None in pair and (unset := _unset(key, other if pair[1] is None else one)):
            text, found.notes[key] = unset
            found.pairs[key] = (pair[0], text) if pair[1] is None else (text, pair[1])
    was, now = _recorded(one), _recorded(other)
    found.pairs.update({key: (was[key], now[key]) for key in was if now.get(key, was[key]) != was[key]})
    return found


def _unset(key: str, side: Side) -> tuple[str, str] | None:
    if key == INSTRUCTIONS and side.instructions is not None:
        return side.instructions, "the environment's own instructions"
    operator, _, name = key.partition(".prompts.")
    # The console imports no implementation that a stored spec names.
    if name.isidentifier() and operator in OPERATORS:
        with contextlib.suppress(FileNotFoundError, ModuleNotFoundError):
            if getattr(side.spec, operator).implementation == getattr(Spec(), operator).implementation:
                return prompts.packaged(f"waystate_{operator}", name), "the built-in prompt of this release"
    return None


def _recorded(side: Side) -> dict[str, str]:
    """Only what is known. Something that changed before a resume has each of its values."""
    found: dict[str, list[str]] = {}
    for start in side.starts:
        for name, label in _HASHED.items():
            if digest := getattr(start, name):
                found.setdefault(label, []).append(f"sha256 {digest[:_HASH_CHARS]}")
        for package, version in start.versions.items():
            found.setdefault(f"the version of {package}", []).append(version)
    for operator, model in sorted({(o, m) for e in side.episodes for o, ms in e.models.items() for m in ms}):
        found.setdefault(f"the {operator}'s model", []).append(model)
    return {label: ", ".join(dict.fromkeys(values)) for label, values in found.items()}
