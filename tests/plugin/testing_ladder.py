"""A task in which a validator's mistakes lose episodes, with an agent and a validator that need no model."""

import itertools
import json
import random

from waystate import Environment, Operator
from waystate.v1 import operators_pb2 as messages
from waystate.v1.world_pb2 import Observation, Task


class Ladder(Environment):
    """Two rungs in four steps. Three tries in ten slip, and to reach for the second from the ground is to fall."""

    isolated = False

    def reset(self, seed):
        self.rung, self.dice = 0, random.Random(seed)
        return Task(goal="You are on rung 2.", horizon=4), self.observe(fell=False)

    def step(self, action):
        fell = int(action[-1]) > self.rung + 1
        self.rung += not fell and self.dice.random() < 0.7
        return self.observe(fell)

    def observe(self, fell):
        won = self.rung == 2
        text, actions = f"You are on rung {self.rung}.", ["climb 1", "climb 2"]
        return Observation(text=text, actions=actions, done=won or fell, success=won, score=float(won))


class Climber(Operator):
    """As a validator, it passes a failed step with the probability in its option `lapses`."""

    async def propose(self, request):
        return messages.ProposeResponse(targets=["You are on rung 1."])

    async def realize(self, request):
        return messages.RealizeResponse(action=f"climb {request.target[-2]}")

    async def validate(self, request):
        held = list(itertools.takewhile(lambda target: target in request.observation, request.targets))
        lapses = json.loads(request.call.spec)["validator"]["options"].get("lapses", 0)
        return messages.ValidateResponse(
            k=len(held) or int(random.Random(request.call.seed).random() < lapses)
        )


SPEC = {f"{role}.implementation": "climber" for role in ("proposer", "realizer", "validator")}
SPEC |= {"env": "ladder", "sdp.replans": 0}
