"""Actions and task files for the tests of tool environments."""

import json

from waystate.calls import as_json, call_of


def calls(**arguments):
    """A call to each of these tools with its arguments."""
    return [call_of(*call) for call in arguments.items()]


def calling(**arguments):
    """The same calls, as an expert writes them."""
    return as_json(calls(**arguments))


def task_file(folder, *rows):
    """Each row is given an id and a goal, unless it has its own."""
    lines = (json.dumps({"id": f"t{n}", "goal": "Do it."} | row) for n, row in enumerate(rows))
    (path := folder / "tasks.jsonl").write_text("\n".join(lines))
    return str(path)
