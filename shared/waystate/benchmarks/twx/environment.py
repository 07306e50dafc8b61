"""TextWorldExpress: text games that are generated from a seed.

The splits `train`, `dev` and `test` have seeds from 0, 10,000 and 20,000. Only `twc` and `coin` have hints. A probe
looks its field up in the simulator's object tree, which only `cookingworld` has. In the other games nothing changes
by itself, so a probe returns the value that was last seen.
"""

from typing import Any

from waystate import plugins
from waystate.benchmarks.java import prepare_java
from waystate.benchmarks.twx import aids
from waystate.benchmarks.twx.view import View
from waystate.environments.interface import Environment, Setup
from waystate.errors import BadInput
from waystate.v1.world_pb2 import Observation, Task

_FIRST_SEED = {"train": 0, "dev": 10_000, "test": 20_000}
_SMALL = {
    "twc": {"numLocations": 1, "numItemsToPutAway": 1, "includeDoors": 0},
    "coin": {"numLocations": 3, "includeDoors": 0, "numDistractorItems": 0},
}


class TextWorldExpress(Environment):
    replay = "exact"
    expert_recovers = False

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        setup.check(splits=list(_FIRST_SEED), options=list(setup.options))  # The simulator checks options.
        with plugins.needs_extra("twx"):
            from textworld_express import TextWorldExpressEnv
        # Its games are too light to repay the optimising compiler, which would take a third of the start.
        prepare_java("twx", "-XX:TieredStopAtLevel=1")
        self._game = setup.task.lower() or "twc"
        self._simulator = TextWorldExpressEnv(envStepLimit=10**9)
        if self._game not in (games := self._simulator.getGameNames()):
            raise plugins.unknown("twx game", setup.task, games)
        options = {**_SMALL.get(self._game, {}), **setup.options}
        if not all(isinstance(value, int) for value in options.values()):
            raise BadInput("the options of a twx game are whole numbers, such as env_options.numLocations=2")
        try:
            self._simulator.load(
                self._game, ",".join(f"{key}={int(value)}" for key, value in options.items())
            )
        except ValueError as error:
            raise BadInput(
                f"twx:{self._game} refused its env_options: {' '.join(str(error).split())}"
            ) from None

    def reset(self, seed: int) -> tuple[Task, Observation]:
        split = self.setup.split or "train"
        _, info = self._simulator.reset(seed=_FIRST_SEED[split] + seed, gameFold=split, generateGoldPath=True)
        self._solution = [a for a in self._simulator.getGoldActionSequence() if a != "look around"]
        self._actions = 0
        self._view = View()
        task = Task(
            name=f"twx:{self._game}",
            goal=aids.GOALS.get(self._game, info["taskDescription"]),
            horizon=20 if self._game in _SMALL else 50,
            aids=aids.AIDS.get(self._game),
        )
        return task, self._observation(info)

    def step(self, action: str) -> Observation:
        self._actions += 1
        admissible = action in self._admissible
        _, reward, _, info = self._simulator.step(action)
        observation = self._observation(info)
        observation.reward = reward
        observation.invalid = not admissible and info["observation"].startswith("Unknown action")
        return observation

    def probe(self, field: str) -> str:
        return self._view.true_value(field, self._simulator.getObjectTree())

    def uses(self, action: str) -> list[str]:
        return self._view.uses(action)

    def expert(self) -> str:
        return self._solution[self._actions] if self._actions < len(self._solution) else ""

    def close(self) -> None:
        self._simulator.close()

    def _observation(self, info: dict[str, Any]) -> Observation:
        self._admissible = sorted(set(info["validActions"]))
        fields, facts = self._view.see(info["look"], info["inventory"], self._admissible)
        return Observation(
            text=info["observation"].strip(),
            score=min(1.0, max(0.0, info["score"])),  # Some games score a failure as -1.
            done=info["tasksuccess"] or info["taskfailure"],
            success=info["tasksuccess"],
            actions=self._admissible,
            fields=fields,
            facts=facts,
        )
