"""BFCL's multi-turn tasks. After each of the user's turns, the agent's APIs are compared with the gold calls'.

The APIs must be in the same state, and every gold result must have been among the agent's. An episode ends at its
first failed turn, since its score is then settled. The tasks are shuffled in a fixed order, so a few in a row are a
fair sample.
"""

import math
from collections.abc import Sequence
from typing import Literal

from waystate import plugins
from waystate.benchmarks.bfcl import descriptions, package
from waystate.benchmarks.bfcl.apis import Apis, restore_filler
from waystate.calls import arguments_of, as_json
from waystate.environments.interface import Environment, Setup
from waystate.environments.tools import results
from waystate.spec.sections import Section
from waystate.v1.origin_pb2 import ToolCall
from waystate.v1.world_pb2 import Observation, Task, Tool

_CALLING_STEPS = 20
"""In one turn. After one more, the authors stop the task."""
_FAULTS = ("no_call", "wrong_state", "missing_result", "too_many_steps")


class Options(Section):
    descriptions: Literal["compact", "official"] = "official"
    """`official` sends what the authors send. `compact` is shorter, for a model with a small context."""


class Bfcl(Environment):
    replay = "exact"
    expert_recovers = False

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        setup.check(options=list(Options.model_fields), data=True)
        self._compact = setup.parsed(Options).descriptions == "compact"
        self._set = setup.task.lower() or package.SETS[0]
        if self._set not in package.SETS:
            raise plugins.unknown("set", setup.task, list(package.SETS))
        package.locate(setup)
        self._tasks = package.tasks(self._set)
        self._checks = package.module("eval_checker.multi_turn_eval.multi_turn_checker")

    def task_ids(self) -> list[str]:
        return [task["id"] for task in self._tasks]

    def reset(self, seed: int) -> tuple[Task, Observation]:
        self._task = task = self._tasks[seed % len(self._tasks)]
        restore_filler()
        self._ours, self._gold = Apis(task), Apis(task)
        self._results: list[str] = []
        """Of every call so far, since a result from an earlier turn counts too."""
        request = self._begin(0)
        horizon = (_CALLING_STEPS + 1) * len(task["question"])
        described = Task(
            name=f"bfcl:{self._set}",
            goal=request,
            horizon=horizon,
            type=self._set,
            instance=task["id"],
        )
        return described, Observation(tools=self._tools(), metrics=self._metrics())

    def step(self, action: str) -> Observation:
        return self._end_turn()

    def call_tools(self, calls: Sequence[ToolCall]) -> Observation:
        self._steps += 1
        observation = results.observation_of([self._call(call, calls) for call in calls])
        if self._steps > _CALLING_STEPS:  # The authors still check a task that is stopped in its last turn.
            last = self._turn == len(self._task["question"]) - 1
            ending = self._end_turn() if last else self._end("too_many_steps")
            ending.ClearField("text")
            observation.MergeFrom(ending)
        return observation

    def expert(self) -> str:
        """The gold calls, one in a step unless the turn has too many for that."""
        size = math.ceil(len(self._wanted) / _CALLING_STEPS)
        calls = self._wanted[self._steps * size :][:size]
        return as_json(calls) if calls else "That is done." if self._wanted else "I cannot do that yet."

    def _begin(self, turn: int) -> str:
        self._turn, self._steps, self._called = turn, 0, False
        self._wanted = list(map(self._gold.read, self._task["ground_truth"][turn]))
        said = "\n".join(message["content"] for message in self._task["question"][turn])
        return (
            said or package.module("constants.default_prompts").DEFAULT_USER_PROMPT_FOR_ADDITIONAL_FUNCTION_FC
        )

    def _tools(self) -> list[Tool]:
        """Those that are offered by now. One that was withheld comes last."""
        held = self._task.get("missed_function", {})
        first, late = self._described(late=False), self._described(late=True)
        withheld = {name: int(turn) for turn, names in held.items() for name in names if name in first}
        return [tool for name, tool in first.items() if name not in withheld] + [
            late[name] for name, turn in withheld.items() if turn <= self._turn
        ]

    def _described(self, *, late: bool) -> dict[str, Tool]:
        apis = self._task["involved_classes"]
        if self._compact:  # The APIs are sorted, so that more tasks' prompts begin alike.
            return {tool.name: tool for api in sorted(apis) for tool in descriptions.compact(api)}
        return {tool.name: tool for api in apis for tool in descriptions.official(api, late=late)}

    def _names(self) -> list[str]:
        """Of the tools that are offered. Stored episodes hold them in this order, and a replay must say the same."""
        offered, apis = {tool.name for tool in self._tools()}, sorted(self._task["involved_classes"])
        return [tool.name for api in apis for tool in descriptions.compact(api) if tool.name in offered]

    def _call(self, call: ToolCall, among: Sequence[ToolCall]) -> results.Result:
        """As with the authors, a tool works even before it is offered, and a call to an unknown one is a call."""
        self._called |= isinstance(arguments_of(call), dict) and len(among) <= results.MAX_CALLS
        known = [call.name] if call.name in self._ours.methods else self._names()
        result = results.refusal(call, known, among) or self._ours.call(call)
        self._results.append(result.text)
        return result

    def _end_turn(self) -> Observation:
        if fault := self._fault():
            return self._end(fault)
        if self._turn + 1 == len(self._task["question"]):
            return self._end("")
        before, request = self._tools(), self._begin(self._turn + 1)
        new = [tool for tool in self._tools() if tool not in before]
        return Observation(text=request, goal=request, tools=new, metrics=self._metrics())

    def _fault(self) -> str:
        """A turn with no gold calls is not checked."""
        wanted = [self._gold.call(call).text for call in self._wanted]
        if not wanted:
            return ""
        if not self._called:
            return "no_call"
        if not self._checks.state_checker(self._ours.instances, self._gold.instances)["valid"]:
            return "wrong_state"
        return (
            ""
            if self._checks.response_checker(self._results, wanted, self._turn)["valid"]
            else "missing_result"
        )

    def _end(self, fault: str) -> Observation:
        """One failed turn fails the task, so the later ones are not played."""
        won = not fault
        metrics = self._metrics() | ({fault: 1} if fault else {"accuracy": 1, "turns_passed": 1})
        text = "The user ends the conversation."
        return Observation(text=text, done=True, success=won, score=won, reward=won, metrics=metrics)

    def _metrics(self) -> dict[str, float]:
        return {
            "accuracy": 0,
            "turns_passed": self._turn / len(self._task["question"]),
            **dict.fromkeys(_FAULTS, 0),
        }
