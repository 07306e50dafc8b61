import asyncio
import contextlib
import shutil

import hypothesis
import pytest

from fake_model import FakeModel
from support import SMALL_MODEL, Cluster, need
from waystate import processes

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ("WAYSTATE_SERVER", "WAYSTATE_API_KEY", "OPENAI_API_KEY", "OTEL_EXPORTER_OTLP_ENDPOINT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("WAYSTATE_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def model():
    with FakeModel() as server:
        yield server
        server.shutdown()


@pytest.fixture
def cluster(tmp_path):
    with contextlib.closing(Cluster(tmp_path)) as started:
        yield started


@pytest.fixture(scope="session")
def java():
    need(shutil.which("java"), "Java")


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    """The URL of the real model service. In float32, so that batching changes no choice."""
    log = tmp_path_factory.mktemp("model") / "model.log"
    flags = ["model", f"--model={SMALL_MODEL}", "--dtype=float32", "--context=2048"]
    with processes.spawn(flags, log, tied=True) as process:
        yield asyncio.run(processes.ready("model", process, log))[0]
        process.kill()
