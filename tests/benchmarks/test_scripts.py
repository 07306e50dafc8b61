"""Each script of this folder at a tiny size, so that none can break unseen. No speed is checked."""

import ast
import importlib.util
import json
import platform
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import waystate
from harness.benchmark_data import sample
from harness.support import NEWEST_NATS, need
from waystate.system import processes

FOLDER = Path(__file__).parent


class Case(NamedTuple):
    command: str
    """A word in capitals stands for the value of the fixture of that name."""
    keys: str
    """Some of those in the last line of JSON."""
    needs: str = ""
    """More fixtures."""


CASES = [
    Case("agreement.py TINY_URL RECORDED_RUN", "verdicts choices agreement"),
    Case("alfworld_driver.py GAMES valid_unseen 1", "games steps won ms"),
    Case("bfcl.py BFCL_WHEEL BFCL_RUN", "episodes won differing"),
    Case("blame.py --tiny", "slips episodes"),
    Case("blame.py --own --tiny", "agent episodes"),
    Case("canary.py --tiny", "weight repeats canary_tasks"),
    Case("console.py jsonl --tiny", "files jetstream", "chromium cold"),
    Case("defaults.py --model TINY_FOLDER --tasks Voyage --tiny", "before after seconds"),
    Case("experts.py --tiny", "episodes won longest", "java"),
    Case("experts.py GAMES --tiny", "episodes won longest"),
    Case("gateway.py --tiny", "added_ms calls_per_second streamed long_episode ratio"),
    Case("gpu_check.py TINY_FOLDER --tiny", "device service lora full passed"),
    Case("journal_size.py --tiny", "full"),
    Case(
        "learner.py --model TINY_FOLDER --tiny",
        "dtype products_tokens_per_second unshared ours ratio",
        "java",
    ),
    Case("learner_memory.py --model TINY_FOLDER --tiny", "dtype 1 2"),
    Case("loading.py 1", "hotpotqa", "webshop_and_hotpotqa"),
    Case(
        "model.py TINY_FOLDER --tiny", "long_reply eight_replies calls_alone calls_at_once ratio", "java x86"
    ),
    Case("objectives.py TMP_PATH TINY_FOLDER GAMES strata swapped --tiny", "strata swapped"),
    Case("outages.py embedded --tiny", "scored extra_calls broken"),
    Case("outages.py bus --tiny", "scored extra_calls broken"),
    Case(
        "own_agent_training.py TMP_PATH --model TINY_FOLDER --tiny",
        "before distilled trained served_directly",
    ),
    Case("paired_interval.py --tiny", "n measure least median"),
    Case("rollout.py --model TINY_FOLDER --tiny", "calls ours_calls_per_second ratio", "java"),
    Case("sandboxes.py --tiny", "start_ms command_ms at_once won", "bubblewrap"),
    Case("scale.py --tiny", "stored"),
    Case("shares.py --tiny", "seconds_from_a_free_slot seconds_of_equal_runs"),
    Case("switch.py --model TINY_FOLDER --tiny", "episodes on_nli failed slowest"),
    Case("syncing.py --tiny", "files", "newest_nats"),
    Case(
        "tool_training.py TMP_PATH --model TINY_FOLDER --base-url TINY_URL --tiny", "before distilled trained"
    ),
    Case("validators.py TINY_URL --tiny", "auc right best_threshold", "java"),
]


@pytest.fixture
def tiny_folder(tiny_model):
    return tiny_model[0]


@pytest.fixture
def tiny_url(tiny_model):
    return tiny_model[1]


@pytest.fixture
def recorded_run(tiny_url):
    return waystate.run({"model.max_tokens": 4}, agent="sdp", base_url=tiny_url, episodes=2, horizon=2).run


@pytest.fixture(scope="module")
def games(tmp_path_factory):
    need(importlib.util.find_spec("alfworld"), "the alfworld extra")
    folder = tmp_path_factory.mktemp("alfworld")
    shutil.unpack_archive(sample("alfworld") / "games.tar.xz", folder)
    (folder / "json_2.1.1/valid_train").rename(folder / "json_2.1.1/train")
    return folder


@pytest.fixture
def chromium():
    need(shutil.which("chromium") or shutil.which("google-chrome"), "Chromium")


@pytest.fixture
def x86():
    if platform.machine() != "x86_64":
        pytest.skip("int8 needs an x86 CPU")


@pytest.fixture
def newest_nats():
    need(shutil.which(NEWEST_NATS), NEWEST_NATS)


@pytest.fixture
def webshop_and_hotpotqa():
    sample("webshop"), sample("hotpotqa")


@pytest.fixture
def bfcl_wheel():
    return min(sample("bfcl").glob("*.whl"))


@pytest.fixture
def bfcl_run(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())  # The environment adds the wheel to it.
    return waystate.run(env="bfcl", data=str(sample("bfcl")), agent="expert", episodes=1).run


def output_of(script, *arguments):
    command = [sys.executable, FOLDER / script, *arguments]
    done = subprocess.run(command, env=processes.python_environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.command)
def test_a_script_ends_with_its_figures(case, request, monkeypatch, tmp_path):
    monkeypatch.setenv("ALFWORLD_DATA", str(tmp_path))
    for name in case.needs.split():
        request.getfixturevalue(name)
    words = [request.getfixturevalue(w.lower()) if w.isupper() else w for w in case.command.split()]
    assert json.loads(output_of(*words).splitlines()[-1]).keys() >= set(case.keys.split())


def test_the_library_makes_tasks_that_its_desk_can_play(model, tmp_path):
    output_of("library.py", data := tmp_path / "library.jsonl")
    run = waystate.run(env=str(FOLDER / "library.py"), data=str(data), agent="react", base_url=model.url)
    assert len(data.read_text().splitlines()) == 24 and len(run.scored) == len(run.episodes) > 0


def test_every_script_is_run_by_a_test():
    """It is if it has a file of tests, or if a string in one of these files begins with its name."""
    tests = sorted(FOLDER.glob("test_*.py"))
    named = {test.stem.removeprefix("test_") for test in tests} | {
        Path(node.value.split()[0]).name.removesuffix(".py")
        for test in tests
        for node in ast.walk(ast.parse(test.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.strip()
    }
    scripts = {
        path.stem for path in FOLDER.glob("*.py") if path not in tests and "__main__" in path.read_text()
    }
    scripts.remove("openvino_server")  # It is a peer.
    assert sorted(scripts - named) == []
