"""`aids` is chosen once, when a run is launched, and stored with it."""

import pytest

import waystate
from harness.support import journal_of
from waystate.spec import DEFAULT_MODEL, stored_spec
from waystate.training import launch

CARDS = [{"id": DEFAULT_MODEL}, {"id": "large"}, {"id": "alias", "root": DEFAULT_MODEL}]


@pytest.fixture
def cards(model):
    """What the server lists. The first is the model of a spec that names none."""
    listed = CARDS.copy()

    def listing(request):
        return request.command == "GET" and (200, {"data": [card | {"owned_by": "vllm"} for card in listed]})

    model.gate = listing
    return listed


def aids_of(run, server=None):
    """Of each episode, as its summary and its journal both have it."""
    journals = (journal_of(run, episode.index, server=server) for episode in run.episodes)
    stored = [stored_spec(events[0].started.spec).aids for events in journals]
    assert stored == [episode.aids for episode in run.episodes]
    return stored


@pytest.mark.parametrize(("card", "aids"), list(zip(CARDS, ["small", "none", "small"], strict=True)))
def test_only_a_server_of_the_default_model_gets_aids(cards, card, aids, doorman, server):
    cards[:] = [card]
    assert aids_of(waystate.run(doorman.spec, server=server), server) == [aids]


@pytest.mark.parametrize(
    ("settings", "aids"),
    [
        ({"model.name": DEFAULT_MODEL, "aids": "none"}, "none"),
        ({"model.name": "large", "aids": "small"}, "small"),
        ({"model.name": "large", "compact": True}, "small"),
    ],
)
def test_a_spec_can_say_otherwise(cards, doorman, settings, aids):
    assert aids_of(waystate.run(doorman.spec | settings)) == [aids]


def test_a_resume_keeps_them_whatever_the_server_has_by_then(cards, doorman, server):
    cards[:] = [{"id": "alias", "root": DEFAULT_MODEL}]
    run = waystate.run(doorman.spec, server=server)
    cards[:] = [{"id": "alias"}]
    assert aids_of(waystate.resume(run.run, episodes=2, server=server), server) == ["small"] * 2


def test_a_fork_chooses_again_only_for_another_model(cards, doorman, server):
    def forked(parent, **changes):
        return aids_of(waystate.fork(parent.run, 1, server=server, **changes), server)[0]

    small, large = (
        waystate.run(doorman.spec | {"model.name": name}, server=server) for name in (DEFAULT_MODEL, "large")
    )
    assert (forked(small), forked(large)) == ("small", "none")
    assert forked(small, model={"name": "large"}) == "none"
    assert forked(small, realizer={"model": {"name": "large"}}) == "none"
    assert forked(small, model={"name": "large"}, aids="small") == "small"
    assert forked(large, model={"name": "alias"}) == "small"
    by_expert = waystate.run(doorman.spec, agent="expert", server=server)
    assert forked(by_expert, agent="react") == "small"


def test_the_forks_of_a_blame_choose_them_as_any_fork_does(cards, doorman, server):
    lost = waystate.run(doorman.spec | {"model.name": "large"}, horizon=1, server=server)
    blames = waystate.blame(lost.run, budget=1, model={"name": "alias"}, server=server)
    assert aids_of(waystate.load(blames.run, server=server), server) == ["small"]


@pytest.mark.parametrize(
    ("values", "aids"),
    [({}, "small"), ({"model": {"name": "large"}}, "none"), ({"aids": "none"}, "none")],
)
async def test_training_stores_them(values, aids):
    checkpoint, _ = await launch.prepare(values, resume=None, server=None)
    assert checkpoint.training.values["aids"] == aids
