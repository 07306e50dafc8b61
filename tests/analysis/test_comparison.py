import random

import pytest

from samples.scored_runs import played
from waystate.analysis.comparison import compare
from waystate.display import report
from waystate.journal import intervals
from waystate.journal.run_summary import Run
from waystate.journal.summary import Episode
from waystate.spec import Spec


def run_of(name, outcomes):
    fixed = {"task": "a|b", "score": 0, "steps": 1, "probes": 0, "certified": 0, "stop_reason": "horizon"}
    episodes = [Episode(id=f"{name}-{s}", seed=s, success=won, **fixed) for s, won in outcomes.items()]
    return Run(run=name, episodes=episodes)


def test_runs_are_paired_by_seed_and_unscored_episodes_are_left_out():
    first = run_of("a", {0: True, 1: False, 2: False, 3: None})
    second = run_of("b", {1: True, 2: True, 3: False, 4: False})
    found = compare([(Spec(), first), (Spec.of({"horizon": 9}), second)])
    baseline, other = found.environments["a|b"]
    assert (baseline.label, other.label) == ("sdp", "sdp horizon=9")
    assert (baseline.scored, baseline.differences) == (3, {})
    assert (other.differences["success"].mean, other.differences["success"].pairs) == (1, 2)
    assert report.markdown(found).startswith(r"| a\|b | n |")


def repeated(name, tasks):
    """`tasks` has the results of each task's repeats."""
    k, model = len(tasks[0]), run_of(name, {0: True}).episodes[0]
    episodes = [
        model.model_copy(update={"id": f"{name}-{seed * k + n}", "seed": seed, "repeat": n, "success": won})
        for seed, results in enumerate(tasks)
        for n, won in enumerate(results)
    ]
    return Run(run=name, episodes=episodes, repeats=k)


def test_pass_at_k_leaves_out_a_task_that_has_an_unscored_repeat():
    run = repeated("a", [(True, True), (True, False), (False, False), (False, False), (True, None)])
    assert (run.pass_at_k, run.pass_all_k, run.complete_tasks, run.left_out) == (0.5, 0.25, 4, 1)


def test_repeats_that_always_agree_narrow_neither_an_interval_nor_a_difference():
    results = ([True] * 8 + [False] * 2, [True, False] * 5)
    once, often = ([repeated("a", [(won,) * k for won in each]) for each in results] for k in (1, 20))
    assert often[0].success_interval == pytest.approx(intervals.wilson_interval(8, 10))
    rows = [compare([(Spec(), run) for run in runs]).environments["a|b"] for runs in (once, often)]
    assert rows[0][1].differences == rows[1][1].differences


def test_more_episodes_than_tasks_narrow_no_interval():
    run = run_of("a", {seed: seed % 3 > 0 for seed in range(30)})
    episodes = [e.model_copy(update={"instance": f"q{e.seed % 3}"}) for e in run.episodes]
    assert Run(run="a", episodes=episodes).success_interval == pytest.approx(intervals.wilson_interval(2, 3))


@pytest.mark.parametrize("spread", [0.2, 1, 50])
def test_the_clustered_interval_covers_the_true_rate_about_19_times_in_20(spread):
    chance, tasks, covered = random.Random(0), [task for task in range(30) for _ in range(8)], 0
    for _ in range(300):
        rates = [chance.betavariate(spread, spread) for _ in range(30)]
        wins = [float(chance.random() < rates[task]) for task in tasks]
        size = intervals.effective_size(tasks, wins)
        low, high = intervals.wilson_interval(sum(wins) / len(wins) * size, size)
        covered += low <= 0.5 <= high
    assert 0.92 <= covered / 300 <= 0.99


def test_a_report_says_how_many_episodes_its_figures_leave_out():
    run = run_of("a", {0: True, 1: True, 2: None, 3: None}).model_copy(update={"asked": 10})
    header, _, row = report.markdown(compare([(Spec(), run)])).splitlines()[:3]
    assert header.startswith(r"| a\|b | n | asked | left out | success |")
    assert row.startswith("| sdp | 2 | 10 | 8 | 100.0")


def checked(name, tasks, **options):
    """`tasks` has, for each repeat, the checks that passed and those that there were."""

    def episode(passed, checks):
        return {"success": False, "metrics": {"micro": passed / checks}, "metric_weights": {"micro": checks}}

    return played(name, {task: [episode(*each) for each in some] for task, some in tasks.items()}, **options)


@pytest.mark.parametrize(
    ("before", "after", "change"),
    [
        ({"a": [(0, 1)], "b": [(0, 1)], "c": [(8, 8)]}, {"a": [(1, 1)], "b": [(1, 1)], "c": [(0, 8)]}, -0.6),
        ({"a": [(1, 1)], "b": [(0, 9)]}, {"a": [(3, 3)], "b": [(0, 1)]}, 0.65),
        (
            {"a": [(1, 1), (0, 3)], "b": [(2, 2), (0, 2)]},
            {"a": [(0, 1), (3, 3)], "b": [(2, 2), (0, 2)]},
            0.25,
        ),
    ],
)
def test_the_difference_of_a_weighted_metric_is_that_of_the_two_figures_beside_it(before, after, change):
    runs = [checked(name, tasks, repeats=len(before["a"])) for name, tasks in (("a", before), ("b", after))]
    ((first, second),) = compare(runs).environments.values()
    found = second.differences["micro"]
    assert [found.mean, second.metrics["micro"] - first.metrics["micro"]] == pytest.approx([change] * 2)
    assert -1 <= found.low < found.mean < found.high <= 1
