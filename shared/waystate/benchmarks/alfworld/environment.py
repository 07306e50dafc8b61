"""ALFWorld: six types of household task, played as text."""

import os
import re
from pathlib import Path

from waystate import plugins
from waystate.benchmarks.alfworld import aids, games
from waystate.benchmarks.alfworld.expert import Expert, Goal
from waystate.benchmarks.alfworld.view import View, kind_of
from waystate.environments.interface import Environment, Setup
from waystate.errors import BadInput, one_line
from waystate.v1.world_pb2 import Field, Observation, Task
from waystate.words import gist

_PLACING = re.compile(r"(?:move|put) (.+?) (?:to|in/on|in|on) (.+)")
_CLAIM = re.compile(
    r"you (pick up|clean|heat|cool|turn on|move|put) the (\w+)(?: (?:to|in on) the (\w+)| using the \w+)?"
)
_WHEREABOUTS = re.compile(r"you are at the (\w+)")
_RESULTS = {"clean": "isclean", "heat": "ishot", "cool": "iscool", "turn on": "istoggled"}
_HORIZON = 50


def _task_id(game: Path) -> str:
    return "/".join(game.parts[-3:-1])


class AlfWorld(Environment):
    replay = "exact"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        setup.check(splits=games.SPLITS, data=True)
        self._split = setup.split or "valid_unseen"
        self._type = games.task_type(setup.task)
        root = games.root(setup.data)
        self._games = games.solvable(root, self._split, self._type)
        os.environ.setdefault("ALFWORLD_DATA", str(root))  # Or the import makes a folder under $HOME.
        with plugins.needs_extra("alfworld"):
            from waystate.benchmarks.alfworld.simulator import Simulator
        self._simulator = Simulator()

    def task_ids(self) -> list[str]:
        return list(map(_task_id, self._games))

    def reset(self, seed: int) -> tuple[Task, Observation]:
        path = self._games[seed % len(self._games)]
        self._game = game = games.read(path)
        try:
            room = self._simulator.start(game)
        except (Exception, SystemExit) as error:  # The planner exits on PDDL that it cannot parse.
            raise BadInput(
                f"{path} is not a playable game ({one_line(error, 120)}); download it again"
            ) from None
        self._view, self._goal, self._steps = View(), Goal.of(game.pddl_problem), 0
        task = Task(
            name=f"alfworld:{self._type}" if self._type else "alfworld",
            goal=game.goal,
            horizon=_HORIZON,
            aids=aids.aids(game.placing),
            split=self._split,
            type=games.type_of(path),
            instance=_task_id(path),
        )
        return task, self._observation("", room)

    def step(self, action: str) -> Observation:
        command = self._worded(action)
        valid = command in self._simulator.commands
        self._steps += 1
        observation = self._observation(command if valid else "", self._simulator.step(command))
        observation.invalid = not valid
        return observation

    def probe(self, field: str) -> str:
        return self._view.truth(field)

    def gold(self) -> list[tuple[Field, str]]:
        return [(field, self._view.truth(name)) for name, field in self._view.fields.items()]

    def uses(self, action: str) -> list[str]:
        return self._view.uses(action)

    def holds(self, predicate: str) -> bool | None:
        if (at := _WHEREABOUTS.fullmatch(gist(predicate))) and at[1] in map(kind_of, self._view.receptacles):
            return at[1] in map(kind_of, self._view.here)
        if not (claim := _CLAIM.fullmatch(gist(predicate))):
            return None
        view, (verb, thing, place) = self._view, claim.groups()
        if not (things := view.all_that("objecttype", f"{thing}type")):
            return None
        if verb == "pick up":
            return view.held in things
        if place:
            return any(kind_of(where) == place for one in things for where in view.places(one))
        return any(view.holds(_RESULTS[verb], one) for one in things) if verb in _RESULTS else None

    def expert(self) -> str:
        return self._worded(self._expert().action())

    def expert_plan(self) -> list[str]:
        return self._expert().plan(self._game.placing)

    def expert_strategy(self) -> str:
        return self._expert().strategy()

    def _expert(self) -> Expert:
        return Expert(self._goal, self._view, _HORIZON - self._steps)

    def _worded(self, action: str) -> str:
        """Either way of placing a thing does for both old and new games."""
        command = " ".join(action.lower().split())
        placing = _PLACING.fullmatch(command)
        return self._game.placing.format(*placing.groups()) if placing else command

    def _observation(self, command: str, text: str) -> Observation:
        fields, facts = self._view.see(self._simulator.facts, command, text)
        won = self._simulator.won
        return Observation(
            text=text.strip(),
            reward=won,
            score=won,
            done=won,
            success=won,
            actions=sorted(self._simulator.commands),
            fields=fields,
            facts=facts,
            metrics={"success": won},
        )
