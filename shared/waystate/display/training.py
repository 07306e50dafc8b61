"""A training run's success, with the episodes behind each figure, and whether it is still learning."""

from collections.abc import Mapping
from typing import NamedTuple

from waystate.journal.intervals import wilson_interval
from waystate.spec.runs import TrainingPart
from waystate.training.checkpoints import Checkpoint


class Measure(NamedTuple):
    version: int
    success: float
    episodes: int
    interval: tuple[float, float] | None
    """95%. An earlier release did not count the episodes."""
    run: str | None
    """The one that holds them."""
    seeds: range = range(0)
    """Those of an update, whose run holds the other updates too. Empty if they may not be consecutive."""
    first_episode: int = 0
    ends: tuple[float, float] | None = None
    """The success if the episodes that were left out were all lost, and if all were won."""


def evaluations(checkpoint: Checkpoint, parts: Mapping[str, TrainingPart]) -> list[Measure]:
    """`parts` are the training's runs, newest first."""
    runs = {part.version: run for run, part in reversed(list(parts.items())) if part.held_out}
    return [found._replace(run=runs.get(found.version)) for found in _measures(checkpoint, "held_out/")]


def updates(checkpoint: Checkpoint, parts: Mapping[str, TrainingPart]) -> list[Measure]:
    first, tasks = checkpoint.training.spec.seed, checkpoint.training.train.tasks
    spec, train, starts = (
        checkpoint.training.spec,
        checkpoint.training.train,
        checkpoint.curves.get("first_episode", {}),
    )
    in_order = not (starts and (spec.data or train.shuffle or train.redraws))
    rollouts = {run: part.version for run, part in parts.items() if not part.held_out}
    return [
        found._replace(
            run=next((run for run, version in rollouts.items() if version < found.version), None),
            seeds=range(first + (found.version - 1) * tasks, first + found.version * tasks)
            if in_order
            else range(0),
            first_episode=int(starts.get(found.version, 0)),
        )
        for found in _measures(checkpoint, "")
    ]


def resting_state(checkpoint: Checkpoint, has_played: bool) -> str:
    """Of a run in files that no process is training."""
    if not checkpoint.curves and not has_played:
        return "weights only"
    settings = checkpoint.training.train
    evaluated = not settings.evaluation.episodes or checkpoint.version in checkpoint.curves.get(
        "held_out/success", {}
    )
    return "finished" if checkpoint.is_finished and evaluated else "stopped"


def _measures(checkpoint: Checkpoint, prefix: str) -> list[Measure]:
    def figure(name: str, version: int) -> float:
        return checkpoint.curves.get(prefix + name, {}).get(version, 0)

    found = []
    for version, share in sorted(checkpoint.curves.get(f"{prefix}success", {}).items()):
        worth = figure("effective_episodes", version) or figure("episodes", version)
        interval = wilson_interval(share * worth, worth) if worth else None
        ends = checkpoint.success_range(prefix, version)
        found.append(Measure(version, share, int(figure("episodes", version)), interval, None, ends=ends))
    return found
