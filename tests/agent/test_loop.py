"""The rules of the loop, one event at a time."""

import pytest

from samples.guided_episode import GuidedEpisode
from waystate.agent import next_command
from waystate.journal.summarizing import summarize
from waystate.kernel import commands
from waystate.v1 import operators_pb2 as messages
from waystate.v1 import trajectory_pb2 as events
from waystate.v1.world_pb2 import Fact, Observation


def test_a_cascade_certifies_several_predicates_with_one_action():
    episode = GuidedEpisode().planned("One.", "Two.", "Three.")
    episode.act(2)
    assert [(c.predicate, c.step) for c in episode.state.planning.certified] == [("One.", 1), ("Two.", 1)]
    assert (episode.request.state.predicate, episode.request.target) == ("Two.", "Three.")


@pytest.mark.parametrize("k", [-1, 3, 99])
def test_a_verdict_out_of_range_certifies_nothing(k):
    episode = GuidedEpisode().planned("One.")
    episode.act(k)
    assert episode.state.planning.certified == ()


def test_only_steps_that_teach_nothing_spend_attempts():
    episode = GuidedEpisode().planned("One.")
    for room in "bcdef":
        episode.act(0, Fact(field="room", value=room))
    assert episode.state.planning.failed_attempts == 0
    for room in "bcd":
        episode.act(0, Fact(field="room", value=room))
    assert episode.request.cause == messages.REPLAN_CAUSE_ATTEMPTS


def test_a_plan_that_has_failed_is_rejected_and_at_the_cap_the_agent_keeps_acting():
    episode = GuidedEpisode(**{"sdp.attempts": 1, "sdp.replans": 1}).planned("One.")
    episode.act(0)
    episode.answer(messages.ReplanResponse(targets=["ONE"]))
    assert episode.state.planning.plan == ("One.", "Goal.")
    episode.act(0)
    assert isinstance(episode.request, messages.RealizeRequest)


def test_a_pronoun_forces_no_new_plan():
    episode = GuidedEpisode(aids="small").planned("One.", "The customer has their refund.")
    episode.act(None)
    assert episode.request.targets == ["One.", "The customer has their refund.", "Goal."]
    episode.answer(messages.ValidateResponse(k=1))
    assert episode.request.target == "The customer has their refund."


def test_with_max_actions_a_target_is_dropped_however_much_was_learned_but_the_goal_is_not():
    episode = GuidedEpisode(**{"sdp.max_actions": 2, "sdp.replans": 0}).planned("One.")
    for room in "bc":
        assert episode.request.target == "One."
        episode.act(0, Fact(field="room", value=room))
    episode.answer(messages.ValidateResponse(k=0))
    for room in "def":
        episode.act(0, Fact(field="room", value=room))
    assert (episode.state.planning.plan, episode.state.first_failed, episode.state.planning.replans) == (
        ("Goal.",),
        "One.",
        0,
    )


@pytest.mark.parametrize(("actions", "target"), [([], "Goal."), (["a"], "One.")])
def test_the_last_step_of_a_task_in_free_text_aims_at_the_goal(actions, target):
    episode = GuidedEpisode(horizon=2).planned("One.")
    episode.answer(messages.RealizeResponse(action="a"))
    episode.note(acted=events.Acted(action="a", observation=Observation(text="So.", actions=actions)))
    episode.answer(messages.ValidateResponse(k=0))
    assert episode.request.target == target


@pytest.mark.parametrize(("focus", "shown"), [(True, "So."), (False, "")])
def test_only_a_focused_realizer_is_shown_the_last_observation(focus, shown):
    episode = GuidedEpisode(focus=focus).planned("One.")
    episode.answer(messages.RealizeResponse(action="a"))
    episode.note(acted=events.Acted(action="a", observation=Observation(text="So.", actions=["a"])))
    episode.answer(messages.ValidateResponse(k=0))
    assert episode.request.observation == shown


def test_the_mask_withholds_what_was_tried_under_the_same_beliefs():
    episode = GuidedEpisode().planned("One.")
    episode.act(0, action="a")
    assert episode.request.actions == ["b"]
    episode.act(0, Fact(field="room", value="den"), action="b")
    assert episode.request.actions == ["a", "b"]


def test_a_certified_goal_is_a_false_claim_if_the_environment_says_so():
    episode = GuidedEpisode().planned()
    episode.act(1)
    summary = summarize(episode.state, [], 0)
    assert (summary.certified, summary.revoked, summary.false_claims, summary.goal_certified) == (
        0,
        0,
        1,
        True,
    )
    assert episode.request.cause == messages.REPLAN_CAUSE_FALSE_CLAIM


def test_a_certified_goal_ends_the_episode_if_the_environment_cannot_say():
    episode = GuidedEpisode(reports_done=False).planned()
    episode.act(1)
    assert episode.state.stopped.reason == events.STOP_REASON_GOAL_CERTIFIED
    assert not episode.state.observation.success


def test_unchecked_heads_are_accepted_without_a_validator():
    episode = GuidedEpisode(**{"sdp.check": False}).planned("One.", "Two.")
    episode.act(None)
    assert episode.request.target == "Two."


def test_strict_mode_chains_propose_and_shows_neither_beliefs_nor_actions():
    episode = GuidedEpisode(**{"sdp.mode": "strict"})
    episode.answer(messages.ProposeResponse(targets=["One.", "Ignored."]))
    assert (episode.request.state.predicate, list(episode.request.beliefs)) == ("One.", [])
    episode.planned("Goal.")
    assert episode.state.planning.plan == ("One.", "Goal.")
    assert not episode.request.beliefs and not episode.request.actions


def test_a_change_that_the_agent_did_not_cause_revokes_what_rested_on_it():
    episode = GuidedEpisode().planned("You are in the den.", "You see the key.", "Three.")
    episode.act(1, Fact(field="room", value="den"))
    episode.act(1, Fact(field="key", value="den"))
    episode.answer(messages.RealizeResponse(action="a"))
    gone = Fact(field="key", value="den", negated=True, external=True)
    episode.note(acted=events.Acted(action="a", observation=Observation(text="Gone.", facts=[gone])))
    episode.answer(messages.ValidateResponse(k=0))
    assert episode.request.cause == messages.REPLAN_CAUSE_REVOKED
    assert episode.request.revoked == ["You see the key."]
    assert episode.request.state.predicate == "You are in the den."


def test_a_state_does_not_rest_on_what_merely_came_into_sight_with_it():
    episode = GuidedEpisode().planned("You are in the den.", "You see the key.", "Three.")
    episode.act(2, Fact(field="room", value="den"), Fact(field="key", value="den", external=True))
    assert [certified.rests_on for certified in episode.state.planning.certified] == [
        {"room"},
        {"room", "key"},
    ]


def test_the_agents_own_progress_revokes_nothing():
    episode = GuidedEpisode().planned("You are in the den.", "Two.")
    episode.act(1, Fact(field="room", value="den"))
    episode.act(0, Fact(field="room", value="loft"))
    assert not episode.state.planning.revoked


@pytest.mark.parametrize(
    ("answer", "then"), [("hall", messages.DecideRequest), ("den", messages.RealizeRequest)]
)
def test_only_a_probe_that_contradicts_cancels_the_intended_action(answer, then):
    episode = GuidedEpisode(agent="sdp-probe").planned("One.")
    episode.answer(messages.RealizeResponse(action="a"))
    episode.answer(messages.DecideResponse(field="room"))
    assert next_command(episode.state) == commands.Probe(("room",))
    episode.note(probed=events.Probed(field="room", value=answer, news=answer != "hall"))
    assert isinstance(episode.request, then)
    assert episode.state.steps == 1
