"""Score the episodes of stored BFCL runs again with the authors' own checker. Fails if a score differs.

    python tests/benchmarks/bfcl.py WHEEL RUN...

Their executor evaluates each call as Python. So it is given only calls that this script writes itself: the name of
one of the task's tools, with literals as the arguments.
"""

import functools
import importlib.resources
import itertools
import json
import keyword
import sys

import waystate
from waystate.calls import arguments_of, calls_in, written
from waystate.environments.tools.results import MAX_CALLS

_numbers = itertools.count()


@functools.cache
def entries(name):
    """Read by the standard library, and not by the code that is being checked."""
    data, file = importlib.resources.files("bfcl_eval") / "data", f"BFCL_v4_{name}.json"
    tasks, answers = (
        map(json.loads, (at / file).read_bytes().splitlines()) for at in (data, data / "possible_answer")
    )
    return {task["id"]: (task, answer["ground_truth"]) for task, answer in zip(tasks, answers, strict=True)}


def official(instance, actions):
    """Whether the checker accepts the turns that `actions` play, and whether those are all of the task's."""
    from bfcl_eval.constants.default_prompts import MAXIMUM_STEP_LIMIT
    from bfcl_eval.constants.executable_backend_config import CLASS_FILE_PATH_MAPPING
    from bfcl_eval.eval_checker.multi_turn_eval.multi_turn_checker import multi_turn_checker

    task, gold = entries(instance.rpartition("_")[0])[instance]
    apis = [getattr(importlib.import_module(CLASS_FILE_PATH_MAPPING[c]), c) for c in task["involved_classes"]]
    tools = {name for api in apis for name in dir(api) if name[0] != "_"}
    turns, steps = [], []
    for action in actions:
        if calls := calls_in(action):
            readable = [
                call for call in calls if isinstance(arguments_of(call), dict) and len(calls) <= MAX_CALLS
            ]
            steps.append([as_python(call, tools) for call in readable])
        if not calls or len(steps) > MAXIMUM_STEP_LIMIT:
            turns, steps = [*turns, list(filter(None, steps))], []
            if calls and len(turns) < len(gold):
                return False, False
    verdict = multi_turn_checker(turns, gold[: len(turns)], task, "", f"run{next(_numbers)}")
    return verdict["valid"], len(turns) == len(gold)


def as_python(call, tools):
    arguments = arguments_of(call)
    if call.name not in tools or not all(k.isidentifier() and not keyword.iskeyword(k) for k in arguments):
        return "no_such_tool()"
    return f"{call.name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"


def agrees(episode):
    """An episode that we ended before its last turn must be one that the checker has failed by then."""
    actions = [written(event.acted) for event in waystate.events(episode.id) if event.HasField("acted")]
    valid, whole = official(episode.instance, actions)
    return episode.success == (valid if episode.stop_reason == "environment_done" else valid and whole) and (
        whole or not episode.success
    )


if __name__ == "__main__":
    sys.path.insert(0, sys.argv[1])
    episodes = [episode for run in sys.argv[2:] for episode in waystate.load(run).scored]
    differing = [episode.id for episode in episodes if not agrees(episode)]
    print(
        json.dumps(
            {"episodes": len(episodes), "won": sum(e.success for e in episodes), "differing": differing}
        )
    )
    sys.exit(bool(differing) or not episodes)
