import asyncio
import contextlib

import pytest

from chaos import trial as chaos
from chaos.partitions import ThreeNodes
from chaos.vandal import ROLES
from harness.support import NEWEST_NATS, eventually
from waystate.bus.connection import connect
from waystate.bus.layout import JOURNAL
from waystate.journal.jetstream import StreamJournal
from waystate.running.launch import execute
from waystate.running.progress import Progress

pytestmark = pytest.mark.slow


async def test_episodes_under_chaos_equal_undisturbed_ones(cluster):
    found = await chaos.trial(cluster, episodes=96, seed=0, pause=0.1)
    assert chaos.faults(found, 96) == []
    assert {
        "kill_runner",
        "freeze_runner",
        "restart_nats",
        "kill_operator",
        "freeze_operator",
        "change_route",
    } <= found["blows"].keys()


async def test_a_cluster_of_three_loses_the_journals_leader_and_no_episode(tmp_path):
    await execute(chaos.spec_of(64, 0), calm := Progress(), None)
    with contextlib.closing(ThreeNodes(tmp_path, program=NEWEST_NATS)) as cluster:
        async with connect(cluster.url, "test") as bus:
            await asyncio.to_thread(cluster.serve, *ROLES, "prober", "runner")
            running = asyncio.create_task(execute(chaos.spec_of(64, 0.05), rough := Progress(), cluster.url))
            await eventually(lambda: rough.episodes, 60)
            stream = await bus.js.stream_info(JOURNAL)
            assert stream.config.num_replicas == 3 and not running.done()
            cluster.nodes[stream.cluster.leader].kill()
            await running
            found = await chaos.compare(StreamJournal(bus), calm.run, rough.run)
    assert (found["episodes"], found["differing"]) == (64, [])
