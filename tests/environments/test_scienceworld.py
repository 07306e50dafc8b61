import contextlib

import pytest

from waystate import Setup
from waystate.benchmarks.scienceworld.environment import ScienceWorld, variations

FIND_PLANT, PAINT = 13, 18
"""Seeds of variation 0."""


@pytest.fixture(scope="module")
def world(java):
    with contextlib.closing(ScienceWorld(Setup())) as opened:
        yield opened


def test_seeds_go_through_all_thirty_tasks_and_the_splits_are_the_simulators(world):
    assert [world.reset(seed)[0].instance for seed in (0, 29, 30)] == [
        "boil/0",
        "mendelian-genetics-unknown-plant/0",
        "boil/1",
    ]
    simulator = world._simulator
    counts = [simulator.get_max_variations(task) for task in simulator.task_names]
    for split, size in {"train": 3592, "dev": 1796, "test": 1819}.items():
        assert list(variations(counts[0], split)) == getattr(simulator, f"get_variations_{split}")()
        assert sum(len(variations(count, split)) for count in counts) == size


def test_only_what_was_seen_is_shown_and_a_blunder_is_reported_three_ways(world):
    world.reset(FIND_PLANT)
    kitchen = {fact.field: fact.value for fact in world.step("teleport to kitchen").facts}
    assert (kitchen["thermometer"], kitchen["cupboard door"]) == ("kitchen", "closed")
    assert "metal pot" not in kitchen and "metal pot" not in {field.id for field, _ in world.gold()}
    assert {fact.field: fact.value for fact in world.step("open cupboard").facts}["metal pot"] == "cupboard"
    earned = world.step("teleport to greenhouse").score
    assert earned > 0 and world.probe("metal pot") == "cupboard"
    blunder = world.step("focus on agent")
    assert (blunder.score, blunder.done, blunder.success, blunder.reward < -1) == (0, True, False, True)
    assert blunder.metrics == {"success": 0, "score": 0, "score_before_failure": earned, "raw_score": -1}


def test_a_pair_is_offered_once_its_first_thing_is_in_hand(world):
    world.reset(FIND_PLANT)
    offered = world.step("teleport to kitchen").actions
    assert 4 * len(offered) < len(world._simulator.get_valid_action_object_combinations_with_templates())
    assert {"teleport to greenhouse", "open cupboard", "pick up thermometer"} <= set(offered)
    assert "move thermometer to table" not in offered and "focus on agent" not in offered
    assert "move thermometer to table" in world.step("look at thermometer").actions


def test_a_question_offers_its_choices_in_words_and_swallows_no_command(world):
    world.reset(PAINT)
    world.step("teleport to art studio")
    choices = world.step("pick up wood cup").actions
    assert all(choice.startswith("pick up wood cup (") for choice in choices) and choices
    assert "to the inventory" in world.step(choices[0]).text
    assert world.step("look at wood cup").text.startswith("Ambiguous")
    assert world.step("teleport to kitchen").text == "You teleport to the kitchen."
