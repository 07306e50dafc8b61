"""Training with every service in a process, and each with a disk of its own."""

import asyncio
import json
import subprocess
import urllib.request
from pathlib import Path

import grpc
import pytest
import torch
from safetensors.torch import load_file

import waystate
from harness.support import COMMAND, cli, cli_json, until
from waystate.bus.connection import connect
from waystate.bus.layout import FEED, QUEUE, WEIGHTS
from waystate.spec.files import layered
from waystate.system import processes
from waystate.training import courier
from waystate.training.checkpoints import Checkpoints
from waystate.v1 import training_pb2 as messages

pytestmark = pytest.mark.slow


class Fleet:
    def __init__(self, cluster, name, monkeypatch):
        self.cluster, self.name, self.monkeypatch = cluster, name, monkeypatch
        self.model = self.serve("model", "--dtype=float32", "--threads=1")
        flags = [f"--base-url={self.model.address}"]
        cluster.serve("runner", "realizer", "strategist", flags=flags)
        self.learner, self.coordinator = self.serve("learner", "--threads=1"), self.serve("coordinator")

    def serve(self, service, *flags):
        with self.monkeypatch.context() as patch:
            patch.setenv("WAYSTATE_HOME", str(self.cluster.folder / f"disk-{len(self.cluster.children)}"))
            return self.cluster.serve(service, flags=[f"--model={self.name}", *flags])[0]

    def ask_learner(self, method, request):
        with grpc.insecure_channel(self.learner.address) as channel:
            answer = channel.unary_unary(f"/waystate.v1.LearnerService/{method}")(request.SerializeToString())
        return getattr(messages, f"{method}Response").FromString(answer)

    def status(self):
        return self.ask_learner("Status", messages.StatusRequest())

    def stored(self, stream):
        async def read():
            async with connect(self.cluster.url, "test") as bus:
                return (await bus.js.stream_info(stream, ">")).state

        return asyncio.run(read())


@pytest.fixture
def fleet(cluster, tiny_model, monkeypatch):
    return Fleet(cluster, tiny_model[0], monkeypatch)


def written(folder, settings, **changes):
    (path := folder / "spec.yaml").write_text(
        json.dumps(layered(settings, {"train.reward.judgment": 0}, changes))
    )
    return path


def start(*arguments):
    options = {"env": processes.python_environment(), "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*COMMAND, "train", *map(str, arguments), "--json"], text=True, **options)


def adapters(server):
    cards = json.load(urllib.request.urlopen(f"{server}/models"))["data"]
    return [card["id"] for card in cards if card["id"].startswith(courier.PREFIX)]


def test_with_learner_coordinator_and_model_killed_it_reaches_the_weights_of_an_embedded_run(
    fleet, training_settings, tiny_model, tmp_path, home
):
    changes = {"train.updates": 8, "train.staleness": 0}
    undisturbed = cli_json("train", written(tmp_path, training_settings, **changes))["adapter"]
    second = fleet.cluster.serve("courier", flags=[f"--base-url={tiny_model[1]}"])
    spec = written(tmp_path, training_settings, **changes, **{"model.base_url": None})
    with start(spec, "--server", fleet.cluster.url) as client:
        until(lambda: fleet.status().version, 240)  # Polling with no pause would starve the learner's start.
        until(lambda: (status := fleet.status()).version >= 2 and status.updating, 120, pause=0)
        fleet.learner.kill()
        until(lambda: set(adapters(fleet.model.address)) & set(adapters(tiny_model[1])))
        fleet.learner = fleet.serve("learner", "--threads=1")
        until(lambda: fleet.status().version >= 4, 120)
        fleet.coordinator.kill()
        fleet.model.kill()
        fleet.serve(
            "model", "--dtype=float32", "--threads=1", f"--port={fleet.model.address.split(':')[2][:-3]}"
        )
        fleet.serve("coordinator")
        printed, said = client.communicate(timeout=120)
    assert client.returncode == 0, said
    folder = home / "training" / fleet.status().training
    assert json.loads(printed)["adapter"] == str(folder / "final") and second[0].poll() is None
    state = Checkpoints(folder).newest()
    assert (state.groups, list(state.curves["loss"])) == (["7/7"], list(range(1, 9)))
    weights = [load_file(f"{path}/adapter_model.safetensors") for path in (folder / "final", undisturbed)]
    torch.testing.assert_close(*weights, atol=2e-3, rtol=0)
    until(lambda: not adapters(tiny_model[1]))
    kept = 2 * 3 * 2  # Versions, files, and each file's header.
    assert len(fleet.stored(f"OBJ_{WEIGHTS}").subjects) == kept


def test_a_paused_learner_holds_rollouts_at_the_bound_and_a_stopped_run_resumes(
    fleet, training_settings, tmp_path
):
    url = fleet.cluster.url
    spec = written(tmp_path, training_settings, **{"train.updates": 1000, "model.base_url": None})
    with start(spec, "--server", url) as client:
        until(lambda: fleet.status().version, 120)
        fleet.ask_learner("Pause", messages.PauseRequest(paused=True))
        until(lambda: not fleet.status().updating)
        paused = fleet.status()
        played = 16 * (paused.version + 2)
        until(lambda: max(line.episodes for line in waystate.status(server=url).runs) == played)
        assert fleet.stored(FEED).messages == 1 and fleet.status().version == paused.version
        assert max(line.episodes for line in waystate.status(server=url).runs) == played
        (stall,) = until(lambda: waystate.status(server=url).stalls)
        assert stall.training == paused.training and "the learner was paused" in stall.reason
        client.send_signal(2)
        assert f"--resume {paused.training}" in client.communicate(timeout=30)[1]
    until(lambda: not waystate.status(server=url).stalls)
    fleet.ask_learner("Pause", messages.PauseRequest(paused=False))
    printed = cli_json(
        "train", "--resume", paused.training, "--server", url, f"--set=train.updates={paused.version + 2}"
    )
    assert printed["after"] is not None and fleet.status().version == paused.version + 2

    # Rounding hides so small an update, so the courier and the learner must agree on a stronger copy.
    young = ["updates=1", "parity=0.15", "learner.dtype=bfloat16", "learner.learning_rate=0.00002"]
    made = cli_json("train", spec, "--server", url, *(f"--set=train.{key}" for key in young))["adapter"]
    assert 0 < Checkpoints(Path(made).parent).newest().curves["parity"][1] < 0.15

    # From an adapter that only the client has.
    flags = ["--server", url, "--set=train.updates=1"]
    assert cli_json("train", spec, *flags, "--model", printed["adapter"])["before"] == printed["after"]
    assert fleet.status().figures["kl"] == 0
    refused = cli("train", spec, *flags, "--model", tmp_path / "elsewhere")
    assert refused.returncode == 2 and "--data-root" in refused.stderr


def test_a_group_that_never_returns_closes_at_its_deadline_after_a_restart_too(
    fleet, training_settings, tmp_path, home
):
    changes = {"env": "faulty:hang", "agent": "react", "horizon": 1, "concurrency": 8, "step_timeout": 300}
    changes |= {"model.base_url": None, "model.max_tokens": 4, "train.evaluation.episodes": 0}
    changes |= {"train.tasks": 2, "train.updates": 1, "train.rollouts": 1, "train.group_timeout": 12}
    fleet.cluster.serve("prober", flags=[f"--base-url={fleet.model.address}"])  # To read beliefs from text.
    url = fleet.cluster.url
    with start(written(tmp_path, training_settings, **changes), "--server", url) as client:
        until(lambda: any(line.episodes for line in waystate.status(server=url).runs), 120)
        fleet.coordinator.kill()
        fleet.serve("coordinator")
        _, said = client.communicate(timeout=120)
    assert client.returncode == 0, said
    curves = Checkpoints(home / "training" / fleet.status().training).newest().curves
    assert (curves["dropped/group closed at its deadline"], curves["responses"]) == ({1: 1}, {1: 2})
    until(lambda: not fleet.stored(QUEUE).messages)  # Nor does the first coordinator's group hold a runner.


def test_an_own_agent_is_trained_through_a_gateway(fleet, training_settings, tmp_path):
    fleet.cluster.serve("gateway")
    own = {"agent": "installed:loop", "horizon": 1, "model": {"name": fleet.name, "max_tokens": 3}}
    sizes = {"train.updates": 1, "train.rollouts": 2}
    spec = written(tmp_path, training_settings | own, **sizes)
    done = cli_json("train", spec, "--server", fleet.cluster.url)
    curves = Checkpoints(Path(done["adapter"]).parent).newest().curves
    assert curves["responses"] == {1: 4} and curves["ratio"][1] == pytest.approx(1, abs=1e-3)
