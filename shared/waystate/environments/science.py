"""ScienceWorld: thirty kinds of school experiment in a simulated house."""

from typing import Any

from waystate import plugins
from waystate.environments.examples import example
from waystate.environments.interface import Environment, Setup
from waystate.environments.java import prepare_java
from waystate.environments.science_view import View
from waystate.errors import BadInput, one_line
from waystate.v1.world_pb2 import Aids, Field, Observation, Task

_AIDS = Aids(
    hint="Teleport to the room that you need. Focus only on what the task tells you to focus on: "
    "focusing on anything else loses at once.",
    predicate_templates=[
        "You teleport to the <room>.",
        "You focus on the <object>.",
        "You move the <object> to the <place>.",
    ],
    examples=[
        example(
            "Find a tool. First, focus on it. Then, move it to the grey crate in the shed.",
            {"your room": "barn", "rope": "barn"},
            plan=[
                "You teleport to the shed.",
                "You focus on the tool.",
                "You move the tool to the grey crate.",
            ],
            target="You teleport to the shed.",
            actions=["focus on rope", "look around", "*teleport to shed", "teleport to yard"],
        )
    ],
)


class ScienceWorld(Environment):
    replay = "score"  # Temperatures, and the order of lists, differ from one run to the next.

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        setup.check(splits=["train", "dev", "test"], options=["simplifications"])
        with plugins.needs_extra("scienceworld"):
            from scienceworld import ScienceWorldEnv
        prepare_java("scienceworld")
        self._simulator = ScienceWorldEnv(envStepLimit=10**9)  # Its limit counts ticks, not actions.
        self._task = setup.task.lower() or "find-non-living-thing"
        if self._task not in (tasks := self._simulator.get_task_names()):
            raise plugins.unknown("scienceworld task", setup.task, tasks)
        self._simplifications = str(setup.options.get("simplifications", "easy") or "")
        try:
            self._simulator.load(self._task, 0, self._simplifications)
        except ValueError as error:
            raise BadInput(f"env_options.simplifications: {one_line(error)}") from None
        self._variations = (
            getattr(self._simulator, f"get_variations_{setup.split}")()
            if setup.split
            else range(self._simulator.get_max_variations(self._task))
        )

    def reset(self, seed: int) -> tuple[Task, Observation]:
        self._variation = self._variations[seed % len(self._variations)]
        self._simulator.load(self._task, self._variation, self._simplifications)
        text, info = self._simulator.reset()
        self._taken: list[str] = []
        self._solution: list[str] | None = None
        self._view = View()
        goal = " ".join(info["taskDesc"].removeprefix("Task Description:").split())
        task = Task(name=f"scienceworld:{self._task}", goal=goal, horizon=100, aids=_AIDS)
        return task, self._observation(text, info, done=False)

    def step(self, action: str) -> Observation:
        self._taken.append(action)
        text, reward, done, info = self._simulator.step(action)
        observation = self._observation(text, info, done)
        observation.reward = reward / 100
        observation.invalid = text.startswith("No known action")
        return observation

    def probe(self, field: str) -> str:
        return self._view.truth[field]

    def gold(self) -> list[tuple[Field, str]]:
        return [(field, self._view.truth[name]) for name, field in self._view.fields.items()]

    def uses(self, action: str) -> list[str]:
        return self._view.uses(action)

    def expert(self) -> str:
        if self._solution is None:  # It is slow to make, and comes only with a fresh load.
            self._simulator.load(self._task, self._variation, self._simplifications, generateGoldPath=True)
            self._simulator.reset()
            self._solution = self._simulator.get_gold_action_sequence()
            for action in self._taken:
                self._simulator.step(action)
        return self._solution[len(self._taken)] if len(self._taken) < len(self._solution) else ""

    def close(self) -> None:
        self._simulator.close()

    def _observation(self, text: str, info: dict[str, Any], done: bool) -> Observation:
        fields, facts = self._view.see(
            self._simulator.getObjectTree(), f"{info['look']}\n{info['inv']}", text
        )
        return Observation(
            text=text.strip(),
            score=max(0, info["score"]) / 100,  # A wrong `focus on` scores -100, which we report as 0.
            done=done,
            success=info["score"] >= 100,
            actions=sorted(set(info["valid"])),
            fields=fields,
            facts=facts,
        )
