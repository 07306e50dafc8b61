"""A task for own agents, and a model that plays it: add 1 as often as the goal says, and then tell the total."""

import json
import re

import waystate


class Tally(waystate.ToolEnvironment):
    replay = "exact"

    def start(self, task):
        self.task, self.total = task, 0

    @waystate.tool
    def add(self, n: int) -> str:
        """Add to the total."""
        self.total += n
        return f"The total is {self.total}."

    def score(self, answer):
        return self.total == self.task["count"] and str(self.total) in answer


def write_tasks(path, *counts):
    rows = ({"id": f"t{n}", "goal": f"Count to {count}.", "count": count} for n, count in enumerate(counts))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def counting(body):
    from fakes.model import calling, completion

    goal = int(re.findall(r"Count to (\d+)", json.dumps(body["messages"]))[0])
    results = [message["content"] for message in body["messages"] if message["role"] == "tool"]
    if len(results) < goal:
        return calling(("add", {"n": 1}, f"call_{body['seed']}"))
    return completion(results[-1] if results else "0")
