"""The samples of published benchmarks, which are kept outside the project."""

import os
from pathlib import Path

import pytest

ROOT = Path(os.environ.get("WAYSTATE_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data")


def sample(name):
    if not (ROOT / name).is_dir():
        pytest.skip(f"needs the {name} sample; set WAYSTATE_TEST_DATA to the folder that holds it")
    return ROOT / name


def solve(environment, seed):
    """The last observation of the expert's episode, which must fit the horizon and never be refused."""
    task, observation = environment.reset(seed)
    for _ in range(task.horizon):
        action = environment.expert()
        assert not observation.actions or action in observation.actions or action.startswith("search[")
        observation = environment.step(action)
        assert not observation.invalid, (seed, action)
        if observation.done:
            break
    return observation


def view(observation):
    return {fact.field: fact.value for fact in observation.facts if fact.value}
