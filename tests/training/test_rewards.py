"""StraTA's formulas, against examples worked out on paper."""

import math
from collections import Counter

import numpy as np
import pytest

from waystate.training import rewards, samples
from waystate.training.settings import Training
from waystate.v1 import trajectory_pb2 as events
from waystate.v1.operators_pb2 import Strategy
from waystate.v1.origin_pb2 import ModelCall, Origin, TokenRecord
from waystate.v1.world_pb2 import Observation
from waystate_strategist.selection import farthest_points


@pytest.mark.parametrize(("delta", "mean"), [(0.5, 0.7), (0.2, 1), (0.21, 0.8), (1, 0.44)])
def test_a_strategy_earns_the_mean_of_its_best_share_rounded_up(delta, mean):
    assert rewards.top_share_mean([0.1, 1, 0, 0.6, 0.5], delta) == pytest.approx(mean)


def test_the_share_is_not_rounded_up_by_floating_point_error():
    assert rewards.top_share_mean([1] * 7 + [0] * 18, 0.28) == 1


def test_length_costs_nothing_up_to_half_the_limit_and_one_at_it():
    assert [rewards.length_penalty(n, 1024, 0.5) for n in (1, 512, 768, 1024, 2000)] == [0, 0, -0.5, -1, -1]
    assert rewards.length_penalty(2000, 1024, 1) == 0


def test_totals_are_clipped():
    assert (rewards.total(1, 0.2), rewards.total(0, -1, -0.5), rewards.total(1, -0.25)) == (1, -1, 0.75)


def test_advantages_are_standard_scores():
    group = [1, 0, 0, 0]  # Mean 1/4, deviation sqrt(3)/4.
    assert rewards.advantages(group, group) == pytest.approx([3**0.5, *[-(3**-0.5)] * 3])
    assert rewards.advantages([0.35] * 8, [0.35] * 8) == [0] * 8
    assert rewards.advantages([1, 0.9], [1, 0.9]) == pytest.approx([1, -1])
    assert rewards.advantages([1, 0.9], [1, 0.9], min_deviation=0.5) == pytest.approx([0.1, -0.1])


def test_selection_starts_at_the_centre_and_then_goes_farthest():
    degrees = np.radians([0, 10, 40, 50, 170])  # Their mean points at about 36 degrees.
    vectors = np.stack([np.cos(degrees), np.sin(degrees)], axis=1) * [[1], [9], [2], [1], [1]]
    assert farthest_points(vectors, 3) == [2, 4, 0]
    assert sorted(farthest_points(np.ones((3, 2)), 3)) == [0, 1, 2]


def call(name, tokens=1, logprob=-1.0):
    return ModelCall(completion_tokens=tokens, tokens=TokenRecord(choices=[name], logprobs=[logprob]))


def realized(*calls, action="act"):
    return events.Event(origin=Origin(calls=calls), realized=events.Realized(action=action))


def acted(score):
    return events.Event(acted=events.Acted(observation=Observation(score=score)))


def episode(score, *names, strategy=None, then=(), reason=events.STOP_REASON_HORIZON):
    steps = [event for name in names for event in (realized(call(name)), acted(score))]
    started = events.Started(strategy=strategy and Strategy(text=strategy.strip(), call=call(strategy)))
    return [events.Event(started=started), *steps, *then, events.Event(stopped=events.Stopped(reason=reason))]


def advantages(*arms, drops=None, **settings):
    training = Training.of({"agent": "strata", "train": {"reward": {"min_deviation": 0} | settings}})
    found = samples.of_group(arms, training, Counter() if drops is None else drops)
    return {sample.tokens.choices[0]: sample.advantage for sample in found}


def test_actions_are_compared_under_their_own_strategy_and_strategies_by_their_best():
    bold = [episode(1, "a", strategy="bold"), episode(0, "b", "c", "d", strategy="bold")]
    steady = [episode(0.6, "e", strategy="steady"), episode(0.8, "f", strategy="steady")]
    low = -(3**-0.5)
    expected = {"a": 3**0.5, "b": low, "c": low, "d": low, "e": -1, "f": 1, "bold": 1, "steady": -1}
    assert advantages(bold, steady) == pytest.approx(expected)
    assert advantages(bold, steady, top=1)["bold"] == pytest.approx(-1)
    assert advantages(bold, steady, over="episodes")["a"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("scores", "stuck"), [((0, 0), True), ((0.5, 0.5), True), ((1, 1), False), ((0, 0.5), False)]
)
def test_a_group_is_stuck_if_its_episodes_all_fall_short_by_as_much(scores, stuck):
    group = [[episode(score, "a") for score in scores]]
    assert [sample.stuck for sample in samples.of_group(group, Training.of({}), Counter())] == [stuck] * 2


def test_an_empty_strategy_is_malformed():
    found = advantages(*([episode(1, "a", strategy=text)] for text in (" ", "some")))
    assert found == pytest.approx({" ": -1, "some": 1})


def test_judgment_and_format_each_fall_on_their_own_response():
    middle = [realized(call("garbled"), call("read")), acted(0.5)]
    flags = events.Event(judged=events.Judged(flagged=[1]))
    arm = [episode(0.5, "flagged", then=[*middle, flags]), episode(0.5, "plain")]
    # Rewards 0.4, -0.5, 0.5 and 0.5: the mean is 0.225, and the floor makes the deviation 1.
    expected = {"flagged": 0.175, "garbled": -0.725, "read": 0.275, "plain": 0.275}
    assert advantages(arm, min_deviation=1) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("anchor", "charged"), [("prompt", {"out", "back"}), ("observation", {"out", "back", "again"})]
)
def test_a_step_is_charged_for_circling_if_its_situation_comes_again(anchor, charged):
    steps = []
    for name, prompt in [("out", 1), ("back", 2), ("again", 1), ("on", 2)]:  # Every observation is the same.
        (made := call(name)).tokens.prompt_ids.append(prompt)
        steps += [realized(made), acted(0)]
    group = [episode(0, then=steps), episode(0, "other")]
    found = advantages(group, circling=0.5, anchor=anchor, min_deviation=1)
    mean = -0.5 * len(charged) / 5
    assert found == pytest.approx(
        {name: -0.5 * (name in charged) - mean for name in ("out", "back", "again", "on", "other")}
    )
    assert set(advantages(group, anchor=anchor).values()) == {0}


def test_an_action_that_a_probe_cancelled_gets_no_row():
    probed = [
        realized(call("dropped")),
        events.Event(probed=events.Probed()),
        realized(call("kept")),
        acted(1),
    ]
    assert advantages([episode(1, then=probed), episode(0, "other")]).keys() == {"kept", "other"}


def test_each_drop_is_counted_with_its_reason():
    lost = [episode(1, "lost", reason=events.STOP_REASON_ENVIRONMENT_TIMEOUT) for _ in range(6)]
    assert advantages([episode(1, "a"), [], *lost], drops=(drops := Counter())) == {}
    assert +drops == {"not scored": 7, "alone in its group": 1}
    broken = episode(1, then=[realized(call("broken", logprob=math.nan)), acted(1)])
    found = advantages([episode(0, "a"), broken, episode(math.nan, "c")], drops=(drops := Counter()))
    assert found == {"a": -1} and +drops == {"reward not finite": 1, "log-probability not finite": 1}
