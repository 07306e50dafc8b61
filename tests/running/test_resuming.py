"""Finishing a run that stopped, failed in part or was killed."""

import asyncio
import json
import shutil
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import waystate
from harness.support import COMMAND, cli, cli_json, eventually, of_kind, until
from waystate.bus.connection import connect
from waystate.journal.jetstream import subject_of
from waystate.system import processes

NO_CREDIT = 402, {"error": {"message": "The credit is used up."}}

FILTERED = 400, {"error": {"message": "Blocked.", "code": "content_filter"}}


def state_of(run_id, server=None):
    (line,) = waystate.runs(run_id, server=server)
    return line.state, line.asked, line.scored, line.left_out


def test_a_run_that_ran_out_of_credit_goes_on_in_mid_episode_and_pays_for_no_step_twice(doorman, server):
    doorman.refuses = lambda room, step: (room, step) == (4, 2) and NO_CREDIT
    with pytest.raises(waystate.WaystateError, match="credit"):
        waystate.run(doorman.spec, episodes=8, server=server)
    first = waystate.load(server=server)
    assert state_of(first.run, server) == ("stopped", 8, 4, 4)

    doorman.refuses = lambda *_: None
    run = waystate.resume(first.run, server=server, concurrency=3)
    assert (run.run, run.stopped, [e.success for e in run.episodes]) == (first.run, "", [True] * 8)
    assert run.episodes[:4] == first.episodes[:4] and run == waystate.load(server=server)
    assert doorman.paid == {(room, step): 1 for room in range(8) for step in range(3)}
    assert [(e.attempt, e.discarded_tokens, e.prompt_tokens) for e in run.episodes[3:5]] == [
        (1, 0, 30),
        (2, 0, 30),
    ]
    assert [start.changes for start in run.starts] == [{}, {"concurrency": 3}]
    assert state_of(run.run, server) == ("finished", 8, 8, 0)
    assert waystate.resume(run.run, server=server) == run and doorman.paid.total() == 24


def test_an_unscored_episode_is_played_again_and_its_failed_attempts_are_kept(doorman, server, tmp_path):
    (broken := tmp_path / "broken").write_text("1 4")
    first = waystate.run(
        doorman.spec, env_options={"broken": str(broken)}, episodes=5, concurrency=2, server=server
    )
    assert (first.asked, first.left_out) == (5, 2)
    broken.write_text("4")
    assert [e.success for e in waystate.resume(server=server).episodes] == [True] * 4 + [None]
    broken.unlink()
    run = waystate.resume(server=server)
    assert [(e.attempt, e.discarded_tokens) for e in run.episodes] == [
        (1, 0),
        (2, 24),
        (1, 0),
        (1, 0),
        (3, 48),
    ]
    assert state_of(run.run, server) == ("finished", 5, 5, 0)

    def check(**where):
        failed, won = (waystate.events(f"{run.run}-4", attempt=n, **where) for n in (2, None))
        assert "the door is stuck" in failed[-1].stopped.detail and len(of_kind(failed, "acted")) == 1
        assert len(of_kind(won, "started")) == 1 and len(of_kind(won, "acted")) == 3
        assert waystate.analyse(run.run, **where).episodes == 5

    check(server=server)
    assert (
        cli("archive", run.run, "--out", tmp_path / "copy", *["--server", server] * bool(server)).returncode
        == 0
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WAYSTATE_HOME", str(tmp_path / "copy"))
        check()
        assert waystate.load(run.run) == run


@pytest.mark.slow
@pytest.mark.parametrize(("env", "paid_again"), [("rooms", []), ("rooms-once", [(2, 0), (2, 1)])])
def test_a_run_whose_process_was_killed_shows_as_interrupted_and_is_finished(doorman, home, env, paid_again):
    doorman.hold_at(2, 2)
    command = [*COMMAND, "run", *doorman.flags, f"--env={env}", "--episodes=5"]
    with subprocess.Popen(command, env=processes.python_environment()) as process:
        assert doorman.held.wait(60)
        run_id = waystate.load().run
        assert state_of(run_id) == ("running", 5, 2, 3)
        with pytest.raises(waystate.BadInput, match=f"being played by process {process.pid}"):
            waystate.resume(run_id)
        process.kill()
    for name, torn in (("2.pb", b"\x7f\x08"), ("summary.jsonl", b'{"id":"x-2","success":true')):
        with (home / "runs" / run_id / name).open("ab") as file:
            file.write(torn)
    assert state_of(run_id) == ("interrupted", 5, 2, 3)
    assert "the run was interrupted" in waystate.show(run_id) and "interrupted" in waystate.show(
        f"{run_id}-2"
    )

    printed = cli_json("run", "--resume", run_id)
    assert printed["run"] == run_id and [e["success"] for e in printed["episodes"]] == [True] * 5
    assert printed == json.loads(waystate.load(run_id).model_dump_json())
    assert sorted(place for place, times in doorman.paid.items() if times > 1) == paid_again


def test_a_call_that_fails_in_a_resume_is_made_twice_more_and_no_step_before_it_is(doorman, server):
    refusals = Counter({(0, 1): 3, (1, 1): 100})

    def refuses(*place):
        refusals[place] -= 1
        return refusals[place] >= 0 and FILTERED

    doorman.refuses = refuses
    assert [e.attempt for e in waystate.run(doorman.spec, episodes=3, server=server).episodes] == [1, 1, 1]
    run = waystate.resume(server=server)
    assert [(e.success, e.attempt) for e in run.episodes] == [(True, 4), (None, 4), (True, 1)]
    assert (doorman.paid[0, 0], refusals[1, 1], run.episodes[0].discarded_tokens) == (2, 96, 12)
    assert run == waystate.load(server=server)


async def test_an_unscored_episode_whose_journal_is_damaged_begins_again(doorman, server, home):
    doorman.refuses = lambda *place: place == (1, 1) and FILTERED
    name = (await waystate.run_async(doorman.spec, episodes=2, server=server)).episodes[1].id
    if server:
        async with connect(server, "test") as bus:
            await bus.js.publish(subject_of(name), b"\xff\xff")
    else:
        next(home.glob("runs/*/1.pb")).write_bytes(b"\x02\xff\xff" * 2)
    with pytest.raises(waystate.WaystateError, match="damaged"):
        waystate.events(name, server=server)
    doorman.refuses = lambda *_: None
    assert [(e.success, e.attempt) for e in waystate.resume(server=server).episodes] == [(True, 1)] * 2
    assert len(of_kind(waystate.events(name, server=server), "acted")) == 3


@pytest.mark.slow
def test_a_run_on_the_bus_is_interrupted_while_it_has_no_runner(doorman, cluster, model):
    runner, _ = cluster.serve("runner", "realizer", flags=[f"--base-url={model.url}"])
    doorman.hold_at(1, 1)
    run_id = cli("run", *doorman.flags, "--episodes=3", "--server", cluster.url, "--detach").stdout.strip()
    until(doorman.held.is_set)
    assert state_of(run_id, cluster.url) == ("running", 3, 1, 2)
    runner.kill()
    until(lambda: state_of(run_id, cluster.url) == ("interrupted", 3, 1, 2))


@pytest.mark.slow
def test_a_run_on_the_bus_does_not_start_without_the_prober_that_its_environment_needs(cluster, model):
    cluster.serve("runner", "realizer", flags=[f"--base-url={model.url}"])
    with pytest.raises(waystate.WaystateError, match="there is no prober"):
        waystate.run(env="gate", agent="react", compact=True, server=cluster.url)
    assert waystate.runs(server=cluster.url) == []


async def test_a_cancelled_run_is_finished(doorman, server):
    doorman.hold_at(1, 1)
    running = asyncio.create_task(waystate.run_async(doorman.spec, episodes=3, server=server))
    await eventually(doorman.held.is_set)
    running.cancel()
    await asyncio.wait([running])
    assert state_of("_", server) == ("cancelled", 3, 1, 2)
    assert waystate.resume(server=server).left_out == 0 and set(doorman.paid.values()) == {1}


def test_two_resumes_at_once_play_each_episode_once(doorman, server):
    def refuses(room, _):  # All three together, or a late request of this run could be paid for after it.
        waiting.add(room)
        until(lambda: len(waiting) >= 3)
        return NO_CREDIT

    waiting, doorman.refuses = set(), refuses
    with pytest.raises(waystate.WaystateError):
        waystate.run(doorman.spec, episodes=12, concurrency=3, server=server)
    doorman.refuses = lambda *_: None
    with ThreadPoolExecutor(2) as threads:
        outcomes = [threads.submit(waystate.resume, server=server) for _ in range(2)]
    for outcome in outcomes:
        assert (
            "being played" in str(outcome.exception())
            if outcome.exception()
            else not outcome.result().left_out
        )
    assert doorman.paid == {(room, step): 1 for room in range(12) for step in range(3)}


@pytest.mark.slow
def test_a_run_that_is_still_on_the_bus_is_followed_and_then_mended(doorman, cluster, model, tmp_path):
    cluster.serve("runner", "realizer", flags=[f"--base-url={model.url}"])
    (broken := tmp_path / "broken").write_text("0")
    doorman.hold_at(2, 1)
    flags = [*doorman.flags, f"--set=env_options.broken={broken}", "--episodes=4", "--server", cluster.url]
    run_id = cli("run", *flags, "--detach").stdout.strip()
    until(doorman.held.is_set)
    broken.unlink()
    with pytest.raises(waystate.BadInput, match="still running"):
        waystate.resume(run_id, server=cluster.url, concurrency=2)
    with subprocess.Popen(
        [*COMMAND, "run", *flags, "--resume", run_id, "--json"],
        env=processes.python_environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as client:
        assert b"still running" in client.stderr.readline()
        doorman.release.set()
        assert json.loads(client.communicate(timeout=60)[0])["scored"] == 4


def test_a_resume_may_move_the_server_and_add_episodes_but_not_change_the_experiment(
    doorman, model, tmp_path
):
    (data := tmp_path / "tasks.txt").write_text("one")
    doorman.refuses = lambda room, step: step == 1 and NO_CREDIT
    with pytest.raises(waystate.WaystateError):
        waystate.run(doorman.spec, episodes=2, data=str(data))
    for settings, said in [({"horizon": 2}, "another horizon"), ({"episodes": 1}, "only raise")]:
        with pytest.raises(waystate.BadInput, match=said):
            waystate.resume(**settings)
    data.write_text("two")
    with pytest.raises(waystate.BadInput, match="not the data"):
        waystate.resume()
    data.write_text("one")
    with type(model)() as other:
        elsewhere = type(doorman)(other)
        run = waystate.resume(base_url=other.url, episodes=3, agent="react")
        other.shutdown()
    assert (len(run.scored), doorman.paid.total(), elsewhere.paid.total()) == (3, 1, 8)
    assert run.starts[1].data_sha256 == "7692c3ad3540bb803c020b3aee66cd8887123234ea0c6e7143c0add73ff431ed"


def test_a_run_of_an_earlier_release_can_be_extended(home, model):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1/runs", home / "runs")
    old = next(line for line in waystate.runs() if line.agent == "react")
    kept = waystate.load(old.run).episodes
    run = waystate.resume(old.run, episodes=3, base_url=model.url)
    assert old.state == "finished" and run.episodes[:1] == kept and len(run.scored) == 3
