"""What is going wrong in a training run, read from its figures, and which key to change."""

import math
import statistics
from collections.abc import Iterator
from typing import NamedTuple

from waystate.journal.intervals import wilson_interval
from waystate.training.checkpoints import Checkpoint

WINDOW = 3
"""A figure counts only if it has held for this many updates or evaluations, since one can be chance."""

_MOSTLY = 0.75
_SOLVED = 0.9
_NO_ENTROPY = 0.05
"""In nats: about one token in a hundred is not the likeliest."""
_MUCH_CLIPPED = 0.25
_MUCH_KL = 2.0
_MANY_LOST = 0.25
_FALL = 0.15
_DROPPED = " Neither weight acts on a group that is dropped, so also turn off train.drop_flat."


class Problem(NamedTuple):
    cause: str
    """A short name, for metrics."""
    text: str


def problems(checkpoint: Checkpoint) -> list[Problem]:
    return [*_of_updates(checkpoint), *_of_evaluations(checkpoint)]


def _of_updates(checkpoint: Checkpoint) -> Iterator[Problem]:
    learner = (train := checkpoint.training.train).learner
    slower = f"lower train.learner.learning_rate from {learner.learning_rate:g}"

    def recent(name: str) -> list[float]:
        curve = checkpoint.curves.get(name, {})
        return [
            curve[v] for v in range(checkpoint.version - WINDOW + 1, checkpoint.version + 1) if v in curve
        ]

    def mean(name: str) -> float:
        return statistics.fmean(recent(name) or [0])

    def stays_above(name: str, bound: float) -> bool:
        return sum(value >= bound for value in recent(name)) == WINDOW

    if checkpoint.curves.get("skipped", {}).get(checkpoint.version):
        yield Problem(
            "not_finite",
            f"Update {checkpoint.version} was stopped, because its loss or its gradient was not a finite number. "
            f"That step was not taken. If it happens again, set train.learner.dtype to float32, or {slower}.",
        )
    # An earlier release did not count flat groups.
    nothing = recent("mean_absolute_advantage") == [0] * WINDOW
    if nothing or stays_above("flat_groups", _MOSTLY):
        flat = (
            f"Learning has {'stopped' if nothing else 'slowed'}. In the last {WINDOW} updates, "
            f"{mean('flat_groups') or 1:.0%} of the tasks gave all their episodes the same reward"
        )
        if mean("success") >= _SOLVED:
            if train.until is None:  # Otherwise it stops by itself.
                yield Problem(
                    "solved", f"{flat}, because the model wins them. Stop here, or give it harder tasks."
                )
        elif recent("entropy") and mean("entropy") < _NO_ENTROPY:
            yield Problem(
                "collapsed",
                f"{flat}, because the policy has collapsed onto one reply (its entropy is {mean('entropy'):.3f}). "
                f"Raise train.learner.exploration from {learner.exploration:g} if the actions are listed, or else "
                f"train.learner.entropy from {learner.entropy:g}; or {slower}."
                + (_DROPPED if train.drop_flat else ""),
            )
        elif not mean("score"):
            yield Problem(
                "too_hard",
                f"{flat}, because no episode earns anything. Give the model a warm start with `waystate distill`, "
                "give a partial score, or raise train.rollouts.",
            )
        else:
            yield Problem("flat", f"{flat}. Raise train.rollouts or train.tasks.")
    if stays_above("clipped", _MUCH_CLIPPED):
        yield Problem(
            "clipped",
            f"{mean('clipped'):.0%} of the tokens are clipped, because the weights have moved far from those that "
            f"played the episodes. Lower train.learner.passes or train.staleness, or {slower}.",
        )
    if stays_above("kl", _MUCH_KL) and mean("success") < _SOLVED:
        yield Problem(
            "drifted",
            f"The policy has moved far from where it started (its KL divergence is {mean('kl'):.1f}), and may be "
            f"forgetting what it knew. Raise train.learner.kl from {learner.kl:g}, or {slower}.",
        )
    lost = sum(recent("dropped/not scored"))
    if len(recent("dropped/not scored")) == WINDOW and lost >= _MANY_LOST * (lost + sum(recent("episodes"))):
        cure = (
            "Raise train.group_timeout"
            if recent("dropped/group closed at its deadline")
            else "`waystate show last` says why"
        )
        yield Problem(
            "lost", f"{lost:.0f} episodes of the last {WINDOW} updates ended without a score. {cure}."
        )


def _of_evaluations(checkpoint: Checkpoint) -> Iterator[Problem]:
    held_out = sorted(checkpoint.curves.get("held_out/success", {}).items())
    if not held_out:
        return
    first_best = max(held_out, key=lambda pair: pair[1])
    (version, best), (_, last) = first_best, held_out[-1]
    if best - last >= max(_FALL, _chance_fall(checkpoint, version, held_out[-1][0])):
        yield Problem(
            "regressed",
            f"Held-out success has fallen from {best:.0%} at update {version} to {last:.0%}. Use the checkpoint "
            "`best`, and lower train.learner.learning_rate or raise train.tasks.",
        )
    elif best < 1 and (since := len(held_out) - 1 - held_out.index(first_best)) >= WINDOW:
        yield Problem(
            "stalled",
            f"Learning may have stopped. None of the {since} evaluations since update {version} has done better. "
            "If success in training is not rising either, raise train.learner.learning_rate.",
        )


def _chance_fall(checkpoint: Checkpoint, earlier: int, later: int) -> float:
    """The fall between two evaluations that chance explains, by Newcombe's 95% interval of a difference."""

    def reach(version: int, end: int) -> float:
        share = checkpoint.curves["held_out/success"][version]
        counted = checkpoint.curves.get("held_out/episodes", {}).get(version)
        episodes = counted or checkpoint.training.train.evaluation.episodes
        return wilson_interval(share * episodes, episodes)[end] - share

    return math.hypot(reach(earlier, 0), reach(later, 1))
