import io

import pytest
from rich.console import Console

from waystate.display.terminal.learning import Curves
from waystate.training import diagnosis
from waystate.training.checkpoints import Checkpoint
from waystate.training.settings import Training

HEALTHY = {
    "success": 0.5,
    "score": 0.5,
    "episodes": 32,
    "entropy": 0.8,
    "flat_groups": 0.25,
    "kl": 0.1,
    "clipped": 0,
}
FLAT = {"flat_groups": 1, "mean_absolute_advantage": 0}


def after(*updates):
    checkpoint = Checkpoint(training=Training.of({"train": {"updates": 100}}), version=len(updates))
    for version, figures in enumerate(updates, 1):
        checkpoint.note(version, HEALTHY | figures)
    return diagnosis.problems(checkpoint)


@pytest.mark.parametrize(
    ("figures", "cause", "cure"),
    [
        (FLAT | {"entropy": 0.001}, "collapsed", "train.learner.entropy"),
        (FLAT | {"success": 0, "score": 0}, "too_hard", "waystate distill"),
        (FLAT | {"success": 1, "entropy": 0}, "solved", "harder tasks"),
        ({"flat_groups": 0.75}, "flat", "train.rollouts"),
        ({"clipped": 0.4}, "clipped", "train.learner.passes"),
        ({"kl": 5}, "drifted", "train.learner.kl"),
        (
            {"dropped/not scored": 16, "dropped/group closed at its deadline": 2},
            "lost",
            "train.group_timeout",
        ),
    ],
)
def test_a_problem_is_named_with_its_cure_once_it_has_lasted(figures, cause, cure):
    assert after({}, figures, figures) == after(figures, figures, figures, {}) == []
    (problem,) = after({}, figures, figures, figures)
    assert problem.cause == cause and cure in problem.text


@pytest.mark.parametrize(
    ("held_out", "causes"),
    [([0.2, 0.8, 0.75], []), ([0.2, 0.8, 0.5], ["regressed"]), ([0.5] * 4, ["stalled"]), ([1] * 5, [])],
)
def test_held_out_success_that_falls_or_stands_still(held_out, causes):
    assert [problem.cause for problem in after(*({"held_out/success": s} for s in held_out))] == causes


@pytest.mark.parametrize(
    ("episodes", "last", "causes"),
    [(4, 0.75, []), (4, 0, ["regressed"]), (16, 0.875, []), (64, 0.75, ["regressed"]), (4000, 0.9, [])],
)
def test_a_fall_counts_only_if_it_is_large_and_beyond_chance(episodes, last, causes):
    found = after(*({"held_out/success": s, "held_out/episodes": episodes} for s in (1, last)))
    assert [problem.cause for problem in found] == causes


def test_the_terminal_warns_once_and_shows_each_updates_figures(tmp_path):
    checkpoint, screen = Checkpoint(training=Training.of({})), io.StringIO()
    curves = Curves(Console(file=screen, width=400), checkpoint, tmp_path)
    curves.began()
    for checkpoint.version in range(1, 6):
        figures = HEALTHY | FLAT | {"entropy": 0, "skipped": checkpoint.version == 1}
        checkpoint.note(checkpoint.version, figures)
        curves.learned(checkpoint.version, figures)
    curves.close()
    said = screen.getvalue()
    assert "update 5: success 50%, score 0.50, entropy 0.00, flat groups 100%, clipped 0%, KL 0.10" in said
    assert (said.count("warning:"), said.count("has collapsed"), said.count("not a finite number")) == (
        2,
        1,
        1,
    )
