"""A canary that is judged by a rule."""

import contextlib

import pytest
from testing_ladder import SPEC

import waystate
from harness.support import cli, cli_json, until
from samples.canaries import simulated
from waystate.bus import trials
from waystate.bus.connection import connect
from waystate.bus.routes import Route, Table
from waystate.bus.verdicts import Counts, Rule
from waystate.v1.trajectory_pb2 import Pins, Started


@pytest.mark.parametrize(
    ("canary", "action"),
    [
        ({"canary": 0.7}, "promote"),
        ({"canary": 0.9, "slowdown": 1.5}, "promote"),
        ({"canary": 0.6}, "rollback"),
        ({"canary": 0.9, "errors": (0.02, 0.15)}, "rollback"),
        ({"canary": 0.9, "slowdown": 2.5}, "rollback"),
    ],
)
def test_the_rule_is_seldom_wrong_however_often_it_looks(canary, action):
    assert [simulated(seed, 0.7, **canary)[0] for seed in range(40)].count(action) >= 38


def test_repeats_of_a_few_tasks_decide_nothing():
    assert simulated(0, 1, 1, errors=(0, 0), repeats=500, tasks=3) == (None, 3)
    assert simulated(0, 1, 1, errors=(0, 0), repeats=1, tasks=1500)[0] == "promote"


def test_repeats_do_not_get_a_worse_canary_promoted():
    assert [simulated(seed, 0.7, 0.5, repeats=20)[0] for seed in range(20)] == ["rollback"] * 20


def test_a_count_of_the_last_release_begins_again():
    old = trials.Ledger(revision=2, canary=Counts(episodes=90, scored=90, won=90))
    assert old.after(2, [trials.Play("canary", "a", Counts.of(False, False, 1))]).canary.episodes == 1


@pytest.mark.parametrize(
    ("weight", "rule"),
    [(100, Rule()), (10, Rule(margin=0)), (10, Rule(slowdown=1)), (10, Rule(margin="nan"))],
)
def test_a_rule_that_could_never_promote_is_refused(weight, rule):
    with pytest.raises(waystate.BadInput, match=r"below 100|--margin"):
        Route().with_canary("new", weight, rule)


async def test_runners_add_up_their_episodes_in_order_and_only_those_of_this_route(cluster):
    def canary(table, weight):
        return table.changed("validator", "canary", lambda route: route.with_canary("new", weight), False)

    def begin(runner, index, variant, revision=2, task=""):
        pins = Pins(revision=revision, variants={"validator": variant})
        stack = contextlib.ExitStack()
        watched = stack.enter_context(runner.watching(Started(run_id="r", index=index, pins=pins), table))
        runner.note(f"r-{index}", "validator", 1, fell_back=variant == "new")
        watched.ended, watched.success, watched.task = index != 3, True, task or f"q{index}"
        return stack

    async def counted():
        await one.report(table)
        await other.report(table)
        trial = (await trials.current(bus, table))["validator"]
        return trial.stable.won, trial.canary.won, trial.canary.errors

    table = canary(canary(Table(), 5), 50)
    async with connect(cluster.url, "test") as bus:
        one, other = trials.Trials(bus), trials.Trials(bus)
        with begin(one, 0, "default"):
            begin(one, 1, "new").close()
            begin(other, 2, "default").close()
            begin(other, 3, "default").close()  # It was handed over.
            begin(other, 4, "default", revision=1).close()
            assert await counted() == (1, 0, 0)
        assert await counted() == (2, 1, 1)
        begin(other, 5, "default", task="q0").close()  # The first runner has counted that task.
        begin(other, 6, "new", task="q0").close()
        assert await counted() == (2, 2, 2)
        table = canary(table, 60)
        assert await counted() == (0, 0, 0)


@pytest.mark.slow
def test_the_runners_roll_back_a_worse_validator_and_promote_a_better_one(cluster, monkeypatch):
    def judged(variant, margin):
        rule = ["--judge", f"--margin={margin}", "--slowdown=50"]
        assert cli("route", "canary", "validator", variant, "--weight=50", *rule).returncode == 0
        (last,) = until(
            lambda: [c for c in cli_json("route", "history")["changes"][-1:] if c["reason"]], 120, 0.5
        )
        assert last["reason"].startswith(f"{variant}, after") and not last["route"]["canary"]
        return last["action"], last["route"]["stable"]

    monkeypatch.setenv("WAYSTATE_SERVER", cluster.url)
    cluster.serve("proposer", "realizer", "validator", "runner")
    cluster.serve("validator", flags=["--variant=worse", "--set=validator.options.lapses=1"])
    assert "add --judge" in cli("route", "canary", "validator", "worse", "--margin=5").stderr
    cli("run", *(f"--set={key}={value}" for key, value in SPEC.items()), "--episodes=10000", "--detach")
    assert judged("worse", 1) == ("rollback", "default")
    cli("route", "switch", "validator", "worse")
    assert judged("default", 30) == ("promote", "default")
