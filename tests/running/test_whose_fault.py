"""Whatever an agent breaks is its own loss, so breaking things never raises its rate."""

import json
import re
import threading

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import waystate
from fakes.model import calling, completion
from harness.support import cli
from samples.tool_tasks import task_file
from waystate.training import samples
from waystate.training.settings import RewardSpec

SUMS = """
import asyncio, os, signal, sqlite3, sys, time
import waystate

class Sums(waystate.ToolEnvironment):
    replay = "exact"
    horizon = 3

    def __init__(self, setup):
        super().__init__(setup)
        self.db = sqlite3.connect(":memory:")

    @waystate.tool
    def do(self, what: str):
        ways = {
            "hang": lambda: time.sleep(60),
            "dawdle": lambda: time.sleep(2.5),
            "exit": lambda: sys.exit(3),
            "die": lambda: os._exit(1),
            "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
            "flood": lambda: "x" * 5_000_000,
            "fork": os.fork,
            "stop": lambda: next(iter(())),
            "loop": lambda: asyncio.run(asyncio.sleep(0, "slept")),
            "query": lambda: self.db.execute("select 7").fetchone(),
        }
        if what == "outage":
            raise waystate.WaystateError("the database is down")
        return ways[what]()

    def score(self, answer):
        odd = {"nothing": None, "nan": float("nan"), "much": 2}
        return odd[answer] if answer in odd else time.sleep(60) if answer == "slowly" else int(answer) == 7
"""
FAULTS = {
    "say words": "scorer_error",
    "say nothing": "scorer_error",
    "say nan": "scorer_error",
    "say much": "scorer_error",
    "say slowly": "scorer_error",
    "do hang": "action_timeout",
    "do exit": "action_failure",
    "do die": "action_failure",
    "do kill": "action_failure",
    "think on": "reply_limit",
}
MOVES = ["say 7", "say 8", *FAULTS, "do flood", "do fork", "do stop", "do unknown"]


def agent(body):
    """Its task's goal says what it does. After a call, it answers wrongly."""
    if "tools" not in body:
        return completion("", finish_reason="length") if "muse" in str(body) else completion("none")
    verb, what = body["messages"][0]["content"].split()
    if verb == "think":
        return completion("", finish_reason="length")
    if verb == "do" and len(body["messages"]) == 1:
        return calling(("do", {"what": what}))
    return completion(what if verb == "say" else "8")


@pytest.fixture
def play(model, tmp_path):
    (env := tmp_path / "sums.py").write_text(SUMS)
    model.answer, model.owner = agent, "someone"

    def run(*moves, **settings):
        data = task_file(tmp_path, *({"goal": move} for move in moves))
        settings = {"env": str(env), "agent": "react", "step_timeout": 3} | settings
        return waystate.run(data=data, base_url=model.url, **settings)

    return run


def test_each_fault_is_a_loss_with_its_reason_and_no_resume_plays_it_again(play, model):
    run = play("say 7", *FAULTS)
    assert [(e.success, e.stop_reason) for e in run.episodes[1:]] == [(False, why) for why in FAULTS.values()]
    assert "ValueError" in run.episodes[1].detail and run.episodes[1].answer == "words"
    model.answer = lambda body: completion("7")
    assert waystate.resume(run.run).success_rate == 1 / run.asked


@pytest.mark.slow
@settings(max_examples=6, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from(MOVES), min_size=3, max_size=8), st.integers(1, 3))
def test_no_agent_has_a_rate_above_the_share_that_it_got_right(play, moves, concurrency):
    moves = [*moves, "say 7"]
    run = waystate.resume(play(*moves, concurrency=concurrency).run)
    assert [episode.success for episode in run.episodes] == [move == "say 7" for move in moves]
    assert run.success_rate == moves.count("say 7") / len(moves)


def test_a_planner_that_never_stops_thinking_loses_too(play):
    assert [(e.success, e.stop_reason) for e in play("say muse", agent="sdp").episodes] == [
        (False, "reply_limit")
    ]


def test_an_agent_that_spends_its_time_on_calls_loses(play):
    (episode,) = play("do dawdle", step_timeout=60, limits={"episode_seconds": 2}).episodes
    assert (episode.success, episode.stop_reason) == (False, "time_limit")


def test_a_waystate_error_says_that_it_was_not_the_agent(play):
    run = play("do outage", "say 7")
    assert [episode.success for episode in run.episodes] == [None, True]


def test_the_action_that_lost_is_trained_on(play):
    for episode in play("say words", "do exit", "say 7").episodes:
        assert len(samples._responses(waystate.events(episode.id), RewardSpec())) == 1


@pytest.mark.parametrize(("tasks", "most"), [(3, 3), (60, 24)])
def test_a_scorer_that_fails_on_every_answer_stops_the_run(play, tasks, most):
    with pytest.raises(waystate.BadInput, match=r"every answer.*rescore.*ValueError.*sums.py, line"):
        play(*["say words"] * tasks)
    assert len(waystate.load().scored) <= most
    assert cli("run", "--resume", "last").returncode == 2


@pytest.mark.parametrize("as_class", [False, True])
def test_a_plain_tool_is_ordinary_python(play, model, as_class):
    names = {}
    exec(SUMS, names)
    moves = ["do loop", "do query", "do stop", "do hang", *["do fork"] * (not as_class), "say 7"]
    run = play(*moves, concurrency=1, **{"env": names["Sums"]} if as_class else {})
    results = [body["messages"][-1]["content"] for body in model.bodies if len(body["messages"]) > 1]
    assert results[:2] == ["slept", json.dumps([7])] and "StopIteration" in results[2]
    assert as_class or re.fullmatch("[1-9][0-9]*", results[3])
    assert [episode.success for episode in run.episodes] == [move == "say 7" for move in moves]


@pytest.mark.parametrize(
    ("is_well", "ending"), [(True, (False, "reply_limit")), (False, (None, "call_failure"))]
)
def test_a_reply_that_outlasts_the_timeout_is_a_loss_only_if_the_server_is_well(play, model, is_well, ending):
    def answer(body):
        if "tools" in body and not (is_well and "max_tokens" in body):
            released.wait(30)
        return completion("So,", finish_reason="length" if "tools" in body else "stop")

    released, model.answer = threading.Event(), answer
    (episode,) = play("say 7", model={"timeout": 1}).episodes
    released.set()
    assert (episode.success, episode.stop_reason) == ending
