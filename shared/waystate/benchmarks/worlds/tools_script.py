"""The `scripted` agent of the tools world, which plans from the belief table alone."""

import math
from collections.abc import Mapping, Sequence

from waystate.benchmarks.worlds.world import believed
from waystate.v1.trajectory_pb2 import Realized
from waystate.v1.world_pb2 import Belief, Stake

READY, MISSING = "ready", "missing"

_WORTH_A_TRY = 0.7  # The best value for the agent that never probes, on seeds from 1000.
_ASSUMED_INPUTS = 2


def inputs_of(product: str) -> str:
    return f"{product} inputs"


def script(beliefs: Mapping[str, Belief], actions: Sequence[str]) -> Realized:
    """Work back from the goal: through a tool's inputs if they are known, and otherwise by the odds."""
    values = believed(beliefs)
    products = [name for name, belief in beliefs.items() if belief.field.kind == "product"]
    known = {p: values[inputs_of(p)].split(", ") for p in products if values[inputs_of(p)]}
    arity = max([_ASSUMED_INPUTS, *map(len, known.values())])

    def lacking(product: str) -> list[str]:
        earlier = products[: products.index(product)]
        return [p for p in earlier if values[p] != READY and p in known.get(product, earlier)]

    def odds(product: str) -> float:
        if product in known:
            return float(not lacking(product))
        earlier = products.index(product)
        drawn = min(earlier, arity)
        return math.comb(earlier - len(lacking(product)), drawn) / math.comb(earlier, drawn)

    needed = {products[-1]}
    for product in reversed(products):
        if product in needed:
            needed.update(lacking(product))
    wanted = [product for product in products if product in needed]
    likely = [p for p in wanted if odds(p) >= _WORTH_A_TRY and f"call_tool({p})" in actions]
    # Knowing a tool's inputs spares making the missing products that it turns out not to need.
    unknown = next((product for product in reversed(wanted) if product not in known), None)
    return Realized(
        action=f"call_tool({likely[-1] if likely else wanted[0]})",
        stakes=[Stake(field=inputs_of(unknown), steps=len(lacking(unknown)) / 2)] if unknown else [],
        steps_needed=len(wanted),
    )
