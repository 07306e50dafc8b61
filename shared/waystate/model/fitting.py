"""Tools as a provider takes them, and calls back as the environment knows them. MCP allows more than any provider."""

import contextlib
import functools
import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from waystate.calls import call_of
from waystate.model import tool_use
from waystate.v1.origin_pb2 import ToolCall
from waystate.v1.world_pb2 import Tool

_NOT_IN_NAME, _NOT_IN_KEY = re.compile(r"[^A-Za-z0-9_-]|^(?=[\d-]|$)"), re.compile(r"[^A-Za-z0-9_.-]|^$")
_LONGEST = 64
_JOINING = ("allOf", "anyOf", "oneOf")
_DATA = ("default", "const", "enum", "examples")


class Fitting:
    def __init__(self, tools: Sequence[Tool], *, needed: bool) -> None:
        self.tools = tool_use.declared(tools)
        self._names = _fitted((tool.name for tool in tools), _NOT_IN_NAME) if needed else {}
        self._keys: dict[str, dict[str, str]] = {}
        for function in (tool["function"] for tool in self.tools if needed):
            with contextlib.suppress(AttributeError, TypeError):  # A malformed one is the server's to judge.
                function["parameters"] = _with_items(_as_object(function["parameters"]))
                self._keys[function["name"]] = _fit_keys(function["parameters"])
            if not function["name"].isascii():  # Little may be left of it.
                function["description"] = f"{function['name']}: {function['description']}"
            function["name"] = self._names.get(function["name"], function["name"])
        self._offered = {tool.name for tool in tools}
        self.changed = self.tools != tool_use.declared(tools)

    def fit(self, message: dict[str, Any], ids: str) -> None:
        """Its calls may be another provider's, in a fork, or have a name that the model made up."""
        for call in message.get("tool_calls", ()):
            name, function = call["function"]["name"], call["function"]
            names = self._names if name in self._offered else _fitted([name], _NOT_IN_NAME)
            function["name"] = names.get(name, name)
            function["arguments"] = _renamed(function["arguments"], self._keys.get(name))
            call["id"] = _id(call["id"], ids)
        if "tool_call_id" in message:
            message["tool_call_id"] = _id(message["tool_call_id"], ids)

    def restore(self, call: ToolCall) -> None:
        call.name = next((name for name, sent in self._names.items() if sent == call.name), call.name)
        call.arguments = _renamed(call.arguments, {v: k for k, v in self._keys.get(call.name, {}).items()})


def of(tools: Sequence[Tool], *, needed: bool) -> Fitting:
    return _of(tuple(tool.SerializeToString() for tool in tools), needed)


@functools.lru_cache(maxsize=64)
def _of(tools: tuple[bytes, ...], needed: bool) -> Fitting:
    return Fitting([Tool.FromString(tool) for tool in tools], needed=needed)


def _id(given: str, pattern: str) -> str:
    return _hash(given) if pattern and not re.fullmatch(pattern, given) else given


def _hash(text: str) -> str:
    """Nine letters and digits, which every provider takes as a call's id."""
    return hashlib.sha256(text.encode()).hexdigest()[:9]


def _fitted(names: Iterable[str], unfit: re.Pattern[str]) -> dict[str, str]:
    """For those that have to change."""
    taken, found = set(names := list(names)), {}
    for name in names:
        if (new := unfit.sub("_", name)) != name or len(new) > _LONGEST:
            found[name] = f"{new[:54]}_{_hash(name)}" if new in taken or len(new) > _LONGEST else new
            taken.add(found[name])
    return found


def _fit_keys(schema: dict[str, Any]) -> dict[str, str]:
    keys = _fitted(schema["properties"], _NOT_IN_KEY)
    for key in (key for key in keys if isinstance(schema["properties"][key], dict)):
        schema["properties"][key].setdefault("title", key)
    schema["properties"] = {keys.get(key, key): value for key, value in schema["properties"].items()}
    if keys and isinstance(schema.get("required"), list):
        schema["required"] = [keys.get(str(key), key) for key in schema["required"]]
    return keys


def _renamed(arguments: str, keys: Mapping[str, str] | None) -> str:
    if keys:
        with contextlib.suppress(
            ValueError, AttributeError, RecursionError
        ):  # The tool will say what is wrong.
            return call_of("", {keys.get(k, k): v for k, v in json.loads(arguments).items()}).arguments
    return arguments


def _as_object(schema: dict[str, Any]) -> dict[str, Any]:
    """Providers want plain properties at the top. What else stood there is moved into the description."""
    defined = {f"#/{at}/{k}": v for at in ("$defs", "definitions") for k, v in schema.get(at, {}).items()}

    def resolved(part: Any) -> dict[str, Any]:
        whole = defined.get(str(part.get("$ref")), part) if isinstance(part, dict) else {}
        return whole if isinstance(whole, dict) else {}

    schema = {key: value for key, value in (resolved(schema) | schema).items() if key != "$ref"}
    moved = {key: schema.pop(key) for key in (*_JOINING, "not", "enum", "const") if key in schema}
    properties = {**(schema.get("properties") or {})}
    for part in (part for key in _JOINING for part in moved.get(key, ())):
        for key, value in resolved(part).get("properties", {}).items():
            known = properties.setdefault(key, value)
            properties[key] = known if known == value else {"anyOf": [known, value]}
    if moved:
        rule = json.dumps(moved, ensure_ascii=False)
        schema["description"] = f"{schema.get('description', '')} It must match {rule}".lstrip()
    return schema | {"type": "object", "properties": properties}


def _with_items(schema: Any, key: str = "") -> Any:
    """OpenAI refuses an array that does not say what it holds."""
    if isinstance(schema, list):
        return schema if key in _DATA else [_with_items(each) for each in schema]
    if not isinstance(schema, dict) or key in _DATA:
        return schema
    if key in ("properties", "$defs", "definitions"):  # Its keys are the user's names, and no keywords.
        return {name: _with_items(value) for name, value in schema.items()}
    found = {name: _with_items(value, name) for name, value in schema.items()}
    kinds = kind if isinstance(kind := schema.get("type"), list) else [kind]
    return found | {"items": found.get("items", {})} if "array" in kinds else found
