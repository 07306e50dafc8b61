"""Each benchmark's list of tasks names the task that each seed plays."""

import contextlib
import importlib.util
import shutil
import sys

import pytest

from fakes.site import FakeSite
from harness.benchmark_data import sample
from harness.support import need
from waystate import Setup, plugins
from waystate.benchmarks.webshop import scoring

pytestmark = pytest.mark.slow


def check(name, **setup):
    with contextlib.closing(plugins.load("environments", name)(Setup(**setup))) as environment:
        ids = environment.task_ids()
        assert len(set(ids)) == len(ids) > 1
        assert [environment.reset(seed)[0].instance for seed in (len(ids) - 1, len(ids))] == [ids[-1], ids[0]]


@pytest.mark.parametrize("name", ["hotpotqa", "musique", "webshop", "travelplanner", "assistantbench"])
def test_a_benchmark_in_data_files(name, monkeypatch):
    monkeypatch.setattr(scoring, "has_tagger", lambda: False)
    with FakeSite() as site:
        monkeypatch.setenv("WAYSTATE_SEARCH_URL", f"{site.url}/search")
        check(name, data=str(sample(name)))


def test_alfworld(tmp_path, monkeypatch):
    need(importlib.util.find_spec("alfworld"), "the alfworld extra")
    monkeypatch.setenv("ALFWORLD_DATA", str(tmp_path))
    monkeypatch.setattr(sys, "argv", list(sys.argv))  # The planner overwrites it.
    shutil.unpack_archive(sample("alfworld") / "games.tar.xz", tmp_path)
    check("alfworld", data=str(tmp_path))


def test_scienceworld(java):
    check("scienceworld")
