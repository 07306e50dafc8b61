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
    """Three plants in turn, each with facts. The score is the share that thrive, and a win needs all."""

    CURES = {"yellow": "feed it", "spotted": "move it", "curled": "water it"}  # noqa: RUF012

    def reset(self, seed):
        chance = random.Random(seed)
        self.plants = chance.sample(["fern", "basil", "ivy", "mint", "rose", "palm", "sage", "lily"], 3)
        self.leaves, self.cured = chance.choices(list(self.CURES), k=3), []
        return Task(goal="Every plant thrives.", horizon=3), self.observe()

    def step(self, action):
        self.cured.append(action == self.CURES[self.leaves[len(self.cured)]])
        if len(self.cured) < 3:
            return self.observe()
        return Observation(
            text="The day is over.", done=True, success=all(self.cured), score=sum(self.cured) / 3
        )

    def observe(self):
        plant, leaves = self.plants[len(self.cured)], self.leaves[len(self.cured)]
        facts = [Fact(field="plant", value=plant), Fact(field="leaves", value=leaves)]
        text = f"The {plant} has {leaves} leaves."
        return Observation(text=text, facts=facts, actions=list(self.CURES.values()))
