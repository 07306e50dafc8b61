"""Writing an episode's journal to a real nats-server."""

import asyncio
import itertools
import signal

import pytest
from nats.js.api import RawStreamMsg
from nats.js.errors import APIError

from harness.support import on_each_nats
from waystate.bus.connection import EXPECTED, connect
from waystate.bus.layout import JOURNAL
from waystate.errors import Fenced
from waystate.journal import events_of
from waystate.journal.jetstream import StreamJournal, _chain
from waystate.system import disk, tokens
from waystate.v1.trajectory_pb2 import Event, Started, Strategized


def said(text):
    return Event(strategized=Strategized(strategy=text))


@on_each_nats
async def test_a_claim_fences_the_runner_before_it(cluster):
    async with connect(cluster.url, "test") as bus:
        journal = StreamJournal(bus)
        old = await journal.claim("run-0", "old")
        await old.append([first := Event(started=Started(run_id="run"))])
        new = await journal.claim("run-0", "new")
        with pytest.raises(Fenced):
            await old.append([said("stale")])
        await new.append([said("x" * 2**21)])
        records = await journal.records("run-0")
    assert new.earlier == [first]
    assert [(record.epoch, record.runner) for record in records] == [(1, "old")] * 2 + [(2, "new")] * 2
    assert events_of(records) == [first, said("x" * 2**21)]


@on_each_nats
async def test_a_write_whose_acknowledgement_was_lost_is_stored_once(cluster, monkeypatch):
    async with connect(cluster.url, "test") as bus:
        writer, publish = await StreamJournal(bus).claim("run-0", "me"), bus.publish

        async def lossy(*arguments, **options):
            await publish(*arguments, **options)
            monkeypatch.undo()
            raise TimeoutError

        monkeypatch.setattr(bus, "publish", lossy)
        await writer.append([said("one")])
        await writer.append([said("two")])
        assert events_of(await StreamJournal(bus).records("run-0")) == [said("one"), said("two")]


@pytest.mark.parametrize("code", [10158, 10164])
@on_each_nats
async def test_a_write_that_meets_one_in_flight_is_fenced_only_if_a_rivals_lands(cluster, monkeypatch, code):
    async with connect(cluster.url, "test") as bus:
        journal, publish = StreamJournal(bus), bus.publish
        writer = await journal.claim("run-0", "me")
        await writer.append([Event(started=Started(run_id="run"))])

        def meet(landing):
            async def refusing(*arguments, **options):
                monkeypatch.undo()
                await landing(*arguments, **options)
                raise APIError(code=409, err_code=code)

            monkeypatch.setattr(bus, "publish", refusing)

        meet(lambda *_, **__: asyncio.sleep(0))
        await writer.append([said("after one that failed")])
        meet(publish)
        await writer.append([said("after itself")])
        meet(lambda *_, **__: journal.claim("run-0", "rival"))
        with pytest.raises(Fenced):
            await writer.append([said("after a rival")])
        assert events_of(await journal.records("run-0"))[1:] == [
            said("after one that failed"),
            said("after itself"),
        ]


def test_of_two_records_that_follow_the_same_one_only_the_later_counts():
    follows = {1: 0, 4: 1, 6: 4, 7: 4, 9: 7}
    stored = [RawStreamMsg(seq=seq, headers={EXPECTED: str(after)}) for seq, after in follows.items()]
    assert [message.seq for message in _chain(stored)] == [1, 4, 7, 9]


@on_each_nats
async def test_streams_are_found_beyond_the_first_page_of_a_listing(cluster):
    async with connect(cluster.url, "test") as bus:
        await bus.js.update_stream(
            (await bus.js.stream_info(JOURNAL)).config, description="an administrator's"
        )
        others = (bus.js.add_stream(name=f"A{n}", storage="memory") for n in range(1030))
        for _ in range(0, 1030, 50):
            await asyncio.gather(*itertools.islice(others, 50))
        await bus.provision()  # NATS would refuse to make the journal again with other settings.
        assert (await bus.js.stream_info(JOURNAL)).config.description == "an administrator's"


@on_each_nats
async def test_what_was_committed_on_the_local_bus_outlasts_a_power_cut(cluster, tmp_path, monkeypatch):
    def keep(path):
        """The folder `disk` has only what was synced."""
        copy = tmp_path / "disk" / path.relative_to(tmp_path / "store")
        if path.is_file():
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(path.read_bytes())
        else:
            copy.mkdir(parents=True, exist_ok=True)

    monkeypatch.setattr(disk, "sync", keep)
    events = [Event(started=Started(run_id="run")), said("small"), said("x" * 2**19)]

    async def write(name):
        writer = await StreamJournal(bus).claim(name, "me")
        for event in events:
            await writer.append([event])
            await writer.commit()
        return writer

    with tokens.published(f"127.0.0.1:{cluster.port}", tokens.Token("any", str(tmp_path / "store"))):
        async with connect(cluster.url, "test") as bus:
            await write("run-0")
            writers = await asyncio.gather(*map(write, names := [f"run-{n}" for n in range(1, 9)]))
            await writers[0].append([said("lost")])
    cluster.stop_nats(signal.SIGKILL)
    cluster.start_nats("disk")
    async with connect(cluster.url, "test") as bus:
        for name in ("run-0", *names):
            assert events_of(await StreamJournal(bus).records(name)) == events


async def test_damage_is_remembered_by_every_later_claim(cluster):
    async with connect(cluster.url, "test") as bus:
        await bus.append("waystate.journal.run.0", b"\xff")
        for runner in ("first", "second"):
            assert (await StreamJournal(bus).claim("run-0", runner)).past.damaged
