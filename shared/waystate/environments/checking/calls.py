"""Tool calls for the checker to try, where an environment lists no actions."""

import json
import random
import re
from collections.abc import Sequence
from typing import Any

from waystate.calls import as_json, call_of, calls_in
from waystate.v1.world_pb2 import Tool

_BY_TYPE: dict[str, Any] = {"integer": 1, "number": 1.5, "boolean": True, "array": [], "object": {}}


def guesses(tools: Sequence[Tool], goal: str, known: Sequence[str], dice: random.Random) -> list[str]:
    """A call to each of `tools`, those of the `known` actions that call no other, and an answer."""
    names, words = {tool.name for tool in tools}, re.findall(r"\w+", goal) or [goal]
    usable = [action for action in known if (calls := calls_in(action)) and {c.name for c in calls} <= names]
    made = (as_json([call_of(tool.name, _arguments(tool, dice.choice(words)))]) for tool in tools)
    return [*usable, *made] * 3 + ["I do not know."]


def _arguments(tool: Tool, word: str) -> dict[str, Any]:
    schema = json.loads(tool.parameters or "{}")
    forms = {name: schema.get("properties", {}).get(name, {}) for name in schema.get("required", ())}
    return {
        name: (form.get("enum") or [_BY_TYPE.get(str(form.get("type")), word)])[0]
        for name, form in forms.items()
    }
