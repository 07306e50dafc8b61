"""Variants and routes, with episodes running."""

import asyncio
import itertools
import subprocess
import sys
from pathlib import Path

import pytest

import waystate
from harness.support import cli, cli_json, eventually, journal_of, metric, of_kind, until, without_origin
from waystate.bus import routes, routing, shadows
from waystate.bus.calls import Caller
from waystate.bus.connection import connect
from waystate.journal import events_of
from waystate.journal.jetstream import StreamJournal
from waystate.running.launch import execute
from waystate.running.progress import Progress
from waystate.serving.service import spare_port
from waystate.spec.files import spec_from
from waystate.system import processes

AGENT = {f"{role}.implementation": "dice" for role in ("proposer", "realizer", "validator")}
AGENT |= {"env": "clock", "sdp.replans": 0, "horizon": 6}


@pytest.fixture
def fleet(cluster, monkeypatch):
    monkeypatch.setenv("WAYSTATE_SERVER", cluster.url)
    cluster.serve("proposer", "realizer", "validator", "runner")
    return cluster


def variant(cluster, name, implementation):
    flags = [f"--variant={name}", f"--set=validator.implementation={implementation}"]
    return cluster.serve("validator", flags=flags)[0]


def route(command):
    result = cli("route", *command.split())
    assert result.returncode == 0, result.stderr
    return result.stdout


def validators(events):
    return [event.origin for event in events if event.HasField("validated")]


def start(cluster, **settings):
    progress = Progress()
    return progress, asyncio.create_task(execute(spec_from({}, AGENT, settings), progress, cluster.url))


@pytest.mark.slow
def test_shadow_canary_promote_and_roll_back(fleet):
    def run():
        return waystate.run(AGENT, episodes=24, concurrency=24, server=fleet.url)

    refused = cli("route", "switch", "validator", "never")
    assert refused.returncode == 2 and "no healthy replica" in refused.stderr and "default" in refused.stderr
    variant(fleet, "never", "instant")
    plain = run()
    assert route("shadow Validator NEVER") == "validator: default 100%, never shadow\n"
    shadowed = run()
    verdicts = []
    for index in range(24):
        events = journal_of(shadowed, index, server=fleet.url)
        assert without_origin(events) == without_origin(journal_of(plain, index, server=fleet.url))
        verdicts += [event.validated.k for event in events if event.HasField("validated")]
    expected = {"agreed": verdicts.count(0), "differed": verdicts.count(1), "failed": 0}
    until(
        lambda: (
            expected.items() <= cli_json("report", shadowed.run)["shadows"].get(shadowed.run, [{}])[0].items()
        )
    )
    assert "k = 1  k = 0" in route("differences validator")
    variant(fleet, "same", "dice")
    route("shadow validator same")
    assert route("differences validator") == "same has not differed\n"
    earlier = cli_json("route", "differences", "validator", "--variant=never")["differences"]
    assert {(each["variant"], each["used_variant"]) for each in earlier} == {("never", "default")}
    route("rollback validator")

    route("canary validator never --weight 50")
    mixed = run()
    rows = cli_json("report", mixed.run)["variants"][f"validator in {mixed.run}"]
    assert [(row["label"], row["means"]["certified"] > 0) for row in rows] == [
        ("default", True),
        ("never", False),
    ]
    until(
        lambda: (
            sum(
                cli_json("route", "show")["trials"]["validator"][arm]["episodes"]
                for arm in ("stable", "canary")
            )
            == 24
        )
    )
    assert route("promote validator") == "validator: never 100%\n"
    assert {(o.variant, o.implementation) for o in validators(journal_of(run(), server=fleet.url))} == {
        ("never", "instant")
    }
    assert route("rollback validator") == "validator: default 50%, never 50% (canary)\n"
    changes = [change["action"] for change in cli_json("route", "history")["changes"]]
    assert changes == ["shadow", "shadow", "rollback", "canary", "promote", "rollback"]
    (line,) = [row.split() for row in cli("status").stdout.splitlines() if "never" in row]
    assert line[:5] == ["validator", "never", "50%", "(canary)", "1"] and int(line[6]) > len(verdicts)


@pytest.mark.parametrize("implementation", ["dice", "broken"])
@pytest.mark.slow
def test_calls_to_a_canary_that_dies_or_fails_fall_back_and_the_journal_says_so(fleet, implementation):
    replica = variant(fleet, "new", implementation)
    route("canary validator new --weight 100")
    if implementation == "dice":
        replica.kill()
    run = waystate.run(AGENT, server=fleet.url)
    origins, cause = (
        validators(journal_of(run, server=fleet.url)),
        {"dice": "no replica", "broken": "KeyError"},
    )
    assert run.episodes[0].fallbacks == len(origins) > 1 and run.episodes[0].success is not None
    assert all((o.variant, o.fallback.variant) == ("default", "new") for o in origins)
    assert cause[implementation] in origins[0].fallback.cause
    assert "validator default stood in for new" in waystate.show(run.run, server=fleet.url)
    replica.kill()
    variant(fleet, "new", "dice")
    until(lambda: not waystate.run(AGENT, server=fleet.url).episodes[0].fallbacks)


async def test_an_episode_that_starts_after_a_change_has_the_new_route(cluster, monkeypatch):
    monkeypatch.setattr(routing, "_REFRESH_SECONDS", 3600)
    monkeypatch.setattr(routing, "_FALLBACK_SECONDS", 60)
    async with (
        connect(cluster.url, "operator") as ours,
        connect(cluster.url, "runner") as bus,
        Caller.open(bus) as caller,
        routing.Router.open(bus, caller) as router,
    ):
        jobs = await bus.nats.subscribe("job")
        await bus.nats.flush()
        for revision in range(1, 200):
            await routes.change(ours, "validator", "switch", lambda route: route, now=True)
            await ours.nats.publish("job")
            await jobs.next_msg(60)
            await router.catch_up()
            assert router.table.last.revision == revision


async def test_no_episode_waits_for_a_shadow(cluster):
    stuck = variant(cluster, "stuck", "stuck")
    async with connect(cluster.url, "test") as bus:
        await routes.change(bus, "validator", "shadow", lambda route: route.with_shadow("stuck"))
        *_, runner = await asyncio.to_thread(cluster.serve, "proposer", "realizer", "validator", "runner")
        async with asyncio.timeout(60):
            run = await waystate.run_async(AGENT, episodes=64, concurrency=64, server=cluster.url)
        journals = [events_of(await StreamJournal(bus).records(episode.id)) for episode in run.scored]
        assert len(journals) == 64 and not await shadows.agreement(bus)
    # The run is over, and the shadow still holds a copy of every call that the runner had room for.
    skipped = metric(runner, "waystate_shadow_calls_total", outcome="skipped")
    held = sum(len(of_kind(events, "validated")) for events in journals) - skipped
    assert held > 0 and skipped > 0
    until(lambda: metric(stuck, "waystate_operator_busy") == held)


@pytest.mark.slow
async def test_a_running_episode_keeps_its_variant_across_runners_until_the_switch_is_forced(fleet):
    variant(fleet, "new", "dice")
    (runner,) = [child for child in fleet.children if "runner" in child.args]
    progress, running = start(fleet, horizon=10_000, **{"realizer.options.pause": 0.02})
    async with connect(fleet.url, "test") as bus:

        async def variants():
            tail = StreamJournal(bus).tail(f"{progress.run_id}-0")
            return [origin.variant for origin in validators(events_of([record async for _, record in tail]))]

        async def after_five_more():
            least = len(await variants()) + 5

            async def enough():
                return len(found := await variants()) >= least and found

            return await eventually(enough)

        async def moved():
            return "new" in await variants()

        await after_five_more()
        await routes.change(bus, "validator", "switch", lambda route: route.switched("new"))
        runner.kill()
        await asyncio.to_thread(fleet.serve, "runner")
        assert set(await after_five_more()) == {"default"}
        await routes.change(bus, "validator", "switch", lambda route: route.switched("new"), now=True)
        await eventually(moved)
        assert [name for name, _ in itertools.groupby(await after_five_more())] == ["default", "new"]
    running.cancel()
    await asyncio.wait([running])


@pytest.mark.slow
async def test_switching_from_llm_to_nli_and_back_under_load_fails_no_call(cluster, model):
    cluster.serve("proposer", "realizer", "validator", "runner", flags=[f"--base-url={model.url}"])
    variant(cluster, "nli", "nli")
    progress, running = start(cluster, episodes=10**6, horizon=1, **{"validator.implementation": "llm"})

    def served(variants, since):
        """Also in the chain whose order is checked below, which may be the slowest."""
        found = [e for e in list(progress.episodes.values())[since:] if e.variants == variants]
        return len(found) > 5 and any(e.index % 4 == 0 for e in found)

    async with connect(cluster.url, "test") as bus:
        for name in ("default", "nli", "default"):
            await routes.change(bus, "validator", "switch", lambda route, name=name: route.switched(name))
            wanted, seen = {"validator": ["nli"]} if name == "nli" else {}, len(progress.episodes)
            await eventually(lambda w=wanted, n=seen: served(w, n), 150)
        finished = progress.run
        running.cancel()
        await asyncio.wait([running])
        origins = []
        for episode in finished.episodes:
            assert episode.success is not None and not episode.fallbacks
            first, *rest = validators(events_of(await StreamJournal(bus).records(episode.id)))
            assert all(origin.implementation == first.implementation for origin in rest)
            origins += [first.implementation] * (episode.index % 4 == 0)
    assert [name for name, _ in itertools.groupby(origins)] == ["llm", "nli", "llm"]


@pytest.mark.slow
def test_the_example_validator_gives_the_same_verdicts_as_a_plug_in_and_behind_the_bridge(fleet):
    address, example = (
        f"127.0.0.1:{spare_port()}",
        Path(__file__).parents[2] / "deploy/examples/own_validator.py",
    )
    fleet.serve("validator", flags=["--variant=words", f"--target={address}"])
    assert "no healthy replica" in cli("route", "switch", "validator", "words").stderr
    fleet.children.append(
        subprocess.Popen([sys.executable, example, address], env=processes.python_environment())
    )
    until(lambda: cli("route", "switch", "validator", "words").returncode == 0)
    spec = AGENT | {"env": "corridor", "validator.implementation": "words", "horizon": 4}
    spec |= {f"{role}.implementation": "corridor" for role in ("proposer", "realizer")}
    bridged, embedded = journal_of(waystate.run(spec, server=fleet.url), server=fleet.url), waystate.run(spec)
    assert without_origin(bridged) == without_origin(journal_of(embedded)) and embedded.episodes[0].certified
    assert {(origin.variant, origin.implementation) for origin in validators(bridged)} == {("words", "grpc")}
