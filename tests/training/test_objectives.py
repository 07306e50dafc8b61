"""One group of three episodes, and each objective's advantages for it, worked out on paper from its formula.

    episode   what it saw before each action   score after each   outcome
    a         hall, cellar                     0, 1               1
    b         hall, attic, cellar              0, 0, 0.5          0.5
    c         hall                             0                  0

For `grpo`, the six steps have the mean 0.583 and the deviation 0.344, and the three episodes 0.5 and 0.408. For
`rloo`, the other two episodes have the means 0.25, 0.5 and 0.75. For `gigpo`, with a discount of 0.5, the returns are
0.5, 0.125 and 0 in the hall, and 1 and 0.5 in the cellar.
"""

from collections import Counter

import pytest

from samples.guided_episode import GuidedEpisode
from waystate import plugins
from waystate.errors import BadInput
from waystate.training import objectives, rewards, samples, steps
from waystate.training.settings import RewardSpec, Training
from waystate.v1 import trajectory_pb2 as events
from waystate.v1.operators_pb2 import Strategy
from waystate.v1.origin_pb2 import ModelCall, Origin, TokenRecord
from waystate.v1.world_pb2 import Observation


def call(name):
    return ModelCall(tokens=TokenRecord(choices=[name], prompt_ids=name.encode(), logprobs=[-1]))


def episode(name, rooms, scores, strategy=None):
    seen = [
        Observation(text=room, score=score)
        for room, score in zip([*rooms.split(), "end"], [0, *scores], strict=True)
    ]
    journal = [
        events.Event(
            started=events.Started(strategy=strategy and Strategy(text=strategy, call=call(strategy)))
        ),
        events.Event(reset=events.Reset(observation=seen[0])),
    ]
    for step, observation in enumerate(seen[1:], 1):
        journal += [
            events.Event(origin=Origin(calls=[call(f"{name}{step}")]), realized=events.Realized(action="go")),
            events.Event(acted=events.Acted(observation=observation)),
        ]
    return [*journal, events.Event(stopped=events.Stopped(reason=events.STOP_REASON_HORIZON))]


A, B, C = ("a", "hall cellar", [0, 1]), ("b", "hall attic cellar", [0, 0, 0.5]), ("c", "hall", [0])
GROUP = [[episode(*A), episode(*B), episode(*C)]]


def responses(objective, arms=GROUP, **reward):
    training = Training.of({"train": {"objective": objective, "reward": {"min_deviation": 0} | reward}})
    return samples.of_group(arms, training, Counter())


def advantages(*arguments, **reward):
    return {sample.tokens.choices[0]: sample.advantage for sample in responses(*arguments, **reward)}


def by_episode(a, b, c, **more):
    return pytest.approx({"a1": a, "a2": a, "b1": b, "b2": b, "b3": b, "c1": c} | more, abs=1e-4)


def test_grpo():
    # Over episodes, the mean is 1/2 and the deviation is sqrt(1/6).
    assert advantages("grpo", over="episodes") == by_episode(1.2247, 0, -1.2247)
    # Over the six steps, they are 7/12 and sqrt(17)/12.
    assert advantages("grpo") == by_episode(5 / 17**0.5, -1 / 17**0.5, -7 / 17**0.5)
    assert {(sample.weight, sample.summed) for sample in responses("grpo")} == {(1, False)}


def test_dr_grpo():
    assert advantages("dr-grpo") == by_episode(0.5, 0, -0.5)
    assert {(s.weight, s.summed) for s in responses("Dr-GRPO", action_tokens=64)} == {(1 / 64, True)}


def test_rloo():
    assert advantages("rloo") == by_episode(1 - 0.25, 0.5 - 0.5, 0 - 0.75)
    assert {(sample.weight, sample.summed) for sample in responses("rloo")} == {(1, True)}


def test_gigpo():
    # With gamma = 1/2 the returns in the hall are 1/2, 1/8 and 0, whose mean is 5/24 and deviation sqrt(26)/24.
    # In the cellar they are 1 and 1/2. Only b was in the attic.
    credit = {"a1": 7 / 26**0.5, "b1": -2 / 26**0.5, "c1": -5 / 26**0.5, "a2": 1, "b3": -1, "b2": 0}
    episodes = {"a": 1.5**0.5, "b": 0, "c": -(1.5**0.5)}
    for omega in (1, 0.5):
        found = advantages("gigpo", over="episodes", discount=0.5, step_weight=omega)
        assert found == pytest.approx({name: episodes[name[0]] + omega * own for name, own in credit.items()})
    assert advantages("gigpo", anchor="prompt") == advantages("grpo")  # No two prompts are alike.


def test_strata_gigpo_adds_the_credit_of_steps_under_any_strategy_to_the_actions_alone():
    arms = [[episode(*A, "x"), episode(*C, "x")], [episode(*B, "y"), episode("d", "hall", [0], "y")]]
    plain, credited = (advantages(name, arms, discount=0.5) for name in ("strata", "strata-gigpo"))
    # The returns in the hall are 1/2, 0, 1/8 and 0, whose mean is 5/32 and deviation sqrt(43)/32.
    hall = {name: times / 43**0.5 for name, times in {"a1": 11, "b1": -1, "c1": -5, "d1": -5}.items()}
    added = {name: credited[name] - plain[name] for name in plain}
    assert added == pytest.approx(hall | {"a2": 1, "b3": -1, "b2": 0, "x": 0, "y": 0})


def test_with_a_plan_the_last_certified_predicate_can_be_the_anchor():
    played = GuidedEpisode(agent="sdp").planned("The door is open.", "You have the key.")
    for certified in (0, 1, 0, 1, 0):
        played.act(certified)
    found = steps.of(played.events, settings := RewardSpec(anchor="certified"))
    anchors = [step.anchor(ModelCall(), settings) for step in found]
    assert [anchors.index(anchor) for anchor in anchors] == [0, 0, 2, 2, 4]
    with pytest.raises(BadInput, match="react certifies nothing"):
        Training.of({"train": {"reward": {"anchor": "certified"}}})


def test_steps_that_work_towards_one_predicate_do_not_go_in_a_circle():
    played = GuidedEpisode(agent="sdp").planned("The door is open.", "You have the key.")
    for _ in range(3):
        played.act(0)
    for event in played.events:
        if event.HasField("realized"):
            event.origin.calls.add()
    # It has seen "A hall.", "So." and "So.", so only the second step led nowhere.
    found = samples._responses(played.events, RewardSpec(anchor="certified", circling=0.5))
    assert [response.own for response in found] == [0, -0.5, 0]
    assert len({response.anchor for response in found}) == 1


def test_gigpo_prefers_the_shorter_of_two_wins_where_grpo_finds_the_group_flat():
    wins = [[episode(*A), episode("b", "hall attic cellar", [0, 0, 1])]]
    assert samples.are_flat(responses("grpo", wins)) and not samples.are_flat(responses("gigpo", wins))
    assert advantages("gigpo", wins) == pytest.approx({"a1": 1, "a2": 0, "b1": -1, "b2": 0, "b3": 0})


def test_a_step_earns_what_it_adds_to_the_score():
    assert rewards.discounted_returns([0.25, 0.25, 1], 0.5) == [0.25 + 0.75 / 4, 0.375, 0.75, 0]


def test_strata():
    arms = [[episode(*A, "down"), episode(*C, "down")], [episode(*B, "up"), episode("d", "hall", [0], "up")]]
    # Under "down" the steps earn 1, 1 and 0, and under "up" 1/2, 1/2, 1/2 and 0. The best halves are 1 and 1/2.
    expected = by_episode(0.7071, 0.5774, -1.4142, d1=-1.7321, down=1, up=-1)
    assert advantages("strata", arms) == expected
    assert advantages("strata") == advantages("grpo")


def test_to_the_other_objectives_a_strategy_is_the_first_response_of_each_of_its_episodes():
    found = responses("rloo", [[episode(*A, "down"), episode(*C, "down")], [episode(*B, "up")]])
    strategies = [(s.tokens.choices[0], s.advantage) for s in found if s.tokens.choices[0] in ("down", "up")]
    assert strategies == [("down", 0.75), ("down", -0.75), ("up", 0)]


@pytest.mark.parametrize("objective", plugins.installed("objectives"))
def test_a_lone_episode_teaches_nothing_and_is_counted(objective):
    training, drops = Training.of({"train": {"objective": objective}}), Counter()
    assert samples.of_group([[episode(*A), []]], training, drops) == []
    assert +drops == {"alone in its group": 1, "not scored": 1}


def test_a_misspelt_objective_is_named():
    with pytest.raises(BadInput, match="unknown objective 'drgrpo'; did you mean 'dr-grpo'"):
        objectives.find("drgrpo")
