import math

import pytest

from waystate.model.records import Reply
from waystate.model.wire import Token
from waystate.spec.sections import ProbeSpec
from waystate.v1.operators_pb2 import Call, DecideRequest, Drift
from waystate.v1.origin_pb2 import ModelCall
from waystate.v1.world_pb2 import Belief, Field, Stake
from waystate_prober import reading, score, value
from waystate_prober.policies import POLICIES


def belief(name, *, seen=0, confidence=1, criticality=0, about=(), kind="key"):
    field = Field(id=name, kind=kind, criticality=criticality, about=[name, *about])
    return Belief(field=field, value="hall" if confidence else "", confidence=confidence, verified_at=seen)


def request(*beliefs, **fields):
    return DecideRequest(beliefs=beliefs, **{"step": 4, "horizon": 28, "budget": 7} | fields)


def chosen(policy, asked, **settings):
    found = POLICIES[policy](asked, ProbeSpec(**settings))
    return found and found.field.id


def test_the_score_is_the_sum_of_its_four_terms():
    key = belief("red key", seen=1, confidence=0.8, criticality=0.5)
    door = Belief(
        field=Field(id="red door", about=["red door", "red key"], blocked_as="locked"), value="locked"
    )
    asked = request(key, door, uses=["red key"])
    assert score.score(key, asked, "csud") == pytest.approx(0.5 + 0.3 + 0.2 + (0.5 + 0.5 / 3))
    assert score.score(key, asked, "su") == pytest.approx(0.5)
    assert (score.threshold("csud"), score.threshold("cd")) == (1.5, 0.75)


def test_the_plan_raises_criticality_by_whole_names_only():
    key = belief("red key")
    assert score.criticality(key, request(key, plan=["You hold the Red Key."])) == 1
    assert score.criticality(key, request(key, plan=["You see the sacred keyhole."])) == 0


def test_envprobe_takes_the_first_best_field_if_it_reaches_the_threshold():
    unknown = [belief(name, confidence=0) for name in "ab"]
    assert chosen("envprobe", request(*unknown, step=4)) is None
    assert chosen("envprobe", request(*unknown, step=5)) == "a"


def test_periodic_takes_the_stalest_field_every_fourth_step():
    fields = [belief("fresh", seen=2), belief("stale", seen=1)]
    assert [chosen("periodic", request(*fields, step=step)) for step in (2, 3, 4, 7)] == [
        None,
        "stale",
        None,
        "stale",
    ]


def test_uncertainty_needs_a_confidence_under_a_half():
    assert chosen("uncertainty", request(belief("a", confidence=0.5))) is None
    assert chosen("uncertainty", request(belief("a", confidence=0.4), belief("b", confidence=0.2))) == "b"


def test_random_probes_at_the_rate_of_budget_over_horizon():
    probes = [
        chosen("random", request(belief("a"), belief("b"), call=Call(seed=seed))) for seed in range(2000)
    ]
    assert probes.count("a") == pytest.approx(250, abs=45)
    assert probes.count("b") == pytest.approx(250, abs=45)


def test_the_oracle_probes_only_what_is_wrong():
    fields = [belief("idle"), belief("vital", criticality=1), belief("right", criticality=1)]
    assert chosen("oracle", request(*fields)) is None
    assert chosen("oracle", request(*fields, wrong=["idle", "vital"])) == "idle"
    assert chosen("oracle", request(*fields, wrong=["idle", "vital"]), weighted=True) == "vital"


def test_value_learns_from_the_episode_how_fast_a_kind_goes_stale():
    def decided(changes):
        drift = [Drift(kind="key", changes=changes, exposure=20)]
        return chosen("value", request(belief("key"), stakes=[Stake(field="key", steps=3)], drift=drift))

    assert (decided(0), decided(6)) == (None, "key")


def test_value_spends_no_step_that_the_task_needs():
    stakes = [Stake(field="key", steps=5)]
    assert chosen("value", request(belief("key", confidence=0), stakes=stakes, steps_needed=5)) == "key"
    assert (
        chosen("value", tight := request(belief("key", confidence=0), stakes=stakes, steps_needed=24)) is None
    )
    assert value.price(tight) == math.inf


def test_a_read_fact_is_as_confident_as_the_words_of_its_value():
    drawn = [("Red Key", 0.1), (":", 1), (" art", 0.5), (" studio", 0.8), ("\n", 0.1), ("box: unknown", 1)]
    tokens = [Token(token=text, logprob=math.log(chance)) for text, chance in drawn]
    reply = Reply(ModelCall(reply="".join(text for text, _ in drawn)), tokens)
    (fact,) = reading.facts(reply, [Belief(field=Field(id="red key"))])
    assert (fact.field, fact.value, fact.confidence) == ("red key", "art studio", pytest.approx(0.4))
