"""The samples of published benchmarks, which are kept outside the project."""

import os
from pathlib import Path

import pytest

from harness.support import need

SHARED = Path(__file__).parents[3] / "shared"
"""Beside the checkout."""
ROOT = Path(os.environ.get("WAYSTATE_TEST_DATA") or SHARED / "data")
FETCHED = Path(__file__).parents[2] / ".tools" / "data"
"""What `make test` downloads, because its authors publish it as a package."""


def sample(name):
    """A CI that has been given the samples fails without one. We cannot distribute them, so any other skips."""
    if not (ROOT / name).is_dir() and any((FETCHED / name).glob("*")):
        return FETCHED / name
    found = (ROOT / name).is_dir()
    wanted = f"the {name} sample in {ROOT}; set WAYSTATE_TEST_DATA to the folder that holds it"
    if not (found or SHARED.exists() or os.environ.get("WAYSTATE_TEST_DATA")):
        pytest.skip(f"needs {wanted}")
    need(found, wanted)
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
