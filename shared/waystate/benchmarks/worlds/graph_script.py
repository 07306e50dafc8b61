"""The `scripted` agent of the graph world, which plans from the belief table alone."""

from collections.abc import Mapping, Sequence

from waystate.benchmarks.worlds.world import HELD, LOCKED, POSITION, believed, key_for
from waystate.v1.trajectory_pb2 import Realized
from waystate.v1.world_pb2 import Belief, Stake

DESTINATION = "destination"
UNEXPLORED = "unexplored rooms"

Route = list[tuple[str, str]]
"""Each gate, with the room behind it."""


def script(beliefs: Mapping[str, Belief], actions: Sequence[str]) -> Realized:
    """Go to the destination; failing that, somewhere new; failing that, to a key or a gate that was locked."""
    values = believed(beliefs)
    here, goal = values[POSITION], values[DESTINATION]
    gates = {
        name: (b.field.about[1], b.field.about[2]) for name, b in beliefs.items() if b.field.kind == "gate"
    }
    barred = [gate for gate in gates if values[gate] == LOCKED and values.get(key_for(gate)) != HELD]
    routes = _routes(here, {gate: ends for gate, ends in gates.items() if gate not in barred})
    unexplored = values[UNEXPLORED].split(", ")
    lying = [name for name, belief in beliefs.items() if belief.field.kind == "key" and belief.value == here]
    if lying and (goal not in routes or any(key_for(g) in lying and not values[g] for g, _ in routes[goal])):
        return Realized(action=f"collect_key({lying[0]})", steps_needed=len(unexplored) + 2)

    keys = [key_for(gate) for gate in barred if not all(end in routes for end in gates[gate])]
    onward = routes.get(goal) or next((routes[room] for room in routes if room in unexplored), None)
    route = onward or next((routes[values[key]] for key in keys if values.get(key) in routes), None)
    if route is None:  # The gate that was found locked longest ago is the likeliest to have opened.
        blocked = _routes(here, gates)
        beyond = [r for room, r in blocked.items() if room not in routes and room in (goal, *unexplored)]
        route = min(
            beyond, key=lambda r: max(beliefs[g].verified_at for g, _ in r if g in barred), default=None
        )
        if route and f"move_to({route[0][1]})" not in actions:
            route = None
    stakes = [Stake(field=key, steps=len(routes) / 3) for key in keys if key in beliefs and not onward]
    return Realized(
        action=f"move_to({route[0][1]})" if route else actions[len(values) % len(actions)],
        stakes=stakes,
        steps_needed=len(route or ()) + (0 if goal in routes else 4),
    )


def _routes(start: str, gates: Mapping[str, tuple[str, str]]) -> dict[str, Route]:
    """The shortest route to each room that can be reached, nearest first."""
    routes: dict[str, Route] = {start: []}
    for room in (queue := [start]):
        for gate, ends in gates.items():
            if room in ends and (other := ends[ends[0] == room]) not in routes:
                routes[other] = [*routes[room], (gate, other)]
                queue.append(other)
    return routes
