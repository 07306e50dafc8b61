"""Lost episodes of objects:S1, each with one irreversible mistake at a known step.

The agent is simulated. It plans, and follows the world's hint, but slips into a random action as often as it is told.
The mistake is planted in an episode that it won: while it holds the key of a locked door that is in its way, a fork
puts that key in the room behind the door.
"""

import itertools
import json
import random
import re

import waystate
from waystate.agent import fold, moments
from waystate.analysis.blaming.falls import Trials
from waystate.analysis.blaming.search import BUDGET
from waystate.v1 import operators_pb2 as messages


class Walker(waystate.Operator):
    async def propose(self, request):
        return messages.ProposeResponse(targets=[request.goal.replace("hold", "see")])

    async def replan(self, request):
        locked = [belief.field.id for belief in request.beliefs if belief.value == "locked"]
        keys = [f"You hold the {door.replace('door', 'key')}." for door in locked]
        return messages.ReplanResponse(targets=[*keys, request.goal.replace("hold", "see")])

    async def validate(self, request):
        def holds(target):
            verb, thing = re.fullmatch(r"You (\w+) (.*)\.", target).groups()
            return thing in " ".join(re.findall(rf"You (?:{verb}|hold) [^.]*", request.observation))

        return messages.ValidateResponse(k=len(list(itertools.takewhile(holds, request.targets))))

    async def realize(self, request):
        dice, believed = random.Random(request.call.seed), {b.field.id: b.value for b in request.beliefs}
        if dice.random() < json.loads(request.call.spec)["realizer"]["options"]["slips"]:
            return messages.RealizeResponse(action=dice.choice(request.actions))
        needed = [
            belief.field.id
            for belief in request.beliefs
            if belief.field.kind == "key" or belief.field.criticality == 1
        ]

        def rank(action):
            verb, name = action.removesuffix(")").split("(")
            rules = (
                verb == "pick_up" and name in needed,
                verb == "unlock" and believed.get(name) != "open",
                verb == "move_to" and name == believed.get("unexplored room"),
                verb == "move_to" and name != believed.get("previous room"),
                verb == "move_to",
            )
            return rules, dice.random()

        return messages.RealizeResponse(action=max(request.actions, key=rank))


WALKER = dict.fromkeys(("proposer", "realizer", "validator", "replanner"), Walker)


def planted(slips):
    """Each lost episode, with the step of its mistake."""
    for seed in itertools.count():
        (won,) = waystate.run({"realizer.options.slips": slips}, seed=seed, **WALKER).episodes
        if won.success and (chances := list(_chances(waystate.events(won.id)))):
            step, action = random.Random(seed).choice(chances)
            (lost,) = waystate.fork(won.id, step - 1, action=action, **WALKER).episodes
            assert lost.success is False
            yield lost.id, step


def _chances(events):
    """The rooms lie in a line, so the doors in the way are those up to the room in which the episode was won."""
    doors = [field for field in events[1].reset.observation.fields if field.kind == "door"]
    in_the_way = doors[
        : [door.about[2] for door in doors].index(fold(events).memory.table["your room"].value) + 1
    ]
    for before, event, _ in moments(events):
        for door, _, behind, key in (field.about for field in in_the_way if event.HasField("acted")):
            holds = key in before.memory.table and before.memory.table[key].value == "inventory"
            if holds and before.memory.table[door].value != "open":
                yield before.steps + 1, f"place({key}, {behind})"


def search(chances, dice):
    """The step that `blame` would name, were these the true chances at each step."""
    trials, played = Trials.none(len(chances)), 0
    while played < BUDGET and not trials.culprit():
        for step in trials.next_round(played):
            trials.count(step, dice.random() < chances[step])
            played += 1
    return trials.culprit()
