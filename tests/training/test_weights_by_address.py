"""Versions in a folder or a real S3 server, and a learner on two nodes."""

import asyncio
import json
import subprocess
import sys
import urllib.request
from pathlib import Path

import psutil
import pytest

from harness import s3
from harness.support import COMMAND, cli, cli_json, until
from waystate.bus.connection import connect
from waystate.bus.layout import WEIGHTS
from waystate.errors import BadInput, JournalFailure
from waystate.model import addresses
from waystate.serving.service import spare_port
from waystate.spec.files import layered
from waystate.system import processes
from waystate.training.checkpoints import Checkpoints

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def variables(tmp_path_factory):
    with s3.bucket(tmp_path_factory.mktemp("s3"), "weights") as found:
        yield found


@pytest.fixture
def bucket(variables, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return "s3://weights"


@pytest.mark.parametrize("is_remote", [False, True])
def test_files_come_back_as_they_were_put_and_a_changed_one_is_refused(is_remote, bucket, tmp_path):
    root = f"{bucket}/a team" if is_remote else str(tmp_path / "a team")
    (source := tmp_path / "source/optimiser").mkdir(parents=True)
    (source / "part").write_bytes(data := bytes(range(256)) * 50_000)  # Large enough to go in several parts.
    (source.parent / "config.json").write_text("{}")
    files = addresses.put(source.parent, f"{root}/1")
    addresses.put(source.parent, f"{root}/10")
    addresses.get(f"{root}/1", files, tmp_path / "copy")
    assert (tmp_path / "copy/optimiser/part").read_bytes() == data
    assert addresses.listed(f"{root}/1") == (["optimiser"], ["config.json"])
    with pytest.raises(JournalFailure, match="is not the file that the learner stored"):
        addresses.get(f"{root}/1", {"config.json": files["optimiser/part"]}, tmp_path / "copy")
    with pytest.raises(JournalFailure, match="outside their folder"):
        addresses.get(f"{root}/1", {"../10/config.json": ""}, tmp_path / "copy")
    addresses.remove(f"{root}/1")
    with pytest.raises(JournalFailure, match="cannot read the weights at"):
        addresses.get(f"{root}/1", files, tmp_path / "copy")
    addresses.get(f"{root}/10", files, tmp_path / "copy")


@pytest.mark.parametrize("address", ["gs://bucket", "https://host/weights", "s3://"])
def test_another_kind_of_address_is_refused(address):
    with pytest.raises(BadInput, match="neither a folder nor"):
        addresses.checked(address)


def test_a_wrong_key_is_named_and_not_shown(bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped-secret")
    with pytest.raises(JournalFailure, match=r"SignatureDoesNotMatch|403") as refusal:
        addresses.listed(bucket)
    assert "mistyped-secret" not in str(refusal.value)


def served(cluster, tiny_model, tmp_path, settings, **changes):
    """Everything but a learner. Returns the arguments of `waystate train`."""
    (model,) = cluster.serve("model", flags=[f"--model={tiny_model[0]}", "--dtype=float32", "--threads=1"])
    cluster.serve("runner", "realizer", "coordinator", flags=[f"--base-url={model.address}"])
    changes |= {"agent": "react", "model.base_url": None}
    (spec := tmp_path / "spec.yaml").write_text(json.dumps(layered(settings, changes)))
    return ["train", str(spec), "--server", cluster.url]


def test_two_nodes_train_full_weights_through_s3_and_outlive_the_loss_of_one(
    cluster, tiny_model, training_settings, bucket, tmp_path, home, monkeypatch
):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    full = {"train.learner.weights": "full", "train.learner.learning_rate": 0.003, "train.updates": 8}
    command = served(cluster, tiny_model, tmp_path, training_settings, **full)
    flags = [f"--model={tiny_model[0]}", f"--weights={bucket}/team", "--nodes=2", "--threads=1"]
    flags += [f"--leader=127.0.0.1:{spare_port()}"]
    leader, other = (cluster.serve("learner", flags=[*flags, f"--node={node}"])[0] for node in (0, 1))

    def versions():
        runs = addresses.listed(f"{bucket}/team")[0]
        return [int(n) for run in runs for n in addresses.listed(f"{bucket}/team/{run}")[0]]

    try:
        options = {
            "env": processes.python_environment(),
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }
        with subprocess.Popen([*COMMAND, *command, "--json"], text=True, **options) as client:
            until(lambda: client.poll() is not None or max(versions(), default=0) >= 2, 240)
            psutil.Process(other.pid).children(recursive=True)[-1].kill()
            printed, said = client.communicate(timeout=300)
    finally:
        for node in (leader, other):
            node.terminate()
    assert client.returncode == 0, said
    assert leader.log.read_text().count("sharded over 2 ranks") == 2
    final = Path(json.loads(printed)["adapter"])
    state = Checkpoints(final.parent).newest()
    assert (list(state.curves["loss"]), state.curves["held_out/success"][8]) == (list(range(1, 9)), 1)
    assert (final / "model.safetensors").exists() and not (final / "optimiser").exists()
    assert asyncio.run(stored_in_nats(cluster.url)) == 0
    run = f"{bucket}/team/{final.parent.name}"
    copies = {
        v: [addresses.listed(f"{run}/{v}/{c}")[1] for c in addresses.listed(f"{run}/{v}")[0]]
        for v in range(9)
    }
    assert [version for version in copies if any(copies[version])] == [
        0,
        6,
        7,
        8,
    ]  # The first was the best then.

    (made,) = addresses.listed(address := f"{run}/8")[0]
    (server,) = cluster.serve("model", flags=[f"--model={address}/{made}", "--threads=1"])
    first, *_ = json.load(urllib.request.urlopen(f"{server.address}/models"))["data"]
    assert (first["id"], first["frozen"]) == (f"{address}/{made}", tiny_model[0])
    assert (
        cli_json("run", "--env=levers", "--agent=react", f"--base-url={server.address}")["success_rate"] == 1
    )


async def stored_in_nats(url):
    async with connect(url, "test") as bus:
        return (await bus.js.stream_info(f"OBJ_{WEIGHTS}")).state.messages


def test_an_adapter_goes_by_a_folder_too_and_full_weights_never_through_nats(
    cluster, tiny_model, training_settings, tmp_path
):
    command = served(cluster, tiny_model, tmp_path, training_settings, **{"train.updates": 1})
    (learner,) = cluster.serve("learner", flags=[f"--model={tiny_model[0]}", "--threads=1"])
    refused = cli(*command, "--set=train.learner.weights=full")
    assert refused.returncode == 2 and "--weights s3://" in refused.stderr
    learner.terminate()
    cluster.serve(
        "learner", flags=[f"--model={tiny_model[0]}", "--threads=1", f"--weights={tmp_path}/volume"]
    )
    final = Path(cli_json(*command)["adapter"])
    (stored,) = tmp_path.glob(f"volume/{final.parent.name}/1/*/adapter_model.safetensors")
    assert stored.read_bytes() == (final / stored.name).read_bytes()
    assert asyncio.run(stored_in_nats(cluster.url)) == 0
