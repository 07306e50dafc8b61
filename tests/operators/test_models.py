"""A model for each operator, and what its calls cost."""

import pytest

import waystate
from fakes.model import completion
from fakes.providers import reply, sensible
from harness.support import journal_of
from waystate.operators.variant import overridden
from waystate.spec import stored_spec
from waystate.spec.files import spec_from
from waystate.training.settings import Training

PRICE = {"input": 2, "output": 10, "cached_input": 0.5}
MAIN = {
    "name": "main",
    "base_url": "http://a.invalid",
    "temperature": 1,
    "price": PRICE,
    "extra_body": {"a": 1},
}


def test_an_operator_inherits_all_but_what_was_meant_for_another_model_or_server():
    own = {
        "proposer.model.name": "big",
        "validator.model.base_url": "http://b.invalid",
        "judge.model.temperature": 0,
    }
    spec = stored_spec(spec_from({"model": MAIN}, own).model_dump_json())
    found = {
        name: (model.name, model.base_url[7], model.temperature, model.price.input, model.extra_body)
        for name in ("realizer", "proposer", "validator", "judge")
        for model in [spec.model_of(name)]
    }
    assert found == {
        "realizer": ("main", "a", 1, 2, {"a": 1}),
        "proposer": ("big", "a", 1, None, {"a": 1}),
        "validator": (None, "b", 1, None, {}),
        "judge": ("main", "a", 0, 2, {"a": 1}),
    }


def test_a_variants_model_goes_before_the_operators_own_and_does_not_take_its_price():
    values = spec_from({"validator": {"model": MAIN}}).model_dump()
    model = overridden(values, "validator", {"model": {"name": "canary"}}).model_of("validator")
    assert (model.name, model.base_url, model.price.input) == ("canary", "http://a.invalid/v1", None)


def test_training_keeps_the_trained_operators_on_the_trained_model():
    assert Training.of({"agent": "full", "validator": {"model": {"name": "big"}}})
    with pytest.raises(waystate.BadInput, match=r"realizer\.model"):
        Training.of({"realizer": {"model": {"name": "big"}}})


@pytest.mark.parametrize(
    ("settings", "adapted"),
    [
        ({}, {"realizer"}),
        ({"validator.model.name": "tuned"}, {"realizer", "validator"}),
        ({"model.frozen": False}, {"realizer", "validator", "proposer", "prober"}),
    ],
)
def test_only_the_trained_roles_use_a_trained_adapter_unless_the_spec_says_otherwise(
    model, settings, adapted
):
    cards = [{"id": "tuned", "owned_by": "waystate", "frozen": "base"}, {"id": "base"}]
    model.gate = lambda request: request.command == "GET" and (200, {"data": cards})
    model.answer = lambda body: completion(sensible(body))
    (episode,) = waystate.run(
        {"env": "gate", "beliefs": "text", "model.base_url": model.url} | settings
    ).episodes
    roles = ("realizer", "validator", "proposer", "prober")
    assert episode.models == {role: ["tuned" if role in adapted else "base"] for role in roles}
    assert any("used base" in note for note in episode.adjustments) == (len(adapted) < 4)


def test_cost_is_by_operator_at_each_ones_price_and_says_what_has_none(model):
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 400}}
    model.owner, model.answer = "someone", lambda body: reply({"content": sensible(body)}, usage=usage)
    spec = {"env": "gate", "episodes": 2, "model": {"name": "main", "base_url": model.url, "price": PRICE}}
    spec |= {
        "proposer.model": {"name": "big", "price": {"input": 20, "output": 50}},
        "validator.model.name": "free",
    }
    run = waystate.run(spec)
    asked = [body["model"] for body in model.bodies]
    assert (asked.count("big"), run.cost_by_operator["proposer"]) == (2, 2 * 0.025)
    assert run.cost_by_operator["realizer"] == pytest.approx(4 * 0.0024)
    assert "free" in asked and run.cost_by_operator["validator"] is None
    assert run.model_dump()["cost"] == pytest.approx(2 * 0.025 + asked.count("main") * 0.0024)
    shown = " ".join(waystate.show(run.run).split())
    assert "proposer 0.05" in shown and "validator unpriced" in shown


def test_the_calls_of_a_users_operator_are_journalled_and_counted_though_it_does_not_report_them(model):
    model.answer = lambda body: completion(sensible(body))
    run = waystate.run({"env": "gate", "model.base_url": model.url, "validator.implementation": "forgetful"})
    verdicts = [event for event in journal_of(run) if event.HasField("validated")]
    assert {len(event.origin.calls) for event in verdicts} == {2}
    assert run.episodes[0].prompt_tokens == 10 * len(model.bodies)
    assert run.cost is None
