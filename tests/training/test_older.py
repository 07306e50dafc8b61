"""Specs and checkpoints that name settings of training which have been removed."""

import warnings

import pytest

from harness.support import cli
from waystate.training.settings import Training

OFF = {"redraws": "0", "reward": {"certified": 0.0, "certified_cap": 0.2, "strategy_weight": 1}}
ON = {"redraws": 2, "reward": {"certified": 0.1, "strategy_weight": 2, "top": 1}, "distill": {"rescue": 0.5}}


def as_spec(train):
    return Training.of({"train": train}).train


def as_checkpoint(train):
    return Training.model_validate({"spec": Training.of({}).spec, "train": train}).train


@pytest.mark.parametrize("read", [as_spec, as_checkpoint])
def test_they_open_and_each_that_had_an_effect_is_named(read):
    with warnings.catch_warnings(action="error"):
        assert read(OFF) == read({})
    with pytest.warns(UserWarning) as said:
        assert read(ON) == read({"drop_flat": True, "reward": {"top": 1}})
    named = [str(warning.message).split()[0].removeprefix("train.") for warning in said]
    assert named == ["redraws", "reward.certified", "reward.strategy_weight", "distill.rescue"]


def test_the_command_says_so_in_one_line():
    done = cli("train", "--set=train.redraws=2", "--set=train.rollouts=1")
    warning, error = done.stderr.splitlines()
    assert warning == "warning: train.redraws has been removed, and training goes on without it"
    assert error.startswith("error: training compares episodes")
