"""Forks: embedded, on the bus, and of what the first release stored."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import waystate
from fakes.model import arbitrary, completion
from harness.support import cli, cli_json, journal_of, of_kind, without_origin
from waystate.agent import moments
from waystate.rpc import OPERATORS
from waystate.spec.presets import PRESETS

FIXTURES = Path(__file__).parents[1] / "fixtures"
DEPLOY = Path(__file__).parents[2] / "deploy"


def calls_after(events, step):
    return sum(
        len(event.origin.calls) for before, event, _ in moments(events) if before.step_of(event) > step
    )


def actions(run, index=0, **options):
    return [acted.action for acted in of_kind(journal_of(run, index, **options), "acted")]


@pytest.mark.parametrize("agent", PRESETS)
@settings(max_examples=3, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    env=st.sampled_from(["objects:S3", "graph:S2", "tools:S2"]),
    seed=st.integers(0, 1000),
    think=st.booleans(),
)
def test_a_fork_with_nothing_changed_has_its_parents_events_at_every_step(model, agent, env, seed, think):
    spec = {"model.base_url": model.url, "sdp.attempts": 1, "probe.policy": "periodic"} | {"reasoning": think}
    if "probe" not in PRESETS[agent] and agent != "scripted":
        del spec["probe.policy"]
    run = waystate.run(spec, env=env, agent=agent, seed=seed, horizon=5, repeats=2)
    parent, events = run.episodes[1], journal_of(run, 1)
    for step in range(parent.steps + 1):
        model.bodies.clear()
        fork = waystate.fork(parent.id, step)
        assert without_origin(journal_of(fork)) == without_origin(events)
        assert len(model.bodies) == calls_after(events, step or -1)
        assert (fork.episodes[0].parent, fork.episodes[0].forked_at) == (parent.id, step)
        assert fork.episodes[0].prompt_tokens == 10 * len(model.bodies)
    assert journal_of(run, 1) == events


@pytest.mark.parametrize("agent", ["react", "sdp"])
def test_an_episode_with_tools_is_forked_with_its_conversation_and_can_be_given_a_call(
    model, agent, tmp_path
):
    def looks_up_and_answers(body):
        if not body.get("tools"):
            return arbitrary(body)
        if "Lena" in str(body["messages"]):
            return completion("It is cancelled.")
        call = {"id": "1", "function": {"name": "find_order", "arguments": '{"id": "A103"}'}}
        return completion(None, message={"role": "assistant", "content": "I look.", "tool_calls": [call]})

    model.answer = looks_up_and_answers
    desk = {
        "env": str(DEPLOY / "examples/desk.py"),
        "data": str(DEPLOY / "examples/desk.jsonl"),
        "tasks": ["cancel"],
    }
    run = waystate.run(desk, agent=agent, base_url=model.url)
    assert (run.success_rate, run.episodes[0].steps) == (0, 2)
    for step in range(3):
        assert without_origin(journal_of(waystate.fork(run.run, step))) == without_origin(journal_of(run))
    call = '{"name": "cancel_order", "arguments": {"id": "A103"}}'
    assert waystate.fork(run.run, 1, action=call).success_rate == 1

    waystate.export(run.run, tmp_path / "chat.jsonl", rows="chat")
    waystate.export(run.run, tmp_path / "chat.parquet", rows="chat")
    rows = [json.loads(line) for line in (tmp_path / "chat.jsonl").read_text().splitlines()]
    position, row = next((n, row) for n, row in enumerate(rows) if "tool_calls" in row["messages"][-1])
    assert row["messages"][-1]["tool_calls"][0]["function"] == {
        "name": "find_order",
        "arguments": {"id": "A103"},
    }
    assert json.loads(row["tools"])[0]["function"]["name"] == "find_order"
    stored = (
        pytest.importorskip("pyarrow.parquet").read_table(tmp_path / "chat.parquet").to_pylist()[position]
    )
    assert stored["messages"][-1]["tool_calls"][0]["function"]["arguments"] == '{"id": "A103"}'


def test_the_command_takes_another_action_and_gives_the_output_of_run(home):
    run = waystate.run(env="rooms", agent="random", seed=3)
    stored = {path: path.read_bytes() for path in (home / "runs" / run.run).iterdir()}
    for action, won in (("leave", True), ("stay", False)):
        fork = cli_json("fork", run.run, "--at=2", "--action", action, "--episodes=3")
        assert fork.keys() == json.loads(run.model_dump_json()).keys() and fork["run"] != run.run
        assert [(e["success"], e["seed"], e["parent"]) for e in fork["episodes"]] == [
            (won, 3, f"{run.run}-0")
        ] * 3
        assert actions(waystate.load(fork["run"])) == [*actions(run)[:2], action]
    assert f"a fork of {run.run}-0" in waystate.show("last-0")
    assert stored == {path: path.read_bytes() for path in stored}


def test_a_given_action_is_not_put_off_by_a_probe():
    run = waystate.run({"probe.policy": "periodic"}, env="objects:S3", agent="scripted", horizon=12)
    step = next(before.steps for before, event, _ in moments(journal_of(run)) if event.HasField("probed"))
    for at in (step, step + 1):  # After the probe, the agent may still intend its own action.
        fork = journal_of(waystate.fork(run.run, at, action="dance"))
        assert [after.steps for _, event, after in moments(fork) if event.acted.action == "dance"] == [at + 1]


def test_each_fork_and_each_seed_has_draws_of_its_own_on_the_same_task():
    run = waystate.run(agent="random", env="objects:S3", seed=5, horizon=10)
    forks, reseeded = waystate.fork(run.run, 3, episodes=3), waystate.fork(run.run, 3, seed=7)
    ways = [tuple(actions(forks, index)) for index in range(3)]
    assert ways[0] == tuple(actions(run)) and len(set(ways)) == 3 and len({way[:3] for way in ways}) == 1
    assert tuple(actions(reseeded)) == ways[2] and reseeded.episodes[0].seed == 5


def test_it_goes_on_with_another_prompt_model_or_agent(model, tmp_path):
    run = waystate.run(base_url=model.url, horizon=20, seed=2, limits={"episode_tokens": 60})
    (lost,), prompt = run.episodes, tmp_path / "realize.jinja"
    assert lost.stop_reason == "token_limit" and lost.steps
    assert (
        waystate.fork(lost.id, 1).episodes[0].steps == lost.steps
    )  # The kept steps count against the limit.
    prompt.write_text("Be bold about: {{ target }}")
    changes = {
        "realizer.prompts.realize": str(prompt),
        "realizer.model.temperature": 0.5,
        "limits.episode_tokens": 200,
    }
    waystate.fork(lost.id, 0, **changes)
    assert {body["temperature"] for body in model.bodies if "Be bold" in str(body)} == {0.5}
    model.bodies.clear()
    rescued = waystate.fork(lost.id, 1, agent="expert")
    assert rescued.success_rate == 1 and not model.bodies and actions(rescued)[0] == actions(run)[0]
    assert not of_kind(journal_of(rescued), "proposed")


def test_a_run_of_forks_can_be_resumed_and_forked(tmp_path):
    run = waystate.run(
        env="rooms", agent="random", env_options={"broken": str(broken := tmp_path / "broken")}
    )
    broken.write_text("0")
    forks = waystate.fork(run.run, 2, action="leave", episodes=2)
    assert [episode.stop_reason for episode in forks.episodes] == ["environment_failure"] * 2
    broken.unlink()
    resumed = waystate.resume(forks.run, episodes=3)
    assert [(e.success, e.forked_at) for e in resumed.episodes] == [(True, 2)] * 3
    assert waystate.fork(resumed.episodes[0].id, 2, action="stay").success_rate == 0


@pytest.mark.parametrize(
    ("at", "changes", "said"),
    [
        (4, {}, "steps 0 to 3"),
        (-1, {}, "steps 0 to 3"),
        (3, {"action": "stay"}, "fork at 2"),
        (1, {"action": " "}, "from 1 to"),
        (2, {"horizon": 1}, "no room"),
        (1, {"env": "objects"}, "`env` cannot be set"),
        (1, {"repeats": 2}, "--episodes"),
        (1, {"horizn": 2}, "did you mean"),
    ],
)
def test_a_fork_that_cannot_work_is_refused_before_a_run_is_made(at, changes, said):
    run = waystate.run(env="rooms", agent="random")
    with pytest.raises(waystate.BadInput, match=said):
        waystate.fork(run.run, at, **changes)
    assert len(waystate.runs()) == 1


def test_an_environment_that_cannot_be_replayed_is_refused_and_one_that_has_changed_is_not_scored():
    waystate.run(env="rooms-once", agent="random", episodes=2)
    refused = cli("fork", "last-0", "--at=1")
    assert refused.returncode == 2 and 'has replay = "never"' in refused.stderr
    assert "name one of them" in cli("fork", "last", "--at=1").stderr
    waystate.run(env="rooms", agent="random")
    (fork,) = waystate.fork("last", 1, env_options={"words": 1}).episodes
    assert (fork.success, fork.stop_reason) == (None, "replay_mismatch")


def test_episodes_in_the_first_format_can_be_forked(home):
    shutil.copytree(FIXTURES / "format-1", home, symlinks=True)
    for run in [run for run in waystate.runs() if run.task != "bare"]:
        parent = journal_of(stored := waystate.load(run.run))
        fork = waystate.fork(
            run.run,
            step := min(2, stored.episodes[0].steps),
            agent="random",
            strategy={"judge": False},
            beliefs="view",
        )
        assert fork.scored and of_kind(journal_of(fork), "acted")[:step] == of_kind(parent, "acted")[:step]


@pytest.fixture
def released(tmp_path):
    with tarfile.open(FIXTURES / "release-c20f56e/jetstream.tar.xz") as archive:
        archive.extractall(tmp_path / "store", filter="data")
    return json.loads((FIXTURES / "release-c20f56e/runs.json").read_text())


@pytest.mark.slow
def test_on_the_bus_it_forks_and_blames_what_the_release_stored_and_what_is_in_files(
    released, cluster, model
):
    cluster.serve("runner", *OPERATORS, flags=[f"--base-url={model.url}"])
    assert cli("route", "clear", "validator", "--server", cluster.url).returncode == 0
    parent, bus = waystate.events(f"{released['played']}-0", server=cluster.url), {"server": cluster.url}
    fork = waystate.fork(f"{released['played']}-0", 3, action="dance", episodes=2, **bus)
    assert len(fork.scored) == 2
    assert "dance" in actions(fork, 1, **bus)
    assert of_kind(journal_of(fork, **bus), "acted")[:2] == of_kind(parent, "acted")[:2]
    with pytest.raises(waystate.BadInput, match="waystate prune"):
        waystate.fork(f"{released['pruned']}-0", 1, **bus)

    here = waystate.run(env="rooms", agent="random")
    assert without_origin(journal_of(waystate.fork(here.run, 2, **bus), **bus)) == without_origin(
        journal_of(here)
    )
    lost = waystate.fork(here.run, 2, action="stay", **bus)
    (found,) = waystate.blame(lost.run, **bus).episodes
    assert (found.step, found.action, found.better[0].action) == (3, "stay", "leave")
