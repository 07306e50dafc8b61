"""Operators for tests, installed as a user's own would be."""

import asyncio
import itertools
import os
from pathlib import Path

from testing_environments import ROOMS

from waystate import Operator
from waystate.v1 import operators_pb2 as messages


class CorridorAgent(Operator):
    """Notes where the key is, visits the porch, and then walks to where it believes the key to be."""

    async def propose(self, request):
        return messages.ProposeResponse(targets=["The key is in the hall.", "You are in the porch."])

    async def replan(self, request):
        return messages.ReplanResponse()

    async def realize(self, request):
        believed = {belief.field.id: belief.value for belief in request.beliefs}
        wanted = "porch" if "porch" in request.target else believed.get("key", "stable")
        way = ROOMS.index(wanted) - ROOMS.index(believed["your room"])
        return messages.RealizeResponse(action="on" if way > 0 else "back" if way < 0 else "take")


class LiteralValidator(Operator):
    async def validate(self, request):
        found = itertools.takewhile(lambda target: target in request.observation, request.targets)
        return messages.ValidateResponse(k=len(list(found)))


class SlowValidator(Operator):
    """Sleeps for as many seconds as the first target says. The second names a folder for its diary."""

    async def validate(self, request):
        seconds, *folder = request.targets

        def note(what):
            for path in folder:
                (Path(path) / f"{what}-{os.getpid()}").touch()

        note("began")
        try:
            await asyncio.sleep(float(seconds))
        except asyncio.CancelledError:
            note("cancelled")
            raise
        return messages.ValidateResponse(k=1, evidence=[str(os.getpid()), request.observation])


class BrokenValidator(Operator):
    async def validate(self, request):
        return {}["verdict"]
