"""Which run gets a free slot. The queue and the scheduler are real, and the test decides when an episode ends."""

import asyncio
import contextlib
import functools
from collections import Counter

from harness.support import eventually, on_each_nats
from waystate.bus import ending, queue, shares
from waystate.bus.connection import connect
from waystate.bus.election import in_one_replica
from waystate.bus.layout import BACKLOG, QUEUE, WAITING, WORKERS
from waystate.bus.leases import Leases
from waystate.bus.storage import Store
from waystate.spec import Spec
from waystate.spec.runs import RunEntry
from waystate.v1.trajectory_pb2 import Started
from waystate_runner.scheduler import Scheduler
from waystate_runner.store import StoreWatch

pytestmark = on_each_nats


class Slots:
    def __init__(self, bus):
        self.bus, self.playing, self.begun = bus, {}, asyncio.Queue()

    async def work(self, message):
        started = Started.FromString(message.data)
        self.playing[started.run_id, started.index] = ended = asyncio.Event()
        self.begun.put_nowait(started.run_id)
        await ended.wait()
        run = await queue.entry(self.bus, started.run_id)
        await queue.enqueue_successor(self.bus, run, started, again=False, hold=False)

    async def submit(self, run_id, **settings):
        await queue.submit(self.bus, RunEntry(spec=Spec(**settings).model_dump_json()), run_id)
        await asyncio.wait_for(self.scheduler_knows(run_id), 60)

    async def scheduler_knows(self, run_id):
        while run_id not in self.scheduler._runs and await self.bus.last(
            BACKLOG, f"waystate.backlog.{run_id}.*"
        ):
            await asyncio.sleep(0.01)

    async def next_runs(self, count):
        return [await asyncio.wait_for(self.begun.get(), 60) for _ in range(count)]

    async def end_one(self, run_id):
        """Returns the run that gets its slot."""
        self.playing.pop(next(key for key in self.playing if key[0] == run_id)).set()
        return (await self.next_runs(1))[0]

    async def shares(self):
        found = await shares.current(self.bus, Store(), runners=True)
        return [(share.run, share.running, share.waiting, share.reason) for share in found]


@contextlib.asynccontextmanager
async def slots(cluster, count):
    async with connect(cluster.url, "test") as bus:
        found = Slots(bus)
        found.scheduler = Scheduler(bus, StoreWatch(bus))
        scheduling = asyncio.create_task(found.scheduler.run())
        async with Leases.open(bus, QUEUE, found.work, count, 0):
            yield found
        await ending.end([scheduling])


async def test_a_new_run_gets_the_next_free_slot_and_then_an_even_share_within_its_cap(cluster):
    async with slots(cluster, 6) as runner:
        await runner.submit("large", episodes=10_000, concurrency=300)
        assert await runner.next_runs(6) == ["large"] * 6
        await runner.submit("single")
        await runner.submit("second", episodes=100, concurrency=50)
        assert await runner.shares() == [
            ("second", 0, 50, "every slot is busy, and the next one is this run's"),
            ("single", 0, 1, "every slot is busy, and the next one is this run's"),
            ("large", 6, 294, "every slot is busy, and second has fewer of them"),
        ]
        assert {await runner.end_one("large") for _ in range(2)} == {"single", "second"}
        assert [await runner.end_one(run) for run in ("single", "large")] == ["second"] * 2
        assert Counter(run for run, _ in runner.playing) == {"large": 3, "second": 3}
        assert sorted(index for run, index in runner.playing if run == "second") == [0, 1, 2]

        signals = [
            await runner.bus.js.consumer_info(*each) for each in ((QUEUE, WORKERS), (BACKLOG, WAITING))
        ]
        assert [each.num_pending + each.num_ack_pending for each in signals] == [6, 344]


async def test_a_higher_priority_takes_each_free_slot_up_to_its_cap_and_stops_no_episode(cluster):
    async with slots(cluster, 4) as runner:
        await runner.submit("usual", episodes=100, concurrency=50)
        assert await runner.next_runs(4) == ["usual"] * 4
        await runner.submit("idle", priority=-1)
        await runner.submit("urgent", episodes=100, concurrency=3, priority=1)
        assert await runner.shares() == [
            ("urgent", 0, 3, "every slot is busy, and the next one is this run's"),
            ("usual", 4, 46, "every slot is busy, and urgent has a higher priority"),
            ("idle", 0, 1, "every slot is busy, and urgent has a higher priority"),
        ]
        assert [await runner.end_one("usual") for _ in range(4)] == ["urgent"] * 3 + ["usual"]


async def test_a_run_that_comes_while_the_runners_are_away_waits_in_the_backlog(cluster):
    async with connect(cluster.url, "test") as bus:
        await queue.submit(bus, RunEntry(spec=Spec(episodes=9).model_dump_json()), "run")
        assert (await shares.counted(bus, QUEUE), await shares.counted(bus, BACKLOG)) == ({}, {"run": 4})
        (share,) = await shares.current(bus, Store(), runners=False)
        assert (share.running, share.waiting, share.cap, share.reason) == (0, 4, 4, "no runner is up")


async def test_the_oldest_replica_does_the_job_and_the_next_takes_it_over(cluster, monkeypatch):
    monkeypatch.setattr("waystate.bus.election._BEAT_SECONDS", 0.02)
    monkeypatch.setattr("waystate.bus.election._SILENCE_SECONDS", 0.3)
    doing, began = set(), set()

    async def replica(name):
        async def job():
            doing.add(name), began.add(name)
            try:
                await asyncio.Event().wait()
            finally:
                doing.remove(name)

        await in_one_replica(bus, "job", job)

    async with connect(cluster.url, "test") as bus:
        replicas = [asyncio.create_task(replica(name)) for name in "abc"]
        await eventually(lambda: len(began) == 3 and doing == {"a"})
        await ending.end(replicas[:1])
        await eventually(lambda: doing == {"b"})
        await ending.end(replicas)


async def test_a_job_that_misses_its_cancellation_is_not_begun_beside_itself(cluster, monkeypatch):
    monkeypatch.setattr("waystate.bus.election._SILENCE_SECONDS", 0.05)
    monkeypatch.setattr("waystate.bus.election.end", functools.partial(ending.end, grace=0.5))
    going, at_each_start = [], []

    async def job():
        at_each_start.append(len(going))
        going.append(job)
        try:
            if len(at_each_start) == 1:
                with contextlib.suppress(asyncio.CancelledError):  # As nats-py may.
                    await asyncio.Event().wait()
            await asyncio.Event().wait()
        finally:
            going.pop()

    async with connect(cluster.url, "test") as bus:
        replica = asyncio.create_task(in_one_replica(bus, "job", job))
        await eventually(lambda: going)
        await bus.nats.publish("waystate.leader.job", b"0")  # An elder, who is heard only once.
        await eventually(lambda: len(at_each_start) == 2)
        assert at_each_start == [0, 0]
        await ending.end([replica])


async def test_reading_ahead_skips_and_repeats_no_entry_where_runs_are_mixed(cluster):
    async with connect(cluster.url, "test") as bus:
        for index, run_id in enumerate("aaababbbbbaab"):
            await bus.append(f"waystate.backlog.{run_id}.{index}", b"%d" % index)
        rounds, after = [], 0
        while found := await bus.ahead(BACKLOG, "waystate.backlog.a.*", after, 4):
            rounds.append([int(entry.data) for entry in found])
            after = found[-1].seq
        assert rounds == [[0, 1, 2, 4], [10], [11]]
