"""Probing with tools: the reads on which a call with side effects rests are made again before it."""

import json
from pathlib import Path

import changing
import pytest

import waystate
from fakes.model import calling, completion
from harness.support import journal_of, of_kind
from waystate.calls import call_of
from waystate.environments.tools import probes
from waystate.environments.tools.results import Result
from waystate.v1.operators_pb2 import DecideRequest
from waystate.v1.world_pb2 import Belief
from waystate_prober import lookups

DATA = Path(changing.__file__).with_suffix(".jsonl")
READS = [
    ("order", {"id": "A1"}, '{"customer": "Ann Lee", "price": 30}'),
    ("order", {"id": "A12"}, '{"customer": "Bo", "price": 45}'),
    ("customer", {"name": "Ann Lee"}, '{"tier": "gold"}'),
    ("weather", {"city": "Oslo"}, "rain"),
]


@pytest.mark.parametrize(
    ("arguments", "more", "state", "repeated"),
    [
        ({"id": "a1"}, [], {}, [0, 2]),
        ({"items": [{"amount": 45.0}]}, [], {}, [1]),
        ({"note": "About A12, please."}, [], {}, [1]),
        ({"id": "A12"}, [("balance", {}, "7"), ("search", {"q": "x"}, "y " * 900)], {}, [1, 5, 4]),
        ({"id": "other"}, [], {}, [3]),
        ({"id": "A1"}, [], {"step": 3}, [0, 2]),
        (
            {"id": "Z9"},
            [("page", {"n": n}, "Z9") for n in range(100, 117)],
            {"step": 21, "horizon": 40},
            list(range(20, 4, -1)),
        ),
        ({"id": "A1"}, [], {"horizon": 11}, []),
        ({"id": "A1"}, [], {"changing": []}, []),
        ({"id": "A1"}, [], {"uses": ['weather(city="Oslo")']}, [3]),
    ],
)
def test_which_reads_a_call_rests_on(arguments, more, state, repeated):
    beliefs = [
        Belief(
            field=probes.field_of(call_of(name, given)), value=probes.value_of(Result(text)), verified_at=step
        )
        for step, (name, given, text) in enumerate(READS + more, 1)
    ]
    request = DecideRequest(
        beliefs=beliefs, **{"step": 9, "horizon": 20, "changing": [call_of("do", arguments)]} | state
    )
    assert list(map(beliefs.index, lookups.to_repeat(request))) == repeated
    request.step += bool(repeated)
    for index in repeated:
        request.beliefs[index].verified_at = request.step
    assert not lookups.to_repeat(request)


def trusting(body):
    """It makes both lookups once, and then books the first day in the latest list that it has seen."""
    messages, task = body["messages"], json.loads(DATA.read_text().splitlines()[2])["data"]
    if "tools" not in body:
        return completion("Yes" if "structured_outputs" in body else "The delivery is booked.")
    results = [message["content"] for message in messages if message["role"] == "tool"]
    if not results:
        return calling(("find_order", {"id": task["id"]}), ("free_days", {"id": task["id"]}))
    if "booked" in results[-1] or sum(message["role"] == "user" for message in messages) == 1:
        return completion("There you are.")
    day = next(text for text in reversed(results) if text[0] == "[").split('"')[1]
    return calling(("book_delivery", {"id": task["id"], "day": day}))


@pytest.fixture
def play(model):
    model.answer = trusting
    task = {"env": changing.__file__, "data": str(DATA), "tasks": ["delivery-1"], "base_url": model.url}
    return lambda **settings: waystate.run(**task | settings)


@pytest.mark.parametrize("agent", [{"agent": "sdp-probe"}, {"agent": "react", "probe": {"policy": "value"}}])
def test_one_step_repeats_the_reads_and_the_agent_decides_again(play, model, agent):
    run = play(**agent)
    episode, (probed,) = run.episodes[0], of_kind(journal_of(run), "probed")
    assert (episode.success, episode.steps, episode.useful_probe_rate) == (True, 5, 1), episode.detail
    assert [(each.call.name, each.news) for each in (probed, *probed.others)] == [
        ("find_order", False),
        ("free_days", True),
    ]
    told = [m["content"] for m in model.bodies[-1]["messages"] if "has not been made" in str(m["content"])]
    assert len(told) == 1 and 'day="Tuesday"' in told[0]
    assert episode.replans == (agent["agent"] == "sdp-probe")
    assert waystate.fork(episode.id, 3).episodes[0].success and waystate.rescore(run.run).episodes[0].success
    assert "probe free_days" in waystate.show(episode.id)


def test_without_a_probe_it_acts_on_what_is_stale_and_without_a_change_a_probe_costs_no_call(play, model):
    assert play(agent="sdp").episodes[0].success is False
    calls = len(model.bodies)
    calm = play(agent="sdp-probe", env_options={"changes": False}).episodes[0]
    assert (calm.success, calm.probes, calm.replans, len(model.bodies)) == (True, 1, 0, 2 * calls)


def test_with_aids_a_change_withdraws_the_plan(play):
    (replanned,) = (
        event for event in journal_of(play(agent="sdp-probe", aids="small")) if event.HasField("replanned")
    )
    assert len(replanned.replanned.targets) == 1 and not replanned.origin.calls
