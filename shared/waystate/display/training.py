"""A training run's success, with the episodes behind each figure, and whether it is still learning."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from waystate.journal.intervals import wilson_interval
from waystate.spec.runs import TrainingPart
from waystate.training.checkpoints import Checkpoint

OUT_OF_REACH = "out of reach"
"""The state of a training run whose bus is away."""


class Measure(NamedTuple):
    version: int
    success: float
    episodes: int
    interval: tuple[float, float] | None
    """95%. An earlier release did not count the episodes."""
    run: str | None
    """The one that holds those of an evaluation."""
    ends: tuple[float, float] | None = None
    """The success if the episodes that were left out were all lost, and if all were won."""


def evaluations(checkpoint: Checkpoint, parts: Mapping[str, TrainingPart]) -> list[Measure]:
    """`parts` are the training's runs, newest first."""
    runs = {part.version: run for run, part in reversed(list(parts.items())) if part.held_out}
    return [found._replace(run=runs.get(found.version)) for found in _measures(checkpoint, "held_out/")]


def updates(checkpoint: Checkpoint) -> list[Measure]:
    return _measures(checkpoint, "")


def rollouts_of(version: int, parts: Mapping[str, TrainingPart]) -> str | None:
    """The run that holds an update's episodes. Each resume begins another, from the version that it found."""
    return next((run for run, part in parts.items() if not part.held_out and part.version < version), None)


def last_begun(checkpoint: Checkpoint) -> int:
    """The last update for which episodes may have been played."""
    train, made = checkpoint.training.train, checkpoint.version
    return made if checkpoint.is_finished else min(train.updates, made + 1 + train.staleness)


def resume_command(folder: Path, server: str | None, checkpoint: Checkpoint) -> str:
    """As it can be typed. A password in the server's address is left out."""
    if server:
        where = [folder.name, "--server", re.sub(r"[^/,]*@", "", server)]
        return shlex.join(["waystate", "train", "--resume", *where])
    return shlex.join(["waystate", "distill" if _rounds(checkpoint) else "train", "--resume", str(folder)])


def resting_state(checkpoint: Checkpoint, has_played: bool) -> str:
    """Of a run in files that no process is training."""
    if not checkpoint.curves and not has_played:
        return "weights only"
    settings = checkpoint.training.train
    if rounds := _rounds(checkpoint):
        return "finished" if rounds >= settings.distill.rounds else "stopped"
    evaluated = not settings.evaluation.episodes or checkpoint.version in checkpoint.curves.get(
        "held_out/success", {}
    )
    return "finished" if checkpoint.is_finished and evaluated else "stopped"


def _rounds(checkpoint: Checkpoint) -> int:
    """Those that `distill` has finished, if the checkpoint is of that."""
    return 0 if checkpoint.version else len(checkpoint.curves.get("round/lessons", ()))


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
