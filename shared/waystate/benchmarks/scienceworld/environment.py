"""ScienceWorld: thirty kinds of school experiment in a simulated house.

Seeds 0 to 29 are the first variation of each task, the next 30 are the second, and so on. The simulator's text
differs from run to run, so a resume compares only the score with the journal.
"""

import re
from typing import Annotated, Literal

from waystate import plugins
from waystate.benchmarks.java import prepare_java
from waystate.benchmarks.scienceworld import aids
from waystate.benchmarks.scienceworld.menu import Menu
from waystate.benchmarks.scienceworld.view import View
from waystate.environments.interface import Environment, Setup
from waystate.errors import BadInput, EnvironmentFailure, one_line
from waystate.spec.sections import AnyCase, Section
from waystate.v1.world_pb2 import Field, Observation, Task

_LONG = ("inclined-plane", "mendelian-genetics")
"""The tasks whose own solutions can take more than the usual 100 steps."""
_OPTION = re.compile(r"^(\d+):\s+(.*)", re.MULTILINE)


class Options(Section):
    simplifications: str | None = "easy"
    """The simulator's own, separated by commas."""
    actions: Annotated[Literal["relevant", "all", "none"], AnyCase] = "relevant"
    """Which of the valid actions are offered. With `none` the agent writes its own."""


def variations(count: int, split: str | None) -> range:
    """The official split of a task's variations. The simulator tells it only of a task that is loaded."""
    quarter = count // 4
    parts = {
        "train": range(2 * quarter),
        "dev": range(2 * quarter, 3 * quarter),
        "test": range(3 * quarter, count),
    }
    return parts[split] if split else range(count)


class ScienceWorld(Environment):
    replay = "score"  # Temperatures, and the order of lists, differ from one run to the next.
    expert_recovers = False

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        setup.check(splits=["train", "dev", "test"], options=list(Options.model_fields))
        self._options = setup.parsed(Options)
        with plugins.needs_extra("scienceworld"):
            from scienceworld import ScienceWorldEnv
            from scienceworld.constants import ID2TASK
        self._only = ID2TASK.get(setup.task, setup.task.lower())
        if self._only and self._only not in ID2TASK.values():
            raise plugins.unknown("scienceworld task", setup.task, list(ID2TASK.values()))
        prepare_java("scienceworld")
        self._simulator = ScienceWorldEnv()
        tasks = [self._only] if self._only else list(ID2TASK.values())
        ranked = [
            (rank, task, variation)
            for task in tasks
            for rank, variation in enumerate(
                variations(self._simulator.get_max_variations(task), setup.split)
            )
        ]
        self._games = [game[1:] for game in sorted(ranked, key=lambda game: game[0])]
        """Every task's first variation, then every task's second, and so on."""
        self._game = next((game for game in self._games if "conductivity" in game[0]), self._games[0])
        try:
            self._load()  # The electrical tasks refuse the most.
        except ValueError as error:
            raise BadInput(f"env_options.simplifications: {one_line(error)}") from None

    def task_ids(self) -> list[str]:
        return [f"{name}/{variation}" for name, variation in self._games]

    def reset(self, seed: int) -> tuple[Task, Observation]:
        self._game = name, variation = self._games[seed % len(self._games)]
        self._load()
        self._sent: list[str] = []
        self._solution: list[str] | None = None
        self._steps = self._score = self._standing = 0
        self._choices: dict[str, str] = {}
        goal = " ".join(self._simulator.get_task_description().split())
        self._view, self._menu = View(), Menu(goal)
        task = Task(
            name=f"scienceworld:{self._only}" if self._only else "scienceworld",
            goal=goal,
            horizon=200 if name.startswith(_LONG) else 100,
            aids=aids.aids(self._options.actions, self._simulator.get_simplifications_used()),
            split=self.setup.split or "all",
            type=name,
            instance=f"{name}/{variation}",
        )
        return task, self._observation(self._send("look around"))

    def step(self, action: str) -> Observation:
        self._steps += 1
        command = self._choices.get(action, action)
        if self._choices and not command.isdigit():
            self._send("")  # Withdraws the question, which would swallow the command.
        self._menu.note(action)
        return self._observation(self._send(command))

    def probe(self, field: str) -> str:
        return self._view.truth[field]

    def gold(self) -> list[tuple[Field, str]]:
        return [(field, self._view.truth[name]) for name, field in self._view.fields.items()]

    def uses(self, action: str) -> list[str]:
        return self._view.uses(action)

    def expert(self) -> str:
        if self._solution is None:  # It is slow to make, and comes only with a fresh load.
            self._load(solve=True)
            self._solution = self._simulator.get_gold_action_sequence()
            for command in self._sent:
                self._simulator.server.step(command)
        return self._solution[self._steps] if self._steps < len(self._solution) else ""

    def close(self) -> None:
        self._simulator.close()

    def _load(self, *, solve: bool = False) -> None:
        self._simulator.load(*self._game, self._options.simplifications or "", generateGoldPath=solve)

    def _send(self, command: str) -> str:
        """The package's own `step` also fetches thousands of valid actions, each by a call of its own."""
        self._sent.append(command)
        return str(self._simulator.server.step(command))

    def _observation(self, text: str) -> Observation:
        simulator = self._simulator
        score, before = round(100 * simulator.server.getScore()), self._score
        if score < 0 and text.startswith("java."):
            raise EnvironmentFailure(f"the ScienceWorld simulator crashed: {one_line(text)}")
        self._score, self._standing = score, self._standing if score < 0 else score
        options = _OPTION.findall(text) if text.startswith("Ambiguous") else []
        self._choices = {described: number for number, described in reversed(options)}
        fields, facts = self._view.see(
            simulator.getObjectTree(), f"{simulator.look()}\n{simulator.inventory()}"
        )
        return Observation(
            text=text.strip(),
            reward=(score - before) / 100,
            score=max(0, score) / 100,
            done=score < 0 or simulator.server.getCompleted(),
            success=score >= 100,
            invalid=text.startswith(("No known action", "Unknown action")),
            actions=sorted(self._choices) or self._offered(),
            fields=fields,
            facts=facts,
            # A failure scores -100, and papers differ on what to make of that.
            metrics={
                "success": score >= 100,
                "score": max(0, score) / 100,
                "score_before_failure": self._standing / 100,
                "raw_score": score / 100,
            },
        )

    def _offered(self) -> list[str]:
        if self._options.actions == "none":
            return []
        valid = self._simulator.get_valid_action_object_combinations_with_templates()
        objects = {entry["action"]: entry["obj_ids"] for entry in valid}
        return sorted(
            objects if self._options.actions == "all" else self._menu.cut(objects, self._view.things)
        )
