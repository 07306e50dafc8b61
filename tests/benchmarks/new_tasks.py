"""Three small tasks whose rules a model cannot know before it is trained. `defaults.py` trains on them."""

import random

from waystate import Environment
from waystate.v1.world_pb2 import Fact, Observation, Task

NAMES = "Ada Ben Cleo Dev Eva Femi Gus Hana Ivo Jun Kai Lena Mo Nia Omar Pia".split()


class Helpdesk(Environment):
    """One step, with no facts and no expert. Each team takes one kind of trouble."""

    TROUBLES = {  # noqa: RUF012
        "amber": ["I was charged twice", "my invoice is wrong", "I need a receipt"],
        "birch": ["I forgot my password", "my account is locked", "I cannot log in"],
        "coral": ["my parcel is late", "the courier never came", "the delivery went next door"],
        "delta": ["the app crashes", "the screen freezes", "the program shows an error"],
    }

    def reset(self, seed):
        chance = random.Random(seed)
        self.team = chance.choice(list(self.TROUBLES))
        trouble, name = chance.choice(self.TROUBLES[self.team]), chance.choice(NAMES)
        text = f"Ticket {chance.randrange(1000)} from {name}: {trouble}."
        actions = [f"assign to {team}" for team in self.TROUBLES]
        return Task(goal="Assign the ticket to the right team.", horizon=1), Observation(
            text=text, actions=actions
        )

    def step(self, action):
        won = action == f"assign to {self.team}"
        return Observation(text="It is assigned.", done=True, success=won, score=float(won))


class Voyage(Environment):
    """Two steps. Nothing shows whether the first was right, and only both together earn anything."""

    SHIPS = {"wool": "Heron", "salt": "Otter", "wine": "Plover"}  # noqa: RUF012
    ROUTES = {"fog": "north", "storm": "east", "sun": "west"}  # noqa: RUF012

    def reset(self, seed):
        chance = random.Random(seed)
        self.cargo, self.weather = chance.choice(list(self.SHIPS)), chance.choice(list(self.ROUTES))
        self.taken = []
        text = f"{chance.choice(NAMES)} has {chance.randrange(10, 99)} crates of {self.cargo} to send."
        actions = [f"load the {ship}" for ship in self.SHIPS.values()]
        return Task(goal="Get the cargo there safely.", horizon=2), Observation(text=text, actions=actions)

    def step(self, action):
        self.taken.append(action)
        if len(self.taken) == 1:
            actions = [f"sail {route}" for route in self.ROUTES.values()]
            return Observation(text=f"It is loaded. The forecast is {self.weather}.", actions=actions)
        won = self.taken == [f"load the {self.SHIPS[self.cargo]}", f"sail {self.ROUTES[self.weather]}"]
        return Observation(text="The voyage is over.", done=True, success=won, score=float(won))


class Greenhouse(Environment):
    """One step, with facts and a partial score. Only the leaves matter, and resting the plant does no harm."""

    CURES = {"yellow": "feed it", "spotted": "move it", "curled": "water it"}  # noqa: RUF012

    def reset(self, seed):
        chance = random.Random(seed)
        plant = chance.choice(["fern", "basil", "ivy", "mint", "rose", "palm", "sage", "lily"])
        self.leaves, bench = chance.choice(list(self.CURES)), chance.randrange(1, 100)
        facts = [Fact(field="plant", value=plant), Fact(field="leaves", value=self.leaves)]
        text = f"The {plant} on bench {bench} has {self.leaves} leaves."
        actions = [*self.CURES.values(), "rest it"]
        return Task(goal="The plant thrives.", horizon=1), Observation(
            text=text, facts=facts, actions=actions
        )

    def step(self, action):
        won = action == self.CURES[self.leaves]
        return Observation(
            text="The day is over.", done=True, success=won, score=won or 0.25 * (action == "rest it")
        )
