"""A run on the bus as a whole: submitting it, leaving it, ending it and removing it."""

import asyncio
import json
import random
import signal
import subprocess

import pytest

import waystate
from fakes.model import calling, completion
from harness.support import COMMAND, cli, cli_json, eventually, fetch, journal_of, of_kind, until
from samples.tool_tasks import task_file
from waystate.bus import queue
from waystate.bus.connection import connect
from waystate.bus.layout import JOURNAL, KEPT_PAYLOADS
from waystate.calls import arguments_of
from waystate.errors import Overloaded
from waystate.journal.jetstream import StreamJournal
from waystate.running.launch import execute
from waystate.running.progress import Progress
from waystate.spec import Spec
from waystate.spec.runs import RunEntry
from waystate.system import processes
from waystate.v1.trajectory_pb2 import Event, Strategized


@pytest.fixture
def fleet(cluster, monkeypatch):
    monkeypatch.setenv("WAYSTATE_SERVER", cluster.url)
    cluster.serve("runner", "realizer")
    return cluster


@pytest.fixture
def gate(tmp_path):
    (path := tmp_path / "gate").write_text("0")
    return path


def held_after_one_episode(gate):
    options = json.dumps({"gate": str(gate), "ungated": [0]})
    return ["--env=counter", "--agent=random", f"--set=env_options={options}", "--set=concurrency=1"]


@pytest.mark.slow
@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGHUP])
def test_a_run_goes_on_without_its_client_which_can_attach_again(fleet, gate, blow):
    command = [*COMMAND, "run", *held_after_one_episode(gate), "--episodes=4"]
    with subprocess.Popen(
        command, env=processes.python_environment(), stderr=subprocess.PIPE, text=True
    ) as client:
        assert client.stderr.readline().startswith("1/4")
        client.send_signal(blow)
        assert ("waystate attach" in client.stderr.read()) == (blow == signal.SIGHUP)
    assert len(waystate.load(server=fleet.url).episodes) == 1
    gate.write_text("5")
    until(lambda: len(waystate.load(server=fleet.url).episodes) == 4)
    assert [episode["success"] for episode in cli_json("attach")["episodes"]] == [True] * 4


@pytest.mark.slow
def test_a_detached_run_can_be_cancelled_and_keeps_what_it_finished(fleet, gate):
    run = cli("run", *held_after_one_episode(gate), "--episodes=1000", "--detach").stdout.strip()
    until(lambda: waystate.load(run, server=fleet.url).episodes)
    assert cli("cancel", run).returncode == 0
    attached = cli("attach", run, "--json")
    assert attached.returncode == 1 and "cancelled" in attached.stderr
    assert json.loads(attached.stdout)["episodes"][0]["success"]
    assert cli("cancel", "nosuchrun").returncode == 2


async def test_a_run_that_is_submitted_again_with_its_key_is_run_once(fleet):
    def submit(**changes):
        return waystate.run_async(
            {"agent": "expert", "episodes": 9} | changes, key="nightly * >", server=fleet.url
        )

    first, second = await asyncio.gather(submit(), submit())
    assert first == second == await submit() and len(waystate.status(server=fleet.url).runs) == 1
    with pytest.raises(waystate.BadInput, match="different spec"):
        await submit(episodes=8)


async def test_a_full_queue_refuses_a_run(cluster, monkeypatch):
    monkeypatch.setattr(queue, "MAX_QUEUED", 5)
    large = RunEntry(spec=Spec(episodes=1000).model_dump_json())
    async with connect(cluster.url, "test") as bus:
        await queue.submit(bus, large, "first")
        with pytest.raises(Overloaded, match="4 episodes are queued"):
            await queue.submit(bus, large, "second")


@pytest.mark.slow
async def test_an_episode_that_kills_its_runners_is_given_up_and_takes_no_other_with_it(cluster):
    _, runner = cluster.serve("realizer", "runner")
    operators = {role: {"implementation": "dice"} for role in ("proposer", "realizer", "validator")}
    operators["realizer"]["options"] = {"pause": 0.2}
    cluster.serve("proposer", "validator")
    settings = {
        "env": "clock",
        "env_options": {"deadly": 1},
        "episodes": 3,
        "horizon": 3,
        "sdp": {"replans": 0},
    }
    running = asyncio.create_task(execute(Spec.of(settings | operators), progress := Progress(), cluster.url))
    while not running.done():
        await eventually(lambda runner=runner: running.done() or runner.poll() is not None, 120)
        if runner.poll() is not None:
            (runner,) = await asyncio.to_thread(cluster.serve, "runner")
    await running
    assert [episode.stop_reason == "interrupted" for episode in progress.run.episodes] == [False, True, False]


@pytest.mark.slow
async def test_pruning_removes_whole_old_episodes_and_leaves_their_summaries(fleet):
    old = waystate.run(agent="expert", episodes=3, server=fleet.url)
    async with connect(fleet.url, "test") as bus:
        large = Event(strategized=Strategized(strategy="x" * 2**20))
        await (await StreamJournal(bus).claim(old.episodes[0].id, "test")).append([large])
        await (await StreamJournal(bus).claim(f"{old.run}-7", "test")).append([Event()])
        assert "removed 0" in cli("prune", "--days=1").stdout
        assert "removed 3" in cli("prune", "--days=0").stdout
        assert (await bus.js.stream_info(JOURNAL)).state.messages == 3 + 2
        assert (await bus.js.stream_info(f"OBJ_{KEPT_PAYLOADS}")).state.bytes < 1000
    assert waystate.load(old.run, server=fleet.url) == old
    assert "removed by `waystate prune`" in cli("show", old.episodes[0].id).stderr
    assert cli("report", old.run).returncode == 0


def test_a_call_of_200_kb_and_a_result_of_100_kb_cross_the_bus_whole(cluster, model, tmp_path):
    text = random.Random(0).randbytes(100_000).hex()
    model.answer = lambda body: (
        completion("Halved.")
        if body["messages"][-1]["role"] == "tool"
        else calling(("halve", {"text": text}))
    )
    cluster.serve("runner", "realizer", flags=[f"--base-url={model.url}", f"--data-root={tmp_path}"])
    data = task_file(tmp_path, {"answer": "halved"})
    run = waystate.run(env="scribe", data=data, agent="react", server=cluster.url)
    assert run.success_rate == 1
    *_, called, result = model.bodies[-1]["messages"]
    assert json.loads(called["tool_calls"][0]["function"]["arguments"]) == {"text": text}
    assert result["content"] == text[::2]
    acted, _ = of_kind(journal_of(run, server=cluster.url), "acted")
    assert (arguments_of(acted.calls[0]), acted.observation.results) == ({"text": text}, [text[::2]])


def test_the_number_of_series_levels_off(fleet):
    def series(names, episodes):
        for name in names:
            with pytest.raises(waystate.BadInput):
                waystate.run(env=f"junk{name}", agent="random", server=fleet.url)
        run = waystate.run(
            env="clock", agent="random", horizon=1, episodes=episodes, concurrency=32, server=fleet.url
        )
        assert len(run.scored) == episodes
        pages = (fetch(child.metrics)[1] for child in fleet.children[1:])
        return {
            line.rpartition(" ")[0]
            for page in pages
            for line in page.splitlines()
            if line.startswith("waystate")
        }

    few = series(range(1), 10)
    assert any('env="clock"' in line for line in few)
    # These appear with the first drop, retry or look at the roster, and their labels come from a short list.
    by_chance = ("waystate_drops", "waystate_operator_retries", "waystate_expected_replicas")
    assert {line for line in series(range(1, 6), 100) - few if not line.startswith(by_chance)} == set()


@pytest.mark.slow
def test_a_large_run_is_counted_whole_and_shown_in_part(fleet):
    for server in (None, fleet.url):
        run = waystate.run(env="levers", agent="random", episodes=1100, concurrency=32, server=server)
        shown = waystate.show(run.run, server=server)
        assert (
            f"won {sum(e.success for e in run.episodes)} of 1100" in shown and len(shown.splitlines()) < 120
        )
        assert waystate.status(server=server).runs[-1].success_rate == run.success_rate
