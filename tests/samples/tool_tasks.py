"""Actions and task files for the tests of tool environments."""

import json

from waystate.core.tool_calls import ToolCall, action_for


def calling(**calls):
    """The action that calls each of these tools with its arguments."""
    return action_for(ToolCall(*call) for call in calls.items())


def task_file(folder, *rows):
    """Each row is given an id and a goal, unless it has its own."""
    lines = (json.dumps({"id": f"t{n}", "goal": "Do it."} | row) for n, row in enumerate(rows))
    (path := folder / "tasks.jsonl").write_text("\n".join(lines))
    return str(path)
