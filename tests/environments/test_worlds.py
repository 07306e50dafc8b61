import random

import pytest

from waystate import Setup
from waystate.benchmarks.worlds.graph import Graph
from waystate.benchmarks.worlds.objects import Objects
from waystate.benchmarks.worlds.tools import Tools
from waystate.benchmarks.worlds.world import REGIMES
from waystate.environments.hosting.scoring import wrong_fields
from waystate.methods import beliefs

worlds = pytest.mark.parametrize("kind", [Objects, Graph, Tools])


@worlds
@pytest.mark.parametrize("regime", REGIMES)
def test_every_instance_is_solvable_at_the_start_and_takes_several_actions(kind, regime):
    world = kind(Setup(regime))
    world.mutation_rates = (0, 0, 0)
    for seed in range(40):
        world.reset(seed)
        steps = next(n for n in range(1, 200) if world.step(world.expert()).success)
        assert steps > 1


@worlds
def test_a_seed_gives_the_same_changes_whatever_the_agent_does(kind):
    def idle(wait):
        world = kind(Setup("S3"))
        world.reset(7)
        world.values |= dict.fromkeys(getattr(world, "products", [])[:-1], "ready")
        return [(wait(world), dict(world.values))[1] for _ in range(10)]

    by_action = idle(lambda world: world.step("dance"))
    assert by_action == idle(lambda world: world.probe(next(iter(world.fields))))
    assert by_action[0] != by_action[-1]


@worlds
def test_in_a_static_clean_world_no_belief_is_ever_false(kind):
    world, chance = kind(Setup("S1")), random.Random(0)
    for seed in range(60):
        (_, observation), table = world.reset(seed), {}
        for step in range(20):
            table, _ = beliefs.updated(table, observation.fields, observation.facts, step)
            assert not [
                name for name in wrong_fields(table, world.gold()) if name in table and table[name].value
            ]
            if observation.done:
                break
            observation = world.step(chance.choice(observation.actions))
        assert any(belief.value for belief in table.values())


def test_partial_noise_hides_the_last_product_everywhere_in_four_cases_of_ten():
    world, hidden = Tools(Setup("S2")), []
    world.mutation_rates = (0, 0, 0)
    for seed in range(500):
        world.reset(seed)
        world.step(f"call_tool({world.products[0]})")
        observation = world.step("dance")
        hidden.append("You have: nothing." in observation.text)
        shown = [f for f in observation.facts if f.value == "ready" and not f.negated]
        assert hidden[-1] == (not shown) == (f"call_tool({world.products[0]})" in observation.actions)
    assert sum(hidden) / len(hidden) == pytest.approx(0.4, abs=0.06)


@worlds
def test_what_only_a_probe_can_tell_is_never_observed(kind):
    def hidden(field, value):
        return value == "locked" or "inputs" in field

    world, secrets = kind(Setup("S2")), 0
    for seed in range(30):
        _, observation = world.reset(seed)
        secrets += sum(hidden(field.id, value) for field, value in world.gold())
        assert "locked" not in observation.text
        assert not [fact for fact in observation.facts if hidden(fact.field, fact.value)]
    assert secrets


@worlds
@pytest.mark.parametrize(
    "action", ["", "move_to()", "move_to(a, b, c)", "call_tool(" * 50, "place(x)", "\x00é"]
)
def test_nonsense_is_an_invalid_step(kind, action):
    world = kind(Setup("S2"))
    world.reset(0)
    observation = world.step(action)
    assert (observation.invalid, observation.reward, world.uses(action)) == (True, -0.05, [])
