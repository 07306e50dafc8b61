"""Leases, when NATS gets them wrong."""

import asyncio

from nats.js import JetStreamContext

from harness.support import eventually, on_each_nats
from waystate.bus import leases, recovery
from waystate.bus.connection import connect
from waystate.bus.layout import QUEUE, WORKERS
from waystate.bus.leases import Leases

pytestmark = on_each_nats


async def set_lease(bus, seconds):
    config = (await bus.js.consumer_info(QUEUE, WORKERS)).config
    await bus.js.add_consumer(QUEUE, config.evolve(ack_wait=seconds))


async def test_an_entry_that_nats_will_never_deliver_again_is_queued_anew_and_a_held_one_is_not(cluster):
    async with connect(cluster.url, "test") as bus:
        await set_lease(bus, 0.5)
        for index in range(3):
            await bus.append(f"waystate.queue.run.{index}", b"%d" % index)
        pulling = await bus.js.pull_subscribe_bind(WORKERS, QUEUE)
        forgotten, held = await pulling.fetch(2)
        await forgotten.nak(delay=3600)
        recovering = asyncio.create_task(recovery.recover(bus, QUEUE))
        while not recovering.done():
            await held.in_progress()
            await asyncio.wait([recovering], timeout=0.1)
        assert recovering.result() == 1
        await held.ack()
        again = [(await pulling.fetch(1))[0] for _ in range(2)]
        assert [(message.data, leases.is_again(message)) for message in again] == [
            (b"2", False),
            (b"0", True),
        ]
        for message in again:
            await message.ack_sync()
        workers, state = await pulling.consumer_info(), (await bus.js.stream_info(QUEUE)).state
        assert (workers.num_ack_pending, state.messages) == (0, 0)


async def test_nothing_is_queued_anew_by_one_who_may_not_overhear_renewals(cluster):
    rights = 'permissions: {subscribe: {deny: "$JS.ACK.>"}}'
    (config := cluster.folder / "nats.conf").write_text(
        f"authorization {{users: [{{user: deaf, password: deaf, {rights}}}]}}\nno_auth_user: deaf"
    )
    cluster.stop_nats()
    cluster.flags = ["-c", str(config)]
    cluster.start_nats()
    async with connect(cluster.url, "test") as bus:
        await set_lease(bus, 0.1)
        await bus.append("waystate.queue.run.0", b"")
        await (await bus.js.pull_subscribe_bind(WORKERS, QUEUE)).fetch(1)
        assert await recovery.recover(bus, QUEUE) == 0


async def test_work_stays_with_a_holder_that_is_well_though_its_lease_ran_out(cluster):
    taken, done = [], asyncio.Event()

    async def work(message):
        taken.append(message)
        await done.wait()

    async def delivered_twice_more():
        return (await bus.js.consumer_info(QUEUE, WORKERS)).delivered.consumer_seq >= 3

    async with connect(cluster.url, "test") as bus, Leases.open(bus, QUEUE, work, 1, 0):
        await bus.append("waystate.queue.run.0", b"")
        await eventually(lambda: taken)
        async with Leases.open(bus, QUEUE, work, 1, 0):
            await set_lease(bus, 0.05)
            await eventually(delivered_twice_more)
            assert len(taken) == 1


async def test_what_a_dead_holder_left_is_pulled_for_every_free_place_at_once(cluster):
    taken, done = [], asyncio.Event()

    async def work(message):
        taken.append(message.subject)
        await done.wait()

    async def pulls():
        return (await bus.js.consumer_info(QUEUE, WORKERS)).num_waiting

    async def every_place_pulls():
        await left.pop().nak()
        await asyncio.sleep(0.1)
        return await pulls() > 16

    async with connect(cluster.url, "test") as bus:
        await set_lease(bus, 600)
        for index in range(120):
            await bus.append(f"waystate.queue.run.{index}", b"")
        left = await (await bus.js.pull_subscribe_bind(WORKERS, QUEUE)).fetch(120)
        async with Leases.open(bus, QUEUE, work, 100, 0) as held:
            assert await eventually(pulls) <= 16
            await eventually(every_place_pulls)
            for message in left:
                await message.nak()
            await eventually(lambda: len(taken) >= 100)
            await asyncio.sleep(0.5)
            assert len(held) == len(taken) == 100
            done.set()
            await eventually(lambda: len(set(taken)) == 120)


async def test_an_answer_that_nobody_foresaw_costs_neither_the_service_nor_a_slot(cluster, monkeypatch):
    monkeypatch.setattr("waystate.bus.chores._REST_SECONDS", 0)
    fetch, faults, done = JetStreamContext.PullSubscription.fetch, [KeyError("Description")], asyncio.Event()

    async def faulty_fetch(*arguments, **options):
        if faults:
            raise faults.pop()
        return await fetch(*arguments, **options)

    async def work(message):
        done.set()

    monkeypatch.setattr(JetStreamContext.PullSubscription, "fetch", faulty_fetch)
    async with connect(cluster.url, "test") as bus, Leases.open(bus, QUEUE, work, 1, 0):
        await bus.append("waystate.queue.run.0", b"")
        await asyncio.wait_for(done.wait(), 60)
