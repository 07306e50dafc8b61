"""`report --fail-under` and `--max-drop`."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import waystate
from harness.support import cli
from samples.scored_runs import played
from waystate.analysis.gates import Gate, Limit

HALF = {"a": True, "b": True, "c": False, "d": False}


def failures(*runs, under=(), drop=()):
    return Gate([*map(Limit.parse_floor, under)], [*map(Limit.parse, drop)]).failures([runs])


def test_a_threshold_counts_what_was_left_out_as_lost():
    run = played("r", {"a": True, "b": True, "c": None}, asked=4)
    assert not failures(run, under=["50"])
    assert failures(run, under=["51"]) == [
        "r: success is 50%, with the 2 left out counted as lost, which is under 51%"
    ]


def test_a_baseline_is_not_held_to_the_threshold():
    assert not failures(played("old", HALF), played("new", HALF | {"c": True}), under=["75"])


def test_an_episode_that_was_never_measured_has_nothing_of_a_metric():
    run = played("r", {"a": {"success": True, "metrics": {"f1": 0.8}}, "b": False})
    assert not failures(run, under=["f1=40"]) and failures(run, under=["f1=41"])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (played("old", HALF), HALF | {"a": False}),
        (played("old", HALF), HALF | {"a": None}),
        (played("old", HALF), {"b": True, "c": False, "d": False, "new": True}),
        (played("old", HALF), HALF | {"a": {"success": True, "task_digest": "made easier"}}),
        (played("old", HALF | {"c": None}), HALF),
        (played("old", {"a": True, "b": True, "c": False}, asked=4), HALF),
    ],
)
def test_no_loss_hides_in_a_task_that_is_missing(before, after):
    runs = before, played("new", after)
    assert failures(*runs, drop=["24"]) and not failures(*runs, drop=["25"])


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.booleans(), min_size=12, max_size=12), st.sets(st.integers(0, 11)), st.integers(2, 100))
def test_leaving_episodes_out_never_turns_a_failure_into_a_pass(results, left_out, limit):
    def fails(values):
        tasks = [{f"t{n}": values[at + 2 * n : at + 2 * n + 2] for n in range(3)} for at in (0, 6)]
        runs = [played(name, each, repeats=2) for name, each in zip("ab", tasks, strict=True)]
        return bool(failures(*runs, under=[str(limit)])), bool(failures(*runs, drop=[str(limit // 3)]))

    partial = [None if n in left_out else won for n, won in enumerate(results)]
    assert all(now >= was for was, now in zip(fails(results), fails(partial), strict=True))


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        ({"under": ["0.8"]}, "write 80"),
        ({"under": ["nan"]}, "from 0 to 100"),
        ({"under": ["sucess=5"]}, "did you mean 'success'"),
        ({"under": ["calls=5"]}, "values outside"),
        ({"drop": ["5"]}, "no drop to measure"),
    ],
)
def test_a_gate_that_would_test_nothing_is_refused(limits, cause):
    with pytest.raises(waystate.BadInput, match=cause):
        failures(played("r", {"a": {"success": True, "metrics": {"calls": 7}}}), **limits)


def test_the_exit_status_tells_a_job_whether_it_passed():
    good, bad = (waystate.run(agent=agent, episodes=4, horizon=8).run for agent in ("expert", "random"))
    assert cli("report", bad, good, "--brief", "--max-drop=0", "--fail-under=100").returncode == 0
    failed = cli("report", good, bad, "--brief", "--max-drop=10", "--json")
    (failure,) = json.loads(failed.stdout)["failures"]
    assert failed.returncode == 1 and failure in failed.stderr


def test_a_drop_in_a_weighted_metric_is_weighted():
    def run(name, **values):
        weights = {"a": 1, "b": 1, "c": 8}
        return played(
            name,
            {
                task: {
                    "success": False,
                    "metrics": {"micro": value},
                    "metric_weights": {"micro": weights[task]},
                }
                for task, value in values.items()
            },
        )

    for after in (run("new", a=1, b=1, c=0), run("new", a=1, b=1)):
        runs = run("old", a=0, b=0, c=1), after
        assert failures(*runs, drop=["micro=59"]) and not failures(*runs, drop=["micro=60"])
