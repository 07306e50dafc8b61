"""An agent's promises, against operators that answer anything at all."""

import asyncio
import contextlib
import importlib
import inspect
import itertools
import pkgutil
import random
import re
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from waystate import aids, kernel
from waystate.agent import State, apply, fold, next_command
from waystate.analysis.findings import examine
from waystate.environments.hosting.hosts import Hosts
from waystate.journal.attempts import Past
from waystate.running.episode import Driver
from waystate.spec import Spec
from waystate.spec.presets import PRESETS
from waystate.v1 import operators_pb2 as messages
from waystate.v1.trajectory_pb2 import STOP_REASON_CANCELLED, Event, Record, Started
from waystate.v1.world_pb2 import Fact

PREDICATES = [
    "You see a key.",
    "you see a KEY",
    "You hold its key.",
    "You see <a box>.",
    "",
    "x" * 999,
    *map(str, range(40)),
]


class WildOperators:
    """A pure function of the call, so that a resumed episode can be compared with a whole one."""

    def __init__(self):
        self.requests = []

    async def call(self, request, spec):
        self.requests.append(request)
        assert len(self.requests) < 2000, "the episode does not stop"
        chance = random.Random(f"{request.call.id}/{request.call.seed}")
        targets = chance.choices(PREDICATES, k=chance.choice([0, 1, 3, 50]))
        match request:
            case messages.ProposeRequest():
                return messages.ProposeResponse(targets=targets)
            case messages.ReplanRequest():
                return messages.ReplanResponse(targets=targets)
            case messages.ValidateRequest():
                k = chance.choice([None, -1, 0, 0, 0, 0, 1, 1, 2, len(request.targets), 99])
                return messages.ValidateResponse(k=k, evidence=[request.observation])
            case messages.DecideRequest():
                return messages.DecideResponse(
                    field=chance.choice(["", "junk", *(b.field.id for b in request.beliefs)])
                )
            case messages.StrategizeRequest():
                return messages.StrategizeResponse(
                    strategies=[messages.Strategy(text=text) for text in targets]
                )
            case messages.JudgeRequest():
                return messages.JudgeResponse(flagged=[0, 1, 1, 999])
            case messages.ReadRequest():
                return messages.ReadResponse(
                    facts=[Fact(field=t, value=request.observation, confidence=7) for t in targets]
                    + [Fact(field=t, value="x") for t in targets[:40]]
                )
        return messages.RealizeResponse(action=chance.choice([*request.actions, *request.actions, "dance"]))


class Memory:
    seconds = 0
    past = Past()

    def __init__(self, earlier=()):
        self.earlier = earlier
        self.records = []

    async def append(self, events):
        self.records.append([Event.FromString(event.SerializeToString()) for event in events])
        return Record(events=events).SerializeToString()

    async def finish(self, summary):
        pass


def play(spec, earlier=()):
    writer, operators = Memory(earlier), WildOperators()
    driver = Driver(
        Started(run_id="run", seed=spec.seed, spec=spec.for_episode), writer, operators, Hosts(), None
    )
    asyncio.run(driver.run())
    return driver.state, writer.records, operators.requests


specs = st.fixed_dictionaries(
    {
        "env": st.sampled_from(["objects:S1", "objects:S3", "graph:S2", "graph:R6", "tools:S2", "bare"]),
        "agent": st.sampled_from(["sdp", "sdp", "sdp-probe", "sdp-probe", "react", "strata", "full"]),
        "strategy": st.fixed_dictionaries({"revise": st.booleans(), "judge": st.booleans()}),
        "aids": st.sampled_from(["none", "small"]),
        "focus": st.booleans(),
        "seed": st.integers(0, 1000),
        "horizon": st.integers(1, 25),
        "beliefs": st.sampled_from(["view", "view", "text"]),
        "sdp": st.fixed_dictionaries(
            {
                "mode": st.sampled_from(["grounded", "strict", "watch"]),
                "attempts": st.integers(1, 3),
                "max_actions": st.none() | st.integers(1, 3),
                "replans": st.integers(0, 4),
                "max_plan": st.integers(1, 6),
                "check": st.booleans(),
                "cascade": st.booleans(),
            }
        ),
    }
).map(Spec.of)


@settings(max_examples=300)
@given(specs)
def test_every_episode_stops_within_its_budgets_and_folds_to_the_live_state(spec):
    live, records, _ = play(spec)
    journal = list(itertools.chain(*records))
    assert fold(journal) == live
    assert 0 < live.stopped.reason < STOP_REASON_CANCELLED, live.stopped
    assert next_command(live) is None
    states = list(itertools.accumulate(journal, apply, initial=State()))
    for before, after in itertools.pairwise(states[1:]):
        assert after.planning.certified[: len(before.planning.certified)] == before.planning.certified
        assert before.planning.revoked <= after.planning.revoked <= set(range(len(after.planning.certified)))
        assert after.actions + after.probes <= spec.horizon
        assert after.probes <= spec.horizon // 4
        assert after.planning.replans <= spec.sdp.replans
        assert after.planning.failed_attempts < spec.sdp.attempts
        assert len(after.planning.plan or ()) <= spec.sdp.max_plan
        assert not after.planning.plan or after.planning.plan[-1] == after.goal
        assert spec.sdp.cascade or len(after.planning.certified) - len(before.planning.certified) <= 1


@settings(max_examples=100)
@given(specs.filter(lambda spec: spec.env != "bare"), st.floats(0, 1, exclude_max=True))
def test_resuming_from_any_record_gives_the_same_episode(spec, where):
    whole, records, _ = play(spec)
    resumed, _, _ = play(spec, list(itertools.chain(*records[: int(where * len(records))])))
    assert resumed == whole


@settings(max_examples=100)
@given(specs.filter(lambda spec: spec.env != "bare" and spec.beliefs == "view" and not spec.focus))
def test_with_a_view_no_raw_observation_reaches_propose_realize_or_replan(spec):
    """Not even when the validator hands the whole of it back as evidence."""
    live, _, requests = play(spec)
    shielded = (messages.ProposeRequest, messages.RealizeRequest, messages.ReplanRequest)
    sent = b"".join(request.SerializeToString() for request in requests if isinstance(request, shielded))
    assert bool(sent) == spec.plans
    assert not any(turn.observation.encode() in sent for turn in live.history)


@contextlib.contextmanager
def every_aid_broken():
    """No change to an aid goes further than this."""
    with contextlib.ExitStack() as stack:
        for found in pkgutil.iter_modules(aids.__path__):
            module = importlib.import_module(f"{aids.__name__}.{found.name}")
            for name, value in list(vars(module).items()):
                is_own = inspect.isfunction(value) and value.__module__ == module.__name__
                if is_own or name.lstrip("_").isupper():
                    stack.enter_context(mock.patch.object(module, name, None))
        yield


@settings(max_examples=60)
@given(specs.map(lambda spec: spec.model_copy(update={"aids": "small"})))
def test_retuning_an_aid_cannot_change_how_a_stored_episode_reads(spec):
    live, records, _ = play(spec)
    read = examine(journal := list(itertools.chain(*records)))
    with every_aid_broken():
        assert examine(journal) == read == (read[0], live)


def test_those_aids_do_take_part_in_playing_one():
    with every_aid_broken():
        state, _, _ = play(Spec.of({"aids": "small"}))
    assert state.stopped.reason >= STOP_REASON_CANCELLED


@pytest.mark.parametrize(
    "path", sorted(Path(kernel.__file__).parent.glob("*.py")), ids=lambda path: path.name
)
def test_the_kernel_is_short_and_has_no_pattern_preset_or_test_for_tools(path):
    source = path.read_text()
    assert len(source.splitlines()) < 150 and "import re\n" not in source
    assert not re.search("|".join(f'"{name}"' for name in PRESETS), source)
    assert not re.search(r"\b(if|and|or|not) \w+\.tools\b", source)
