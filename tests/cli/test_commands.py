"""The command line and the Python API, as users meet them."""

import contextlib
import json
import os
import pty
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import waystate
from fakes.model import completion
from harness.support import COMMAND, cli, cli_json
from waystate.system import processes


def test_json_output_has_the_fixed_fields_and_nothing_else_is_on_standard_output():
    printed = cli_json("run", "--env", "Objects:s2", "--agent", "scripted", "--episodes", 3, "--seed", 5)
    fixed = {
        "id",
        "task",
        "success",
        "score",
        "steps",
        "probes",
        "certified",
        "stop_reason",
        "belief_accuracy",
    }
    assert all(fixed <= episode.keys() for episode in printed["episodes"])
    assert [(e["task"], e["seed"]) for e in printed["episodes"]] == [
        ("objects:S2", seed) for seed in (5, 6, 7)
    ]
    assert cli_json("show", printed["run"]) == printed
    assert "stopped" in cli_json("show", "last-1")["events"][-1]
    assert printed["run"] in cli("status").stdout


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ("run --set horizn=3", 2, "did you mean 'horizon'"),
        ("run --set horizon", 2, "expected KEY=VALUE"),
        ("run --env objekts", 2, "did you mean 'objects'"),
        ("run --env objects:S9", 2, "unknown regime"),
        ("run --agent sdb", 2, "no preset 'sdb'"),
        ("run --env bare --agent expert", 2, "has no expert agent"),
        ("run --episodes 0", 2, "episodes: input should be greater"),
        ("run --split dev", 2, "has no splits"),
        ("run missing.yaml", 2, "cannot read missing.yaml"),
        ("run --model ./no/such/folder", 2, "cannot get the model"),
        ("run --base-url localhost", 2, "give a URL such as"),
        ("run --server http://127.0.0.1", 2, "must be a NATS URL"),
        ("run --server nats://me:secret@127.0.0.1:{closed}", 1, "cannot reach NATS"),
        ("run --server 127.0.0.1:{busy}", 1, "cannot reach NATS"),
        ("serve validatr", 2, "did you mean 'validator'"),
        ("serve validator --base-url http://me:secret@127.0.0.1", 2, "WAYSTATE_API_KEY"),
        ("serve runner", 2, "pass --server"),
        ("serve validator --port {busy}", 2, "it is in use"),
        ("serve validator --metrics-port {busy}", 2, "--metrics-port"),
        ("up --no-model --port {busy}", 2, "it is in use"),
        ("show", 2, "there is no run"),
        ("sweep --agent random", 2, "give each key to vary"),
        ("sweep --agent random --vary horizon=1,0", 2, "horizon: input should be greater"),
        ("train --set train.rolouts=2", 2, "did you mean 'train.rollouts'"),
        ("train --set model.temperature=0.6", 2, "top-p at 1"),
        ("train --set model.top_p=0.8", 2, "top-p at 1"),
        ("train --agent expert", 2, "no model to train"),
        ("train --resume nowhere", 2, "there is no checkpoint"),
        ("run --detach", 2, "pass --server"),
        ("route switch validatr nli", 2, "did you mean 'validator'"),
        ("route show", 2, "needs a NATS server"),
        ("serve validator --variant a.b", 2, "a variant's name"),
        ("serve validator --set horizon=3", 2, "sets only validator.*"),
        ("serve validator --set validator.implementation=nil", 2, "did you mean 'nli'"),
        ("serve validator --target 127.0.0.1", 2, "HOST:PORT"),
        ("report last --plot out.txt", 2, "must end in .png"),
        ("export last --out out.txt", 2, "pass --format"),
        ("ui --port {busy}", 2, "it is in use"),
        ("ui --host 0.0.0.0", 2, "set WAYSTATE_CONSOLE_TOKEN"),
    ],
)
def test_bad_input_gets_one_line_with_the_cause(arguments, status, said):
    with socket.create_server(("127.0.0.1", 0)) as busy, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = cli(*arguments.format(busy=busy.getsockname()[1], closed=closed.getsockname()[1]).split())
    assert (result.returncode, result.stdout) == (status, "")
    assert result.stderr.startswith("error: ") and result.stderr.count("\n") == 1
    assert said in result.stderr and "secret" not in result.stderr


def test_an_infrastructure_failure_exits_with_1_and_a_lost_episode_with_0():
    failed = cli("run", "--env=faulty:die", "--agent=random", "--episodes=2", "--json")
    assert (failed.returncode, len(json.loads(failed.stdout)["episodes"])) == (1, 2)
    assert "1 of 2 episodes were not scored" in failed.stderr
    assert cli_json("run", "--agent=random", "--set=horizon=1")["episodes"][0]["success"] is False


def test_what_a_model_or_an_environment_says_stays_text(model):
    hostile = "[bold]x[/] \x1b]0;title\x07 {{ 7*7 }}"
    model.answer = lambda body: completion(hostile)
    run = waystate.run(env="bare", env_options={"text": hostile}, base_url=model.url, horizon=1)
    shown = cli("show", run.run, "--calls").stdout
    assert r"[bold]x[/] \x1b]0;title\x07 {{ 7*7 }}" in shown and "\x1b" not in shown


def test_in_a_terminal_the_plan_is_ticked_off_live(model):
    terminal, its_end = pty.openpty()
    environment = processes.python_environment() | {"TERM": "xterm", "COLUMNS": "100"}
    command = [*COMMAND, "run", "--base-url", model.url, "--set", "horizon=6"]
    with subprocess.Popen(command, stdout=its_end, stderr=its_end, env=environment):
        os.close(its_end)
        screen = b""
        with contextlib.suppress(OSError), os.fdopen(terminal, "rb", buffering=0) as output:
            while more := output.read(4096):
                screen += more
    assert "▸ You".encode() in screen and "✓ You".encode() in screen


async def test_the_api_works_inside_a_running_loop_and_from_two_threads():
    def steps(_=None):
        return [episode.steps for episode in waystate.run(env="counter", agent="random", episodes=3).episodes]

    with ThreadPoolExecutor(2) as threads:
        assert [steps(), *threads.map(steps, range(2))] == [[5, 5, 5]] * 3


def test_the_api_prints_nothing():
    program = "import waystate; assert waystate.run(agent='expert').success_rate == 1"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")
