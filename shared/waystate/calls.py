"""Tool calls, to and from the text in which people write and read them.

Nothing that a model says is read by `calls_in`. It is for an expert's action, and for one that a fork is given.
"""

import json
from collections.abc import Iterable
from typing import Any

from waystate.errors import one_line
from waystate.v1.origin_pb2 import ToolCall
from waystate.v1.trajectory_pb2 import Acted, Probed, Realized
from waystate.v1.world_pb2 import Observation


def call_of(name: str, arguments: object) -> ToolCall:
    return ToolCall(name=storable(name), arguments=storable(_literal(arguments)))


def no_such_tool(call: ToolCall) -> str:
    """How the error begins when a call names a tool that was not offered."""
    return f"there is no tool {one_line(call.name, 80)!r}."


def arguments_of(call: ToolCall) -> Any:
    """A dictionary, unless the model wrote something else. What is not JSON stays as it was written."""
    try:
        return json.loads(storable(_literal(json.loads(call.arguments.strip() or "{}"))))
    except (ValueError, RecursionError):
        return call.arguments


def values_in(call: ToolCall) -> list[str]:
    """The texts and numbers among its arguments, at any depth."""
    found, left = [], [arguments_of(call)]
    while left:
        if isinstance(value := left.pop(), dict | list):
            left += reversed(value.values() if isinstance(value, dict) else value)
        elif value is not None and not isinstance(value, bool):
            found.append(f"{value:.15g}" if isinstance(value, float) else str(value))
    return found


def calls_in(text: str) -> list[ToolCall]:
    """The calls that `text` gives as one JSON object or as a list. Any other text gives none."""
    try:
        value = json.loads(text)
        items = value if isinstance(value, list) else [value]
        if all(isinstance(i, dict) and isinstance(i.get("name"), str) and "arguments" in i for i in items):
            return [call_of(item["name"], item["arguments"]) for item in items]
    except (ValueError, RecursionError):
        pass
    return []


def as_json(calls: Iterable[ToolCall]) -> str:
    """What `calls_in` reads."""
    return _literal([{"name": call.name, "arguments": arguments_of(call)} for call in calls])


def written(action: Realized | Acted) -> str:
    """As a fork's `--action` takes it."""
    return as_json(action.calls) if action.calls else action.action


def spelled(action: Realized | Acted) -> str:
    """As people read it."""
    return "; ".join(map(call_text, action.calls)) if action.calls else action.action


def each_probe(step: Probed) -> list[Probed]:
    """With tools, a step can repeat several calls."""
    return [step, *step.others]


def failures(seen: Observation) -> list[bool]:
    """For each result, whether its call failed. Where the record does not say which did, those begin by saying so."""
    if seen.failed:
        return [position in seen.failed for position in range(len(seen.results))]
    return [seen.invalid and (len(seen.results) == 1 or text.startswith("Error")) for text in seen.results]


def call_text(call: ToolCall) -> str:
    """As `name(key=value)`."""
    if not isinstance(arguments := arguments_of(call), dict):
        return f"{call.name}({_literal(arguments)})"
    return f"{call.name}({', '.join(f'{key}={_literal(value)}' for key, value in arguments.items())})"


def identified(calls: Iterable[ToolCall], step: int) -> list[ToolCall]:
    """Each with an id that no other of them has. One of ours is nine letters and digits, which all providers take."""
    found: dict[str, ToolCall] = {}
    for index, call in enumerate(calls):
        name = call.id if call.id and call.id not in found else f"c{step % 10**5:05}{index:03}"
        found[name] = ToolCall(id=name, name=call.name, arguments=call.arguments)
    return list(found.values())


def storable(text: str) -> str:
    """JSON can spell half of a surrogate pair, and no message can hold one."""
    return text.encode(errors="replace").decode()


def _literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
