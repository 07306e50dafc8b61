"""With `focus`, a search is kept from going back to where it has been."""

import pytest

from samples.guided_episode import GuidedEpisode
from waystate.v1 import operators_pb2 as messages
from waystate.v1 import trajectory_pb2 as events
from waystate.v1.world_pb2 import Fact, Field, Observation

PLACES = ["bed 1", "desk 1", "desk 11", "shelf 1"]


def walk(episode, place, places=PLACES, **seen):
    """The actions that are offered on arriving at `place`."""
    facts = [Fact(field=name, value=value) for name, value in {"you are at": place, **seen}.items()]
    observation = Observation(
        actions=["look", *(f"go to {other}" for other in places if other != place)],
        fields=[Field(id="you are at", kind="position", criticality=1)],
        facts=facts,
    )
    episode.note(acted=events.Acted(action=f"go to {place}", observation=observation))
    if episode.state.planning.plan:
        episode.answer(messages.ValidateResponse(k=0))
    return [action.removeprefix("go to ") for action in episode.request.actions]


def searching(target="You pick up the pen.", **settings):
    return GuidedEpisode(**{"focus": True} | settings).planned(target)


def test_what_is_learned_about_other_things_does_not_open_the_way_back():
    walk(episode := searching(), "desk 1")
    assert walk(episode, "bed 1", pillow="bed 1") == ["look", "desk 11", "shelf 1"]


def test_an_agent_without_a_plan_has_the_same_aid():
    walk(episode := GuidedEpisode(agent="react", focus=True), "desk 1")
    assert walk(episode, "bed 1") == ["look", "desk 11", "shelf 1"]


@pytest.mark.parametrize("settings", [{"focus": False}, {"mask": False}])
def test_it_needs_both_focus_and_the_mask(settings):
    walk(episode := searching(**settings), "desk 1")
    assert "desk 1" in walk(episode, "bed 1")


def test_news_of_the_aim_opens_every_way_again():
    walk(episode := searching(), "desk 1")
    assert "desk 1" in walk(episode, "bed 1", pen="bed 1")


def test_the_place_where_the_thing_lies_stays_open():
    walk(episode := searching(), "desk 1", pen="desk 1")
    for place in ("bed 1", "desk 1"):
        walk(episode, place)
    assert walk(episode, "shelf 1") == ["look", "desk 1", "desk 11"]


def test_a_place_that_the_aim_names_stays_open():
    walk(episode := searching("You put the pen on the desk."), "desk 1")
    assert "desk 1" in walk(episode, "bed 1")


def test_a_dead_end_can_be_left():
    walk(episode := searching(), "desk 1")
    assert walk(episode, "bed 1", places=["desk 1"]) == ["look", "desk 1"]
