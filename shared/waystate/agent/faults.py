"""What is wrong with an own agent's request. Some servers take such a request, so this only explains a refusal."""

import json
from collections.abc import Sequence

from waystate.errors import one_line
from waystate.v1.origin_pb2 import Asked, ChatMessage
from waystate.v1.world_pb2 import Tool


def of(asked: Asked, offered: Sequence[Tool]) -> str:
    """Empty if nothing is. The tools that the environment has `offered` are not the agent's to answer for."""
    own = [tool for tool in asked.tools if not tool.name.endswith(tuple(each.name for each in offered))]
    return _of_results(asked.messages) or next(filter(None, map(_of_schema, own)), "")


def _of_results(messages: Sequence[ChatMessage]) -> str:
    awaited: set[str] = set()
    for number, message in enumerate(messages, 1):
        if message.role != "tool":
            if awaited:
                break
            awaited = {call.id for call in message.tool_calls}
        elif message.tool_call_id in awaited:
            awaited.remove(message.tool_call_id)
        else:
            return f"message {number} is a tool's result that answers no call"
    return f"the call {one_line(min(awaited), 60)!r} has no result" if awaited else ""


def _of_schema(tool: Tool) -> str:
    import jsonschema  # It is slow to load.

    try:
        jsonschema.Draft7Validator.check_schema(json.loads(tool.parameters or "{}"), format_checker=None)
    except jsonschema.SchemaError as error:
        return one_line(f"the tool {tool.name} has a bad schema at {error.json_path}: {error.message}", 200)
    return ""
