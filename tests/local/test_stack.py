"""`waystate up` and `waystate down`."""

import asyncio
import os
import signal
import subprocess

import grpc
import pytest

import waystate
from harness.support import SMALL_MODEL, alive, cli, cli_json, fetch, nats_server, need, on_each_nats, until
from waystate.bus.connection import connect
from waystate.local import stack, starting
from waystate.rpc import OPERATORS, methods_of
from waystate.system import processes


@pytest.mark.slow
def test_up_run_show_and_down_with_the_real_model(cold, monkeypatch):
    need(stack.nats_server(), "nats-server")
    try:
        started = cli_json("up", "--model", SMALL_MODEL, "--port", 0)
        assert cli("up").stdout.strip() == started["server"]
        with monkeypatch.context() as changed:
            changed.setenv("WAYSTATE_CONSOLE_TOKEN", "a new token, which is long enough")
            refused = cli("up", "--model=other", "--port=1", "--data-root=/").stderr
        assert "another --model and --port and --data-root and WAYSTATE_CONSOLE_TOKEN;" in refused
        services = {
            "proposer",
            "realizer",
            "validator",
            "replanner",
            "prober",
            "strategist",
            "judge",
            "user",
            "runner",
            "gateway",
            "console",
            "coordinator",
            "learner",
            "courier",
            "model",
        }
        # `status` lists the replicas that answer it in time, which on a loaded machine may not be all.
        until(lambda: {replica["service"] for replica in cli_json("status")["services"]} == services)
        run = cli_json("run", "--server", started["server"], "--set=horizon=2", "--set=sdp.max_plan=2")
        assert run["episodes"][0]["prompt_tokens"] > 0
        assert "plan: " in cli("show").stdout
        assert run["run"] in fetch(f"{started['console']}/")[1]
        os.kill(started["processes"]["model"]["pid"], signal.SIGKILL)
        until(lambda: cli_json("status")["missing"] == [{"service": "model", "variant": "default"}])
        until(lambda: "not answering: model<" in fetch(f"{started['console']}/")[1])
    finally:
        assert cli("down").returncode == 0
    assert not any(alive(process["pid"]) for process in started["processes"].values())
    assert "waystate up" in cli("show").stderr
    try:
        waystate.up(no_model=True, port=0)
        assert waystate.load().run == run["run"]
    finally:
        waystate.down()


@pytest.mark.slow
def test_a_failed_up_leaves_nothing_running(home, tmp_path):
    need(stack.nats_server(), "nats-server")
    (tmp_path / "config.json").write_text("{}")
    result = cli("up", "--model", tmp_path, "--port", 0)
    assert result.returncode == 2 and "cannot use the model" in result.stderr
    assert stack.current() is None and "Server Exiting" in (home / "logs" / "nats.log").read_text()


@pytest.mark.slow
@on_each_nats
async def test_only_its_owner_can_use_it_and_does_so_from_any_folder(
    cold, home, tmp_path, monkeypatch, nats_program
):
    (tmp_path / "nats-server").symlink_to(nats_server(nats_program))
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("WAYSTATE_NATS_TOKEN", "that-of-some-other-bus")
    try:
        started = cli_json("up", "--no-model", "--port", 0)
        server, addresses = started["server"], {n: p["address"] for n, p in started["processes"].items()}
        with monkeypatch.context() as elsewhere:
            elsewhere.setenv("WAYSTATE_HOME", str(tmp_path / "another"))
            run = cli_json("run", "--agent=expert", "--server", server.replace("127.0.0.1", "localhost"))
        assert run["run"] in fetch(f"{started['console']}/")[1] and started["console"] in cli("up").stderr
        assert started["console"] not in cli("status", "--json").stdout

        with monkeypatch.context() as stranger:
            stranger.setenv("XDG_STATE_HOME", str(tmp_path / "theirs"))
            stranger.delenv("WAYSTATE_NATS_TOKEN")
            assert "admits only the user who started it" in cli("runs", "--server", server).stderr
        assert fetch(addresses["console"])[0] == 403
        for method in (methods_of(name)[0] for name in (*OPERATORS, "learner")):
            async with grpc.aio.insecure_channel(addresses[method.operator]) as channel:
                call = channel.unary_unary(f"/{method.service}/{method.name}")(b"")
                assert await call.code() == grpc.StatusCode.UNAUTHENTICATED
        assert [path for path in (home, *home.rglob("*")) if path.stat().st_mode & 0o077] == []

        async with connect(server, "replica") as bus:  # It outlasts the token that it began with.
            await asyncio.to_thread(cli, "down")
            await asyncio.to_thread(cli_json, "up", "--no-model", "--port", server.rpartition(":")[2])
            await bus.put("waystate-keys", "still", b"here")
    finally:
        cli("down")


async def test_no_service_starts_before_a_slow_nats_is_ready(monkeypatch, tmp_path):
    order = []

    async def await_nats(*_):
        await asyncio.sleep(0.05)
        order.append("nats")

    async def start_service(_, name, *flags, model_url=None, **__):
        order.append(name)
        return await model_url() if model_url else "http://model"

    monkeypatch.setattr(starting, "_await_nats", await_nats)
    monkeypatch.setattr(starting, "_start_service", start_service)
    await starting._start_all(stack.Stack(server="", model="quick"), None, tmp_path, print)
    assert order[:2] == ["nats", "model"] and "runner" in order


def test_down_does_not_wait_for_a_process_to_be_reaped(home, monkeypatch):
    monkeypatch.setattr(stack, "DRAIN_SECONDS", 3600)
    home.mkdir()
    with subprocess.Popen(["sleep", "600"]) as process:
        stack.record(stack.Stack(server=""), "runner", process)
        assert stack.stop() == ["runner"] and not alive(process.pid)


def test_a_service_that_waits_for_the_model_ends_if_up_does(tmp_path):
    with processes.spawn(["judge"], log := tmp_path / "log", tied=False, asks=True) as process:
        process.stdin.close()
        assert process.wait(60) == 1
    assert "ended before the model was ready" in log.read_text()
