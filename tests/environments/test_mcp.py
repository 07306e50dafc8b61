import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import waystate
from harness.support import COMMAND, alive, need, until
from samples.tool_tasks import calling, calls, task_file
from waystate import BadInput, McpEnvironment, Setup, WaystateError
from waystate.calls import calls_in
from waystate.environments.hosting.hosts import Hosts
from waystate.errors import EnvironmentTimeout
from waystate.spec import Spec
from waystate.system import processes

pytestmark = pytest.mark.slow

DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.fixture
def bank(tmp_path):
    """The command of the server."""
    (tmp_path / "payments").touch()
    return shlex.join(
        [sys.executable, str(Path(__file__).parents[1] / "fakes/mcp_server.py"), str(tmp_path / "payments")]
    )


def payments(tmp_path):
    return [line.split() for line in (tmp_path / "payments").read_text().splitlines()]


def paying(to, then="return"):
    return {"answer": "paid", "expert": [calling(pay={"to": to, "then": then}), "Paid."]}


@contextlib.asynccontextmanager
async def begun(tmp_path, server, **options):
    environment = McpEnvironment(Setup(server, data=task_file(tmp_path, {"answer": 1}), options=options))
    try:
        yield environment, (await environment.reset(0))[1]
    finally:
        await environment.close()


def test_the_real_git_server_is_driven_and_scored_by_its_repository(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    need(shutil.which("mcp-server-git") and shutil.which("git"), "mcp-server-git and git")
    branch = json.loads((DEPLOY / "examples/mcp_git.jsonl").read_text().splitlines()[1])
    data = task_file(tmp_path, branch, branch | {"id": "only says so", "expert": branch["expert"][1:]})
    run = waystate.run(
        env=str(DEPLOY / "examples/mcp_git.py"), data=data, agent="expert", episodes=2, concurrency=1
    )
    assert [episode.success for episode in run.episodes] == [True, False]


async def test_a_command_gets_only_the_variables_that_are_listed(tmp_path, bank, monkeypatch):
    monkeypatch.setenv("WAYSTATE_API_KEY", "secret")
    monkeypatch.setenv("BANK", "open")
    monkeypatch.setenv("VAULT", "secret")
    monkeypatch.setenv("WAYSTATE_TOOL_VARIABLES", "BANK")
    async with begun(tmp_path, bank, only=["variable", "chart", "pay"]) as (environment, first):
        assert [(t.name, t.read_only) for t in first.tools] == [
            ("variable", True),
            ("chart", False),
            ("pay", False),
        ]
        for name in ("WAYSTATE_API_KEY", "VAULT"):
            assert await environment.call("variable", name=name) == "unset"
        seen = await environment.call_tools(calls(variable={"name": "BANK"}, chart={}, pay={}, token={}))
        assert seen.results[:2] == ["open", "[Content of the type image is left out.]"]
        assert "Field required" in seen.results[2] and "no tool 'token'" in seen.results[3]
        assert (await environment.probe(seen.fields[0].id)).value == "open"


async def test_a_server_over_http_gets_its_own_key_and_its_death_is_noticed(tmp_path, bank, monkeypatch):
    with subprocess.Popen(
        [*shlex.split(bank), "http"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        try:
            url = f"http://127.0.0.1:{int(process.stdout.readline())}/mcp"
            monkeypatch.setenv("WAYSTATE_API_KEYS", f"{url}=sesame")
            data = task_file(tmp_path, {"answer": 1})
            async with (
                contextlib.aclosing(Hosts()) as hosts,
                hosts.lend(Spec(env=f"mcp:{url}", data=data)) as host,
            ):
                await host.call("reset", 0)
                assert (await host.call("call_tools", calls(token={}))).results == ["Bearer sesame"]
            monkeypatch.setenv("WAYSTATE_API_KEYS", f"{url}=another,mcp@{url}=sesame")
            async with begun(tmp_path, url, servers=url) as (environment, _):
                assert (await environment.call_tools(calls(token={}, token_2={}))).results == [
                    "Bearer sesame"
                ] * 2
                with pytest.raises(WaystateError, match="failed in pay"):
                    await environment.call_tools(calls(pay={"to": "ann", "then": "die"}))
        finally:
            process.kill()
    assert len(payments(tmp_path)) == 1


async def test_a_server_that_hangs_is_ended(tmp_path, bank):
    data = task_file(tmp_path, paying("ann", "hang"))
    async with contextlib.aclosing(Hosts()) as hosts, hosts.lend(Spec(env=f"mcp:{bank}", data=data)) as host:
        await host.call("reset", 0)
        host.timeout = 1  # Only now, since a slow machine takes longer than that to start the server.
        with pytest.raises(EnvironmentTimeout):
            await host.call("call_tools", calls_in(await host.call("expert")))
    for _, pid in payments(tmp_path):
        until(lambda pid=pid: not alive(int(pid)))


def test_a_server_that_dies_costs_only_its_episode(tmp_path, bank):
    data = task_file(tmp_path, paying("ann", "die"), paying("bob"))
    run = waystate.run(env=f"mcp:{bank}", data=data, agent="expert", episodes=2)
    assert [episode.success for episode in run.episodes] == [False, True]
    assert "it last wrote: the vault is on fire" in run.episodes[0].detail


def test_a_payment_is_not_made_again_when_a_killed_run_is_resumed(tmp_path, bank):
    data = task_file(tmp_path, paying("ann", "hang"), paying("bob"))
    flags = [f"--env=mcp:{bank}", f"--data={data}", "--agent=expert", "--episodes=2", "--set=concurrency=1"]
    with subprocess.Popen([*COMMAND, "run", *flags], env=processes.python_environment()) as process:
        try:
            ((_, server),) = until(lambda: payments(tmp_path))
        finally:
            process.kill()
    until(lambda: not alive(int(server)))
    cut_short, other = waystate.resume().episodes
    assert (cut_short.success, other.success) == (None, True) and "call to pay" in cut_short.detail
    assert [to for to, _ in payments(tmp_path)] == ["ann", "bob"]


def test_a_runner_starts_and_reaches_only_what_its_operator_allows(
    tmp_path, bank, cluster, model, monkeypatch
):
    monkeypatch.setenv("WAYSTATE_ALLOWED_COMMANDS", f"another-server\n{bank}\n")
    cluster.serve("runner", flags=[f"--data-root={tmp_path}"])
    spec = {"data": task_file(tmp_path, paying("ann")), "agent": "expert"}
    assert waystate.run(spec, env=f"mcp:{bank}", server=cluster.url).success_rate == 1
    model.verify_request = lambda *_: model.bodies.append("a connection")
    for server, variable in (
        (f"touch {tmp_path}/ran", "COMMANDS"),
        (f"{bank} http", "COMMANDS"),
        (model.url, "URLS"),
    ):
        with pytest.raises(BadInput, match=f"WAYSTATE_ALLOWED_{variable}"):
            waystate.run(spec, env="mcp", env_options={"servers": [server]}, server=cluster.url)
    assert not model.bodies and not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("server", "options", "problem"),
    [
        ("", {}, "give a server"),
        ("no-such-server --flag", {}, "no program 'no-such-server'"),
        ("python 'server.py", {}, "no closing quotation"),
        ("python", {"server": "x"}, "did you mean 'servers'"),
    ],
)
def test_a_wrong_setting_is_explained(server, options, problem):
    with pytest.raises(BadInput, match=problem):
        McpEnvironment(Setup(server, options=options))
