"""Services that should be up, and are not."""

import pytest

from harness.support import cli, cli_json, fetch, metric, until
from waystate.bus import discovery, roster
from waystate.cli.cluster import scale
from waystate.local.stores import on_bus


@pytest.mark.slow
def test_a_killed_service_is_missed_until_it_is_back_or_forgotten(cluster, monkeypatch):
    def missing():
        return [f"{each['service']}@{each['variant']}" for each in cli_json("status")["missing"]]

    monkeypatch.setenv("WAYSTATE_SERVER", cluster.url)
    judge, _ = cluster.serve("judge", "validator")
    routed, idle = (cluster.serve("validator", flags=[f"--variant={name}"])[0] for name in ("routed", "idle"))
    assert cli("route", "shadow", "validator", "routed").returncode == 0
    for process in (judge, routed, idle):
        process.kill()
    console, runner = cluster.serve("console", "runner")
    until(lambda: missing() == ["judge@default", "validator@routed"])
    assert "waystate forget judge" in cli("status").stdout
    until(lambda: "not answering: judge, validator@routed" in fetch(f"{console.address}/")[1])
    until(lambda: metric(runner, "waystate_expected_replicas", component="validator") == 1)
    assert 'waystate_expected_replicas{component="judge",variant="default"} 0.0' in fetch(runner.metrics)[1]

    assert "did you mean 'judge'" in cli("forget", "juge").stderr
    assert cli("forget", "Judge").returncode == 0
    cluster.serve("validator", flags=["--variant=routed"])
    until(lambda: not missing())
    until(lambda: "not answering" not in fetch(f"{console.address}/operators")[1])


def test_a_model_service_that_is_scaled_away_is_no_longer_expected(cluster, monkeypatch):
    async def come_and_go(bus):
        async with discovery.announced(bus, discovery.Replica(service="model").model_copy):
            return await roster.expected(bus)

    assert on_bus(cluster.url, come_and_go) == {("model", "default")}
    for name in ("release.Release", "workloads.scale", "workloads.await_ready"):
        monkeypatch.setattr(f"waystate.cluster.{name}", lambda *_: None)
    scale("model", 0, server=cluster.url)
    assert not on_bus(cluster.url, roster.expected)
