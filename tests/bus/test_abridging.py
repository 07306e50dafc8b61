"""What a step puts on the bus, and that operators cannot tell what was left out."""

import asyncio
import contextlib
import json
import random
import types

import pytest
from hypothesis import given
from hypothesis import strategies as st

import waystate
from fakes.model import calling, completion
from harness.support import journal_of, metric, without_origin
from waystate import BadInput
from waystate.bus import abridging, deltas, payloads
from waystate.bus.abridging import Forgotten, Recall, Thread
from waystate.bus.calls import Caller
from waystate.bus.connection import connect
from waystate.rpc import method_of
from waystate.v1.bus_pb2 import Delta
from waystate.v1.operators_pb2 import Call, ReactRequest, ValidateRequest, ValidateResponse
from waystate.v1.origin_pb2 import ChatMessage

STRETCHES = [b"", b"!", b"x" * 700, b"ab" * 3000, *(random.Random(n).randbytes(n) for n in (255, 256, 9000))]
messages = st.lists(st.sampled_from(STRETCHES) | st.binary(max_size=5), max_size=10).map(b"".join)


@given(messages, messages)
def test_a_difference_gives_the_very_same_bytes_back(old, new):
    assert deltas.applied(old, deltas.between(old, new)) == new


@pytest.mark.parametrize("result", [lambda n: "x" * 2000, lambda n: random.Random(n).randbytes(1000).hex()])
@pytest.mark.parametrize("goals", [(10, 10), (10, 20_000), (20_000, 10)])
def test_a_difference_holds_what_is_new_however_long_and_repetitive_the_conversation(result, goals):
    def request(steps, goal):
        said = [ChatMessage(role="tool", content=result(n), tool_call_id=f"c{n}") for n in range(steps)]
        goal = random.Random(steps).randbytes(goal // 2).hex()
        whole = ReactRequest(call=Call(id=f"run-0/{steps}"), goal=goal, conversation=said, opening="Hello.")
        return whole.SerializeToString()

    delta = deltas.between(request(500, goals[0]), request(501, goals[1]))
    assert len(delta) < 2500 + goals[1] + sum(goals) // 2


def test_a_difference_that_is_malformed_or_too_large_is_refused():
    with pytest.raises(BadInput, match="not the difference"):
        deltas.applied(b"", b"\xff")
    with pytest.raises(BadInput, match="limit of 32 MiB"):
        deltas.applied(bytes(2**20), Delta(pieces=[{"length": 2**20}] * 33).SerializeToString())


def test_a_replica_forgets_the_oldest_conversations_when_it_has_kept_enough():
    recall, thread, size = Recall(), Thread("{}"), payloads.MAX_BYTES // 4 - 100
    heard = recall.whole(method_of(ReactRequest()), "", *thread.whole(bytes(size)))
    subjects = [recall.reply(heard, b"")[1][abridging._FOLLOW_UP] for _ in range(9)]
    assert recall.follow_up(subjects[1], deltas.between(b"", b"new"), {}).request == b"new"
    with pytest.raises(Forgotten):
        recall.follow_up(subjects[0], b"", {})


def test_a_long_conversation_is_offered_to_any_replica_once_a_minute(monkeypatch):
    now, request = [0], bytes(50_000)
    monkeypatch.setattr(abridging, "time", types.SimpleNamespace(monotonic=lambda: now[0]))
    thread, open_to_all = Thread("{}"), []
    for now[0] in range(0, 150, 10):
        thread.remember("any", request, b"", {abridging._FOLLOW_UP: "one"})
        if thread.abridged("any", request)[0] != "one":
            open_to_all.append(now[0])
    assert open_to_all == [60, 120]


@contextlib.asynccontextmanager
async def overheard(cluster):
    """For each record of a journal, the bytes of it and of all calls and answers since the one before."""
    sizes = [0]

    async def hear(message):
        is_call = message.subject.startswith(("waystate.call.", "waystate.follow."))
        is_record = message.subject.startswith("waystate.journal.")
        if is_call:
            inboxes.add(message.reply)
        if is_call or is_record or message.subject in inboxes or message.subject.startswith("$O."):
            sizes[-1] += len(message.data)
        if is_record:
            sizes.append(0)

    inboxes = set()
    async with connect(cluster.url, "test") as bus:
        subscription = await bus.nats.subscribe(">", cb=hear)
        await bus.nats.flush()
        yield sizes
        await subscription.drain()


async def test_a_step_puts_no_more_on_the_bus_with_a_large_spec_than_with_a_small_one(cluster):
    roles = ("proposer", "realizer", "validator")
    cluster.serve(*roles, "runner")
    spec = {f"{role}.implementation": "dice" for role in roles}  # It reads the spec from each request.
    spec |= {"env": "clock", "horizon": 12, "sdp.replans": 0}
    steps = []
    for padding in ("", "x" * 60_000):
        async with overheard(cluster) as sizes:
            run = await waystate.run_async(spec | {"realizer.options.pad": padding}, server=cluster.url)
        assert run.episodes[0].steps == 12
        steps.append(sizes[3:-2])
    assert len(steps[0]) >= 9 and steps[0] == steps[1] and max(steps[0]) < 1500


@pytest.fixture
def reading(model, tmp_path):
    """The spec of an episode in which the model reads `model.pages` pages. `model.at` has what to do on the way."""

    def answer(body):
        read = sum(message["role"] == "tool" for message in body["messages"])
        model.at.pop(read, lambda: None)()
        return completion("Done.") if read == model.pages else calling(("read_page", {"number": read}))

    model.answer, model.at = answer, {}
    (data := tmp_path / "tasks.jsonl").write_text(json.dumps({"id": "all", "goal": "Read the ledger."}))
    model.flags = [f"--base-url={model.url}", f"--data-root={tmp_path}"]
    return {"env": "pages", "data": str(data), "agent": "react", "horizon": 200}


async def test_a_late_step_of_a_long_conversation_puts_only_what_is_new_on_the_bus(cluster, model, reading):
    model.pages = 140  # By then, a whole request would go through the object store.
    cluster.serve("realizer", "runner", flags=model.flags)
    async with overheard(cluster) as sizes:
        run = await waystate.run_async(reading, server=cluster.url)
    assert run.episodes[0].success and len(sizes) > 140
    assert max(sizes[20:]) < 14_000 and sizes[-5] < 1.1 * sizes[20]


def test_an_episode_is_the_same_when_the_replica_that_knows_its_conversation_is_killed(
    cluster, model, reading
):
    model.pages = 24
    embedded, asked = waystate.run(reading, base_url=model.url), model.bodies[:]
    first, runner = cluster.serve("realizer", "runner", flags=model.flags)
    model.bodies.clear()
    model.at = {12: lambda: cluster.serve("realizer", flags=model.flags), 16: first.kill}
    run = waystate.run(reading, server=cluster.url)
    assert model.bodies == [*asked[:17], *asked[16:]]
    ours, theirs = journal_of(run, server=cluster.url), journal_of(embedded)
    assert without_origin(ours) == without_origin(theirs)
    assert [c.messages for e in ours for c in e.origin.calls] == [
        c.messages for e in theirs for c in e.origin.calls
    ]
    assert metric(runner, "waystate_operator_misses_total") == 1  # The first call of all.


async def test_a_follow_up_goes_whole_to_another_replica_once_its_own_has_left(cluster):
    (first,) = cluster.serve("validator")
    thread, seen = Thread('{"validator": {"implementation": "slow"}}'), "x" * 50_000
    async with connect(cluster.url, "test") as bus, Caller.open(bus) as caller:

        async def answerer():
            answer = await caller.call(ValidateRequest(targets=["0"], observation=seen), thread=thread)
            assert answer.evidence[1] == seen
            return int(answer.evidence[0])

        await answerer()
        (second,) = await asyncio.to_thread(cluster.serve, "validator")
        assert {await answerer() for _ in range(20)} == {first.pid}
        first.terminate()
        await asyncio.to_thread(first.wait, 60)
        assert await answerer() == second.pid


async def test_a_replica_that_knows_no_short_form_is_given_every_call_whole(cluster):
    """Such as one of the release before, during an upgrade."""

    async def answer(message):
        request = ValidateRequest.FromString(message.data)
        said = ValidateResponse(evidence=[request.call.spec, request.call.id, request.observation])
        await bus.nats.publish(message.reply, said.SerializeToString())

    thread, seen = Thread('{"horizon": 3}'), "x" * 50_000
    async with connect(cluster.url, "test") as bus, Caller.open(bus) as caller:
        await bus.nats.subscribe("waystate.call.validator.default.Validate", "validator", answer)
        for name in "ab":
            said = await caller.call(ValidateRequest(call=Call(id=name), observation=seen), thread=thread)
            assert said.evidence == ['{"horizon": 3}', name, seen]
