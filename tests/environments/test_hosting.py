import signal
import subprocess

import psutil
import pytest

import waystate
from harness.support import COMMAND, alive, cli, journal_of, of_kind, until
from waystate import Setup
from waystate.benchmarks.twx.environment import TextWorldExpress
from waystate.system import processes


@pytest.mark.parametrize("env", ["twx:twc", "twx:coin", "twx:cookingworld", "scienceworld:find-plant"])
def test_the_expert_wins_in_the_real_simulator(java, env):
    run = waystate.run(env=env, agent="expert", episodes=2, split="dev", concurrency=1)
    assert [(episode.success, episode.score) for episode in run.episodes] == [(True, 1)] * 2


def test_twx_beliefs_follow_the_object_and_a_probe_agrees(java):
    game = TextWorldExpress(Setup("twc"))
    _, first = game.reset(0)
    (thing,) = (action.removeprefix("take ") for action in first.actions if action.startswith("take "))
    believed = {fact.field: fact.value for fact in first.facts}
    assert believed[thing] == believed["your room"]
    assert {fact.field: fact.value for fact in game.step(f"take {thing}").facts}[thing] == "inventory"
    assert game.probe(thing) == "inventory"
    game.close()


@pytest.mark.parametrize(
    ("fault", "reason", "said"),
    [
        ("hang", "environment_timeout", "raise step_timeout"),
        ("die", "environment_failure", "died in step"),
        ("raise", "environment_failure", "no such door"),
        ("careless", "environment_failure", "in what it returned: TypeError"),
        ("huge", "environment_failure", "the limit is 1,048,576"),
    ],
)
def test_a_faulty_simulator_costs_one_unscored_episode_and_leaves_no_process(tmp_path, fault, reason, said):
    spec = {"env": f"faulty:{fault}", "env_options": {"pids": str(tmp_path)}, "agent": "random"}
    run = waystate.run(spec, episodes=3, concurrency=1, step_timeout=2 if fault == "hang" else 60)
    assert [(e.stop_reason, e.success) for e in run.episodes] == [
        (reason, None),
        *[("environment_done", True)] * 2,
    ]
    assert said in run.episodes[0].detail
    pids = [int(path.name) for path in tmp_path.glob("[0-9]*")]
    assert 2 <= len(pids) <= 4
    until(lambda: not any(map(alive, pids)))


def test_simulators_are_reused_and_files_stay_flat(tmp_path):
    before = psutil.Process().num_fds()
    run = waystate.run(env="faulty", env_options={"pids": str(tmp_path)}, agent="random", episodes=200)
    assert run.success_rate == 1
    assert 0 < len(list(tmp_path.glob("[0-9]*"))) <= 2 * 4
    assert psutil.Process().num_fds() <= before


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_however_a_run_is_ended_it_keeps_what_finished_and_leaves_no_process(tmp_path, home, ending):
    flags = ["--env=faulty:hang", "--agent=random", "--episodes=100000", f"--set=env_options.pids={tmp_path}"]
    with subprocess.Popen(
        [*COMMAND, "run", *flags], env=processes.python_environment(), stderr=subprocess.PIPE
    ) as run:
        until(lambda: len(list(home.glob("runs/*/*.pb"))) > 30)
        run.send_signal(ending)
        assert b"Traceback" not in run.communicate(timeout=60)[1]
    assert run.returncode == (-9 if ending == signal.SIGKILL else 130)
    pids = [int(path.name) for path in tmp_path.glob("[0-9]*")]
    assert pids and until(lambda: not any(map(alive, pids)))
    assert len(waystate.load().scored) > 20


def test_missing_java_is_named_with_its_cure(tmp_path):
    result = cli(
        "run", "--env=twx", "--agent=random", env=processes.python_environment() | {"PATH": str(tmp_path)}
    )
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "apt install default-jre-headless" in result.stderr


def test_an_environment_with_only_the_minimum_runs_unprobed_on_beliefs_read_from_text(model):
    run = waystate.run(env="bare", agent="sdp-probe", beliefs="text", base_url=model.url, horizon=8)
    assert run.episodes[0].probes == 0 and run.episodes[0].belief_accuracy is None
    assert len(of_kind(journal_of(run), "beliefs_read")) == run.episodes[0].steps + 1


def test_react_makes_one_call_for_each_step_where_there_are_no_facts(model):
    run = waystate.run(env="bare", agent="react", base_url=model.url, horizon=4)
    assert len(model.bodies) == run.episodes[0].steps == 4
    assert not of_kind(journal_of(run), "beliefs_read")
