"""Who can read what is stored."""

import os

import pytest

import waystate
from waystate.training.checkpoints import Checkpoint, Checkpoints
from waystate.training.settings import Training


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def is_open(path):
    return bool(path.stat().st_mode & 0o077)


def test_nothing_in_a_new_home_is_open_to_others(home):
    waystate.run(agent="expert")
    assert [path for path in (home, *home.rglob("*")) if is_open(path)] == []


def test_what_an_earlier_release_stored_is_closed_and_the_users_own_folder_is_not(home):
    for folder in ("runs/old", "training/old", "mine"):
        (home / folder).mkdir(parents=True)
    waystate.run(agent="expert")
    Checkpoints(home / "training/new").commit(Checkpoint(training=Training.of({})), lambda _: None)
    assert [path.name for path in (home, *home.iterdir()) if is_open(path)] == ["home", "mine"]
