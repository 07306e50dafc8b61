"""The trace of an own agent's episode."""

import contextlib
import json
import shlex
import sys
import time
from collections import Counter

import pytest
import testing_agents
from testing_tally import counting, write_tasks

from fakes.collector import Collector
from fakes.model import arbitrary
from harness.support import cli, until


@pytest.fixture
def collector(monkeypatch):
    with contextlib.closing(Collector()) as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.grpc_url)
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "100")
        yield receiver


def run(agent, folder, *flags):
    data = write_tasks(folder / "tasks.jsonl", 1)
    result = cli("run", "--env=tally", "--data", data, "--agent", agent, "--json", *flags)
    return json.loads(result.stdout)["episodes"][0]


def test_a_command_is_not_named(collector, model, tmp_path):
    model.answer = counting
    command = shlex.join([sys.executable, testing_agents.__file__, "--token=PRIVATE"])
    assert run(f"command:{command}", tmp_path, "--base-url", model.url)["success"]
    assert collector.named("invoke_agent command") and b"PRIVATE" not in collector.data
    assert [span["waystate.step"] for span in collector.named("environment.Act")] == [1, 2]


@pytest.mark.parametrize("on_the_bus", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_calls_tools_and_verdicts_make_one_trace_and_nothing_else_does(
    collector, model, tmp_path, request, on_the_bus
):
    def answer(body):
        if "The others say" in json.dumps(body["messages"]) and len(body["messages"]) == 2:
            time.sleep(1.2)  # For a pulse.
        return (counting if "tools" in body else arbitrary)(body)

    model.answer, flags = answer, [f"--base-url={model.url}"]
    if on_the_bus:
        names = ("runner", "gateway", "realizer", "proposer", "validator", "replanner")
        (cluster := request.getfixturevalue("cluster")).serve(
            *names, flags=[*flags, f"--data-root={tmp_path}"]
        )
        flags = ["--server", cluster.url]
    assert run("installed:fan-out", tmp_path, "--set=sdp.mode=watch", *flags)["steps"] == 8
    until(lambda: collector.named("invoke_agent installed:fan-out"))
    until(lambda: len(collector.named("chat")) == len(model.bodies))
    names = Counter(span.name for span in collector.spans)
    # The survey of the tasks comes before any episode.
    assert len({span.trace for span in collector.spans if not span.name.endswith("/Survey")}) == 1
    assert (names["realizer.Relay"], names["execute_tool add"]) == (8, 4) and collector.named("verdict")
    assert not [name for name in names if "Gateway" in name or "Episode" in name]
