"""A task of your own, without tools. docs/environments.md runs it, and docs/training.md trains on it."""

import random

from waystate import Environment
from waystate.v1.world_pb2 import Fact, Observation, Task

BINS = {"paper": "newspaper", "glass": "jam jar", "metal": "tin can", "food": "banana peel"}


class Recycling(Environment):
    replay = "exact"

    def reset(self, seed: int) -> tuple[Task, Observation]:
        self.bin = random.Random(seed).choice(list(BINS))
        self.thing, self.place = BINS[self.bin], "floor"
        task = Task(goal=f"The {self.thing} is in the right bin.", horizon=4)
        return task, self.observe(f"A {self.thing} lies on the floor.")

    def step(self, action: str) -> Observation:
        if action not in self.actions():
            return self.observe("Nothing happens.", invalid=True)
        self.place = "hand" if action.startswith("take") else action.removeprefix("drop it in the ")
        return self.observe(f"The {self.thing} is in the {self.place}.")

    def actions(self) -> list[str]:
        if self.place == "floor":
            return [f"take the {self.thing}"]
        return [f"drop it in the {name} bin" for name in BINS]

    def observe(self, text: str, invalid: bool = False) -> Observation:
        won = self.place == f"{self.bin} bin"
        return Observation(
            text=text,
            actions=self.actions(),
            facts=[Fact(field=self.thing, value=self.place)],
            invalid=invalid,
            done=self.place.endswith("bin"),
            success=won,
            score=float(won),
        )
