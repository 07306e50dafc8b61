"""Repeats that were all alike would make pass@k say nothing."""

import pytest

import waystate
from waystate.spec import Spec, stored_spec


@pytest.mark.parametrize(
    ("settings", "temperature", "said"),
    [
        ({"repeats": 2}, 1, "sampled at temperature 1"),
        ({"repeats": 2, "model.temperature": 0}, 0, "greedy, at temperature 0"),
        ({"repeats": 2, "realizer.model.temperature": 0.3}, 0.3, "sampled at temperature 0.3"),
        ({"episodes": 2}, 0, ""),
    ],
)
def test_repeats_sample_unless_a_temperature_is_set(model, settings, temperature, said):
    run = waystate.run(settings, agent="react", horizon=1, base_url=model.url)
    assert {body["temperature"] for body in model.bodies} == {temperature}
    assert said in (shown := waystate.show(run.run)) and ("temperature" in shown) == bool(said)


def test_a_stored_spec_keeps_its_temperature_when_it_is_read_or_resumed():
    stored = stored_spec(Spec(repeats=4).model_dump_json())
    assert stored.model.temperature == Spec.of(stored.model_dump()).model.temperature == 0
