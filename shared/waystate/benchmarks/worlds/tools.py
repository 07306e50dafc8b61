"""Tools that each make one product from earlier ones. Input lists are never shown, and products may vanish."""

import random
from collections.abc import Iterable

from waystate.benchmarks.examples import example
from waystate.benchmarks.worlds import names, tools_script
from waystate.benchmarks.worlds.tools_script import MISSING, READY, inputs_of
from waystate.benchmarks.worlds.world import World, listed, parse
from waystate.v1.world_pb2 import CATEGORY_PROCEDURAL, Aids, Fact, Field, Observation

_AIDS = Aids(
    hint="Each tool makes the product of its name, and needs some products from earlier in the list. Call the "
    "tool that you want if its inputs are ready. If it fails, make the first missing product.",
    predicate_templates=["You have the <product>."],
    examples=[
        example(
            "You have the poster.",
            {"sketch": MISSING, "caption": MISSING, "poster": MISSING},
            plan=["You have the sketch.", "You have the caption."],
            target="You have the sketch.",
            actions=["*call_tool(sketch)", "call_tool(caption)", "call_tool(poster)"],
        ),
        example(
            "You have the poster.",
            {"sketch": MISSING, "caption": READY, "poster": MISSING, "poster inputs": "sketch, caption"},
            target="You have the poster.",
            actions=["*call_tool(sketch)", "call_tool(poster)"],
        ),
    ],
)


class Tools(World):
    name = "tools"
    aids = _AIDS
    mutation_rates = (0, 0.10, 0.25)
    script = staticmethod(tools_script.script)

    def lay_out(self, chance: random.Random) -> str:
        self.products = chance.sample(names.PRODUCTS, (5, 9, 16)[self.regime.size])
        self.inputs = {
            product: [
                self.products[j] for j in sorted(chance.sample(range(i), min(i, self.regime.dependency + 1)))
            ]
            for i, product in enumerate(self.products)
        }
        self._made: set[str] = set()
        """What the agent has made, and cannot be sure has vanished."""
        for product in self.products:
            self.declare(self._field(product, "product", product), MISSING)
        for product in self.products:
            self.declare(self._field(inputs_of(product), "inputs", product), listed(self.inputs[product]))
        return f"You have the {self.products[-1]}."

    def opening_fields(self) -> Iterable[Field]:
        return self.fields.values()

    def act(self, verb: str, arguments: list[str]) -> bool:
        match verb, arguments:
            case "call_tool", [product] if product in self.inputs and self.values[product] == MISSING:
                if all(self.values[needed] == READY for needed in self.inputs[product]):
                    self.values[product] = READY
                    return True
        return False

    def won(self) -> bool:
        return self.values[self.products[-1]] == READY

    def is_true(self, verb: str, name: str) -> bool | None:
        return self.values[name] == READY if verb == "have" and name in self.products else None

    def mutate(self, chance: random.Random, rate: float) -> None:
        for product in self.products[:-1]:
            if chance.random() < rate:
                self.values[product] = MISSING

    def observe(self, verb: str, arguments: list[str], valid: bool) -> Observation:
        sight = self.sight(product for product in self.products if self.values[product] == READY)
        just_made = arguments if valid else []
        self._made = {p for p in self._made.union(just_made) if p in sight.shown or sight.absence(p) < 1}
        facts = []
        for product in self.products:
            if product in sight.shown or product not in self._made:
                facts.append(Fact(field=product, value=READY if product in sight.shown else MISSING))
            elif product in just_made:
                facts.append(Fact(field=product, value=READY, confidence=0.8))
            else:
                facts.append(
                    Fact(field=product, value=READY, negated=True, confidence=sight.absence(product))
                )
        return Observation(
            text=f"You have: {listed(sight.shown)}. Tools, in order: {listed(self.products)}.",
            actions=[f"call_tool({product})" for product in self.products if product not in sight.shown],
            facts=facts,
        )

    def uses(self, action: str) -> list[str]:
        match parse(action):
            case "call_tool", [product] if product in self.inputs:
                return [product, inputs_of(product)]
        return []

    def expert(self) -> str:
        product = self.products[-1]
        while lacking := [needed for needed in self.inputs[product] if self.values[needed] == MISSING]:
            product = lacking[-1]
        return f"call_tool({product})"

    def _field(self, name: str, kind: str, product: str) -> Field:
        criticality = 1 if product == self.products[-1] else 0.5
        return Field(
            id=name,
            kind=kind,
            category=CATEGORY_PROCEDURAL,
            criticality=criticality,
            about=[product],
            lists_needs=kind == "inputs",
        )
