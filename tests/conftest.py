import asyncio
import contextlib
import gc
import os
import shutil
import signal
import subprocess

import hypothesis
import pytest

from fakes.model import FakeModel
from harness import warm_start
from harness.support import NEWEST_NATS, SMALL_MODEL, Cluster, need
from waystate.system import processes

os.environ.setdefault("GOMP_SPINCOUNT", "10000")  # Less than the command sets, since tests run side by side.
os.environ.setdefault("OMP_NUM_THREADS", "1")  # On busy cores, threads mostly wait for each other.
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

SLOW_FIXTURES = {"small_model", "tiny_model", "engine", "java", "simulator", "openenv_server", "browser"}


def pytest_configure(config):
    gc.set_threshold(50_000)  # As the command does.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Under nohup, every child would ignore it too.
    config.add_cleanup((stack := contextlib.ExitStack()).close)
    config.parents = stack.enter_context(
        warm_start.installed(getattr(config, "workerinput", {}).get("parents"))
    )


def pytest_configure_node(node):
    node.workerinput["parents"] = node.config.parents


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would walk all of torch and transformers.


def pytest_ignore_collect(collection_path, config):
    """Most files of only slow tests import torch, and that alone would be a good part of `make test-quick`."""
    quick = config.option.markexpr.startswith("not slow") and collection_path.match("test_*.py")
    return (quick and "\npytestmark = pytest.mark.slow\n" in collection_path.read_text()) or None


@pytest.hookimpl(tryfirst=True)  # The marks must be there before `-m` selects by them.
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in (
        "WAYSTATE_SERVER",
        "WAYSTATE_API_KEY",
        "OPENAI_API_KEY",
        "OPENAI_BASE_URL",
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_BASE_URL",
        *(name for name in os.environ if name.startswith("OTEL_")),
    ):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("WAYSTATE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "home"


@pytest.fixture
def cold(monkeypatch):
    """Each process starts in a new interpreter, as its caller's child."""
    monkeypatch.setattr(subprocess, "Popen", warm_start.COLD)


@pytest.fixture
def two_threads():
    """For torch and the model's compiled loops, so that they divide their work."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def model():
    with FakeModel() as server:
        yield server
        server.shutdown()


@pytest.fixture
def nats_program():
    """The chart's version, on a machine that has it. The mark `on_each_nats` takes its place."""
    return os.environ.get("WAYSTATE_TEST_NATS") or shutil.which(NEWEST_NATS)


@pytest.fixture
def cluster(tmp_path, nats_program):
    with contextlib.closing(Cluster(tmp_path, program=nats_program)) as started:
        yield started


@pytest.fixture(scope="session")
def java():
    need(shutil.which("java"), "Java")


@pytest.fixture
def bubblewrap():
    """The settings of such a sandbox."""
    need(shutil.which("bwrap"), "bubblewrap")
    return {}


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    """The URL of the real model service. In float32, so that batching changes no choice."""
    log = tmp_path_factory.mktemp("model") / "model.log"
    flags = ["model", f"--model={SMALL_MODEL}", "--dtype=float32", "--context=2048"]
    with processes.spawn(flags, log, tied=True) as process:
        yield asyncio.run(processes.ready("model", process, log))[0]
        process.kill()


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a random model, and the URL of a server that has it."""
    import torch
    import transformers

    folder = tmp_path_factory.mktemp("tiny")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "initializer_range": 0.1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
    config = transformers.AutoConfig.from_pretrained(SMALL_MODEL, **sizes, **heads)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(SMALL_MODEL).save_pretrained(folder)
    flags, log = ["model", f"--model={folder}", "--dtype=float32", "--threads=1"], folder / "log"
    with processes.spawn(flags, log, tied=True) as process:
        yield str(folder), asyncio.run(processes.ready("model", process, log))[0]
        process.kill()


@pytest.fixture
def training_settings(tiny_model):
    return {
        "env": "levers",
        "agent": "strata",
        "model": {"name": tiny_model[0], "base_url": tiny_model[1]},
        "strategy": {"max_tokens": 3},
        "train": {
            "updates": 3,
            "tasks": 1,
            "strategies": 2,
            "rollouts": 8,
            "oversample": 1,
            "staleness": 1,
            "parity": 0.001,
            "learner": {"learning_rate": 0.01, "dtype": "float32", "kl": 0.01, "minibatches": 1},
            "evaluation": {"episodes": 1},
        },
    }
