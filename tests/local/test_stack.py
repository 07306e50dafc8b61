"""`waystate up` and `waystate down`."""

import pytest

import waystate
from harness.support import SMALL_MODEL, alive, cli, cli_json, fetch, need, until
from waystate.local import stack


@pytest.mark.slow
def test_up_run_show_and_down_with_the_real_model(monkeypatch):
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
            "runner",
            "console",
            "coordinator",
            "learner",
            "courier",
        }
        # `status` lists the replicas that answer it in time, which on a loaded machine may not be all.
        until(lambda: {replica["service"] for replica in cli_json("status")["services"]} == services)
        run = cli_json("run", "--server", started["server"], "--set=horizon=2", "--set=sdp.max_plan=2")
        assert run["episodes"][0]["prompt_tokens"] > 0
        assert "plan: " in cli("show").stdout
        assert run["run"] in fetch(started["processes"]["console"]["address"])[1]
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
