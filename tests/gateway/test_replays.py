"""Forking and resuming somebody's own agent, which is started again and told what it was told before."""

import sys
from pathlib import Path

import pytest
import testing_agents
from testing_tally import counting, write_tasks

import waystate
from fakes.model import calling, completion
from harness.support import alive, cli, journal_of, of_kind, until
from waystate.agent import fold
from waystate.errors import BadInput

EXACT = {"agent_options": {"replay": "exact"}}


def story(events):
    """What was asked, said and done, whatever order the threads took."""
    said = [(str(each.answered.reply), each.draw) for each in of_kind(events, "called")]
    return sorted(said), sorted(str(each) for each in of_kind(events, "acted"))


@pytest.mark.parametrize(("agent", "steps"), [("loop", 3), ("own_tools", 3), ("fan_out", 12)])
def test_a_fork_equals_its_parent_and_pays_for_no_kept_call(play, model, agent, steps):
    parent = play(agent, 2, **EXACT)
    for step in {0, 1, steps // 2, steps - 1, steps}:
        del model.bodies[:]
        fork = waystate.fork(parent.episodes[0].id, at=step)
        assert story(journal_of(fork)) == story(journal_of(parent))
        assert (len(model.bodies), fork.episodes[0].prompt_tokens) == (steps - step, 10 * (steps - step))


@pytest.mark.parametrize(
    "arguments", [{"action": " look\n"}, {"action": "look", "why": "to see"}, {"command": "look"}], ids=str
)
def test_a_fork_repeats_an_action_that_the_model_wrote_loosely(play, model, arguments):
    model.answer = lambda body: calling(("act", arguments))
    parent = play("loop", env="objects:S1", horizon=2, **EXACT)
    assert story(journal_of(fork := waystate.fork(parent.episodes[0].id, at=2))) == story(journal_of(parent))
    assert fork.episodes[0].stop_reason == "horizon", fork.episodes[0].detail


def test_calls_that_are_alike_may_get_their_results_in_another_order(play, model, monkeypatch):
    calls = calling(*(("add", {"n": n}) for n in (1, 5, 1)))
    model.answer = lambda body: calls if len(body["messages"]) < 6 else completion("14")
    name = play("in_any_order", 14, **EXACT).episodes[0].id
    monkeypatch.setenv("BACKWARDS", "1")
    (fork,) = waystate.fork(name, at=2).episodes
    assert (fork.answer, fork.prompt_tokens) == ("14", 10), fork.detail


def test_a_fork_needs_the_promise_which_it_can_be_given_itself(play):
    name = play("loop", 2).episodes[0].id
    with pytest.raises(BadInput, match=r"agent_options\.replay=exact"):
        waystate.fork(name, at=1)
    assert waystate.fork(name, at=1, **EXACT).episodes[0].success
    with pytest.raises(BadInput, match="fork at 0"):
        waystate.fork(name, at=1, agent="react")


def test_a_given_action_takes_the_place_of_a_reply(play, model):
    name = play("loop", 2, **EXACT).episodes[0].id
    fork = waystate.fork(name, at=1, action='{"name": "add", "arguments": {"n": 5}}')
    assert (fork.episodes[0].answer, fork.episodes[0].prompt_tokens) == ("The total is 6.", 10)


@pytest.mark.slow
def test_a_mismatch_shows_where_and_can_be_ignored(play, model):
    name = play("stamped", 2, **EXACT).episodes[0].id
    del model.bodies[:]
    (fork,) = waystate.fork(name, at=2).episodes
    assert (fork.success, fork.stop_reason, model.bodies) == (None, "replay_mismatch", [])
    assert "at step 1, in message 1: it was 'system: Be exact. This is request " in fork.detail
    assert "agent_options.ignore=['REGEX']" in fork.detail  # Bare, YAML would misread one such as [0-9]+.
    again = waystate.fork(name, at=2, agent_options={"ignore": "[0-9a-f]{32}"})
    assert (again.episodes[0].success, len(model.bodies)) == (True, 1)
    assert {each.thread for each in of_kind(journal_of(again), "called")} == {0}


def test_an_agent_that_ends_early_in_a_replay_is_not_scored(play):
    name = play("loop", 2, **EXACT).episodes[0].id
    (fork,) = waystate.fork(name, at=2, agent=f"{testing_agents.__file__}:guesses").episodes
    assert (fork.success, fork.stop_reason) == (None, "replay_mismatch")
    assert "ended before it had made the model call of step 1" in fork.detail


def test_a_command_from_somebody_elses_run_is_not_started_unasked(play, monkeypatch, tmp_path):
    name = play("loop", 1, **EXACT).episodes[0].id
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    with pytest.raises(BadInput, match="which you have not run here"):
        waystate.fork(name, at=1)


def test_a_command_with_a_relative_path_is_not_started_from_another_folder(play, monkeypatch, tmp_path):
    monkeypatch.chdir(Path(testing_agents.__file__).parent)
    name = play(f"command:{sys.executable} testing_agents.py", 1, **EXACT).episodes[0].id
    assert waystate.fork(name, at=1).episodes[0].success
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadInput, match="go to the folder"):
        waystate.fork(name, at=1)


def test_an_episode_that_has_its_verdict_needs_no_promise_to_be_finished(play):
    events = journal_of(play("loop", 1))
    assert [fold(events[:end]).can_replay for end in (-2, -1)] == [False, True]


@pytest.mark.parametrize(("replay", "calls"), [("exact", 2), ("never", 4)])
def test_a_resume_goes_on_from_the_last_stored_call_only_with_the_promise(play, model, replay, calls):
    model.answer = lambda body: counting(body) if len(body["messages"]) < 6 else (401, {"error": "expired"})
    with pytest.raises(waystate.WaystateError, match="API key"):
        play("loop", 3, agent_options={"replay": replay})
    model.answer, model.bodies[:] = counting, []
    assert waystate.resume("last").episodes[0].success
    assert len(model.bodies) == calls


def test_the_model_gets_back_what_it_attached_to_a_turn_also_in_a_fork(play, model):
    def answer(body):
        status, reply = counting(body)
        reply["choices"][0]["message"]["reasoning_details"] = [{"signature": len(body["messages"])}]
        return status, reply

    model.answer = answer
    waystate.fork(play("loop", 2, **EXACT).episodes[0].id, at=2)
    turns = [message for message in model.bodies[-1]["messages"] if message["role"] == "assistant"]
    assert [turn["reasoning_details"] for turn in turns] == [[{"signature": 2}], [{"signature": 4}]]


class TestOnTheBus:
    @pytest.fixture
    def start(self, cluster, model, tmp_path, monkeypatch):
        agent = f"{testing_agents.__file__}:waits"
        monkeypatch.setenv("WAYSTATE_ALLOWED_COMMANDS", agent)
        monkeypatch.setenv("GATE", str(tmp_path / "gate"))
        model.answer, flags = counting, [f"--base-url={model.url}", f"--data-root={tmp_path}"]
        self.serve = lambda name: cluster.serve(name, flags=flags)[0]
        names = ["runner", "gateway", "realizer"]
        self.services = dict(zip(names, cluster.serve(*names, flags=flags), strict=True))
        data = write_tasks(tmp_path / "tasks.jsonl", 2)
        return lambda *more: cli(
            "run", "--server", cluster.url, "--env=tally", "--data", data, "--agent", agent, "--json", *more
        )

    @pytest.mark.slow
    @pytest.mark.parametrize("victim", ["gateway", "runner"])
    @pytest.mark.parametrize("replay", ["exact", "never"])
    def test_a_killed_service_costs_no_call_and_no_loss(
        self, start, cluster, model, tmp_path, victim, replay
    ):
        (gate := tmp_path / "gate").touch()
        assert start("--detach", f"--set=agent_options.replay={replay}").returncode == 0
        pid = int(until(lambda: list(tmp_path.glob("gate.*")))[0].suffix[1:])
        self.serve(victim)
        self.services[victim].kill()
        until(lambda: not alive(pid))
        gate.unlink()
        (episode,) = until(lambda: waystate.load("last", server=cluster.url).episodes)
        if replay == "exact":
            assert (episode.success, episode.steps, len(model.bodies)) == (True, 3, 3)
        else:
            assert (episode.success, episode.stop_reason, len(model.bodies)) == (None, "interrupted", 1)
            assert "agent_options.replay=exact" in episode.detail

    def test_only_installed_or_allowed_agents_run(self, start, model, tmp_path):
        assert '"success_rate":1' in start("--agent=installed:fan-out").stdout.replace(" ", "")
        for agent in (f"command:touch {tmp_path}/touched", f"{testing_agents.__file__}:loop"):
            refused = start("--agent", agent)
            assert (refused.returncode, "WAYSTATE_ALLOWED_COMMANDS" in refused.stderr) == (2, True)
        assert not (tmp_path / "touched").exists()

    def test_a_long_conversation_passes_whole(self, start, model):
        def answer(body):
            status, reply = counting(body)
            if reply["choices"][0]["message"].get("tool_calls"):
                reply["choices"][0]["message"]["content"] = "word " * 100_000
                return status, reply
            return completion(f"2, after {sum(len(m['content']) for m in body['messages']) // 10**5} units")

        model.answer = answer
        assert "2, after 10 units" in start().stdout
