"""A store that fills up."""

import asyncio
import contextlib
import os
import time

import pytest

import waystate
from harness.support import Cluster, cli, eventually, on_each_nats
from waystate.bus import queue, storage
from waystate.bus.connection import StoreFull, connect
from waystate.bus.layout import JOURNAL, SHADOWS, WEIGHTS
from waystate.bus.storage import Store
from waystate.errors import BadInput
from waystate.journal import retention
from waystate.journal.jetstream import StreamJournal
from waystate.running.launch import execute
from waystate.running.progress import Progress
from waystate.spec import Spec
from waystate.training import client
from waystate.training.checkpoints import Checkpoint, Checkpoints
from waystate.training.settings import Training
from waystate.training.store import Entry, TrainingStore, remove_weights, upload
from waystate.v1.trajectory_pb2 import Event, Strategized

MIB = 2**20


def limited(folder, limit):
    (config := folder / "nats.conf").write_text(f"jetstream {{max_file_store: {limit}}}")
    return ["-c", str(config)]


async def fill(bus, episode_id, size):
    writer = await StreamJournal(bus).claim(episode_id, "test")
    for part in [300_000] + [100_000] * (size // 100_000 - 3):  # The first goes to the object store.
        await writer.append([Event(strategized=Strategized(strategy=os.urandom(part // 2).hex()))])


class Warned(Progress):
    warnings = ()

    def warn(self, text):
        self.warnings += (text,)


@on_each_nats
async def test_a_store_that_was_filled_restarted_and_pruned_takes_runs_and_has_lost_nothing_else(
    tmp_path, nats_program
):
    with contextlib.closing(Cluster(tmp_path, limited(tmp_path, 4 * MIB), program=nats_program)) as cluster:
        cluster.serve("runner")
        spec = {"agent": "expert", "episodes": 4}
        old = await waystate.run_async(spec, server=cluster.url)
        async with connect(cluster.url, "test") as bus:
            store = StreamJournal(bus)
            assert (await bus.js.stream_info(SHADOWS)).config.max_bytes <= 4 * MIB
            for episode in old.episodes:
                await fill(bus, episode.id, 800_000)
            between = time.time()
            kept = await waystate.run_async(spec, server=cluster.url)
            before = [await store.history(episode.id) for episode in kept.episodes]
            with pytest.raises(StoreFull, match="waystate prune"):
                await fill(bus, f"{old.run}-99", 2 * MIB)

            cluster.stop_nats()
            limited(tmp_path, 2 * MIB)  # As NATS does to itself, if it is given no limit.
            cluster.start_nats()
        async with connect(cluster.url, "test") as bus:
            store = StreamJournal(bus)
            assert await retention.prune(bus, between) == 4
            assert [await store.history(episode.id) for episode in kept.episodes] == before
            for episode in old.episodes:
                with pytest.raises(BadInput, match="removed by `waystate prune`"):
                    await store.history(episode.id)
            assert len((await store.run(old.run)).scored) == 4
        assert len((await waystate.run_async(spec, server=cluster.url)).scored) == 4


@pytest.mark.slow
async def test_near_its_limit_it_warns_then_holds_episodes_back_until_it_is_pruned(
    cluster, monkeypatch, tmp_path
):
    monkeypatch.setenv(storage.LIMIT_VARIABLE, "4 MiB")
    cluster.serve("runner", "realizer")
    (gate := tmp_path / "gate").write_text("0")
    options = {"gate": str(gate), "ungated": [0]}
    spec = Spec.of(
        {"env": "counter", "agent": "random", "episodes": 3, "concurrency": 1, "env_options": options}
    )
    async with connect(cluster.url, "test") as bus:
        await fill(bus, "ballast-0", 3_400_000)
        running = asyncio.create_task(execute(spec, progress := Warned(), cluster.url))
        await eventually(lambda: progress.episodes)
        assert "81% full" in progress.warnings[0] and "at 90% no episode will start" in progress.warnings[0]
        await fill(bus, f"{progress.run_id}-0", 500_000)
        await eventually(lambda: "so no episode starts" in progress.warnings[-1])
        with pytest.raises(StoreFull, match="waystate prune"):
            await execute(spec, Progress(), cluster.url)
        gate.write_text("5")

        async def held_back():
            return len(progress.episodes) == 2 and not await queue.has_slot(bus, progress.run_id)

        await eventually(held_back)
        said = (await asyncio.to_thread(cli, "status", "--server", cluster.url)).stdout
        assert "the store is full" in said and "so no episode starts" in said
        assert not await bus.last(JOURNAL, f"waystate.journal.{progress.run_id}.2")
        assert await retention.prune(bus, time.time()) == 2
        await running
        assert len(progress.run.scored) == 3 and not (await Store.read(bus)).is_full


@pytest.mark.parametrize("text", ["lots", "-5", "20"])
def test_a_limit_that_is_no_size_is_refused(monkeypatch, text):
    monkeypatch.setenv(storage.LIMIT_VARIABLE, text)
    with pytest.raises(BadInput, match="such as 20GiB"):
        storage.given_limit()


def test_the_limit_for_a_folder_is_never_below_what_it_holds(tmp_path, monkeypatch):
    (tmp_path / "block").write_bytes(bytes(2 * MIB))
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": 1000}))
    assert storage.limit_for(tmp_path) == 2 * MIB + 900


async def test_only_the_weights_of_training_runs_that_ended_long_enough_ago_are_pruned(cluster, tmp_path):
    async def stored(name, state):
        await TrainingStore(bus, name).begin(Entry(training=Training.of({}), base="base", state=state))
        for folder in ("start", "3/abc"):
            await upload(bus, f"{name}/{folder}", tmp_path, ["weights"])

    async def owners():
        return {info.name.split("/")[0] for info in await (await bus.js.object_store(WEIGHTS)).list()}

    (tmp_path / "weights").write_bytes(b"0" * 1000)
    async with connect(cluster.url, "test") as bus:
        await stored("old", "finished"), await stored("going", "running")
        between = time.time()
        await stored("new", "stopped")
        assert await remove_weights(bus, between) == 1 and await owners() == {"going", "new"}
        prune = ["prune", "--days=0", f"--server={cluster.url}"]
        assert cli(*prune).returncode == 0 and await owners() == {"going", "new"}
        assert "the weights of 1 training" in cli(*prune, "--weights").stdout and await owners() == {"going"}


async def test_training_is_refused_on_a_full_store(cluster, tmp_path, monkeypatch):
    async def full(bus):
        return Store(used=95, limit=100)

    monkeypatch.setattr(Store, "read", full)
    monkeypatch.setattr("waystate.running.remote.require", lambda *_: asyncio.sleep(0))
    checkpoint, folder = Checkpoint(training=Training.of({})), Checkpoints(tmp_path / "run")
    with pytest.raises(StoreFull, match="95% full"):
        await client.train(checkpoint, folder, Progress(), cluster.url, resume=False)
