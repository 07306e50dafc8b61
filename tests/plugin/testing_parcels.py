"""Lost episodes of an own agent, each with one irreversible mistake at a known step.

The agent is a plain loop in a child process, which calls this environment's tools over MCP. It must look up from three
to seven parcels, and ship each to its city. Its model is simulated, and draws by the request's seed.
"""

import json
import random
import re

import waystate

CITIES = ("Lima", "Oslo", "Pune", "Riga", "Suva")
HORIZON = 20
REPEATS, WRONG = 0.15, 0.05
"""The shares of steps in which the model looks a parcel up again, and of parcels that it ships to another city."""


class Parcels(waystate.ToolEnvironment):
    replay = "exact"

    def start(self, task):
        self.cities, self.shipped = task["cities"], {}

    @waystate.tool(read_only=True)
    def look_up(self, parcel: int) -> str:
        """Find where a parcel is to go."""
        return f"Parcel {parcel} is for {self.cities[parcel]}."

    @waystate.tool
    def ship(self, parcel: int, city: str) -> str:
        """Send a parcel off. It cannot be called back."""
        return f"Parcel {parcel} has left for {self.shipped.setdefault(parcel, city)}."

    def score(self, answer):
        return self.shipped == dict(enumerate(self.cities))


class Clerk:
    """The model. While `planting` names a parcel, it ships that one wrongly, and no other."""

    def __init__(self):
        self.planting = self.planted_at = None

    def __call__(self, body):
        from fakes.model import calling, completion

        dice, told = random.Random(body["seed"]), json.dumps(body["messages"])
        parcel = told.count("has left for")
        if parcel == int(re.search(r"Ship (\d+)", told)[1]):
            return completion("All have been shipped.")
        known = re.search(rf"Parcel {parcel} is for (\w+)", told)
        if not known or dice.random() < REPEATS:
            return calling(("look_up", {"parcel": parcel}))
        city = known[1]
        if dice.random() < WRONG if self.planting is None else parcel == self.planting:
            city = dice.choice([other for other in CITIES if other != city])
            self.planted_at = 1 + sum(message["role"] == "assistant" for message in body["messages"])
        return calling(("ship", {"parcel": parcel, "city": city}))


def planted(model, folder, agent, count, env=__file__):
    """Each lost episode, with the step of its mistake. `model` is a `FakeModel`."""
    dice, model.answer = random.Random(0), (clerk := Clerk())
    routes = [dice.choices(CITIES, k=dice.randint(3, 7)) for _ in range(count)]
    rows = ({"id": n, "goal": f"Ship {len(each)} parcels.", "cities": each} for n, each in enumerate(routes))
    (data := folder / "parcels.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    spec = {"env": env, "data": str(data), "horizon": HORIZON, "agent_options.replay": "exact"}
    for seed, route in enumerate(routes):
        clerk.planting, clerk.planted_at = dice.randrange(len(route)), None
        (lost,) = waystate.run(spec, agent=agent, base_url=model.url, seed=seed).episodes
        assert lost.success is False and clerk.planted_at
        clerk.planting = None
        yield lost.id, clerk.planted_at
