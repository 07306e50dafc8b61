"""Turning settings into a section, or into one line that says what is wrong with them."""

import difflib
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import (
    BaseModel,
    ValidationError,
)

from waystate.errors import BadInput, one_line

S = TypeVar("S", bound=BaseModel)


def checked(section: type[S], values: Mapping[str, Any], prefix: str = "") -> S:
    """`prefix` is what stands before the section's keys in a spec, such as "model."."""
    try:
        return section.model_validate(values)
    except ValidationError as error:
        raise BadInput(explain(error, section, prefix)) from None


def keys(section: type[BaseModel]) -> list[str]:
    """Every dotted key of a spec."""
    found = []
    for name, field in section.model_fields.items():
        if isinstance(field.default, BaseModel):
            found += [f"{name}.{key}" for key in keys(type(field.default))]
        else:
            found.append(name)
    return found


def flat(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings, by dotted key."""
    found: dict[str, Any] = {}
    for key, value in values.items():
        found |= flat(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return found


def differing(one: BaseModel, other: BaseModel) -> dict[str, tuple[Any, Any]]:
    """By dotted key."""
    first, second = flat(one.model_dump()), flat(other.model_dump())
    pairs = {key: (first.get(key), second.get(key)) for key in first | second}
    return {key: (a, b) for key, (a, b) in pairs.items() if a != b}


def explain(error: ValidationError, section: type[BaseModel], prefix: str = "") -> str:
    first, known_keys = error.errors()[0], [prefix + key for key in keys(section)]
    key = one_line(prefix + ".".join(map(str, first["loc"])), 80).rstrip(".") or "spec"
    if first["type"] == "extra_forbidden":
        if isinstance(first["input"], Mapping) and first["input"]:
            key += f".{next(iter(first['input']))}"
        for name, command in (("vary", "sweep"), ("train", "train"), ("optimize", "optimize")):
            if first["loc"] == (name,):
                return f"this spec has a `{name}` section; run it with `waystate {command}`"
        same_leaf = [known for known in known_keys if known.endswith(f".{key.lower()}")]
        same_leaf.sort(key=lambda known: not known.startswith("model."))
        close = same_leaf or difflib.get_close_matches(key.lower(), known_keys, n=1)
        cure = f"did you mean {close[0]!r}?" if close else "docs/configuration.md lists the keys"
        return f"unknown key {key!r}; {cure}"
    if first["type"] == "model_type" and (inner := [k for k in known_keys if k.startswith(f"{key}.")]):
        return f"{key} is a section; set one of its keys, such as {inner[0]}"
    if first["type"] == "value_error":
        return f"{key}: {first['ctx']['error']}" if first["loc"] else str(first["ctx"]["error"])
    return f"{key}: {first['msg'][0].lower()}{first['msg'][1:]}, not {one_line(repr(first['input']), 60)}"
