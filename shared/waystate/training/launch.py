"""Starting or resuming a training run, in this process or on the bus."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from waystate import journal, plugins
from waystate.running import own_servers, starting
from waystate.running.progress import Progress
from waystate.spec.files import layered
from waystate.system.home import home
from waystate.training import client, diagnosis
from waystate.training.checkpoints import Checkpoint, Checkpoints
from waystate.training.settings import Training


class Trained(BaseModel):
    adapter: str
    """Its folder."""
    before: float | None
    after: float | None
    """Held-out success, if it was evaluated."""
    before_range: tuple[float, float] | None = None
    after_range: tuple[float, float] | None = None
    """If episodes were left out, that success with all of them lost, and with all won."""
    best: str | None = None
    """The folder of the version that did best on the held-out tasks."""
    warnings: list[str] = []
    """What seemed to be going wrong at the end."""
    curves: dict[str, dict[int, float]]
    """Each figure, by update."""

    @classmethod
    def of(cls, checkpoint: Checkpoint, checkpoints: Checkpoints) -> "Trained":
        held_out = checkpoint.curves.get("held_out/success", {})
        return cls(
            adapter=str(checkpoints.folder / "final"),
            before=held_out.get(0),
            after=held_out.get(checkpoint.version),
            before_range=checkpoint.success_range("held_out/", 0),
            after_range=checkpoint.success_range("held_out/", checkpoint.version),
            best=str(best) if (best := checkpoints.folder / "best").exists() else None,
            warnings=[problem.text for problem in diagnosis.problems(checkpoint)],
            curves=checkpoint.curves,
        )


def with_aids(training: Training) -> Training:
    return training.model_copy(update={"spec": starting.with_aids(training.spec, [training.model])})


def vouch(training: Training, changes: Mapping[str, Any] | None) -> None:
    """A checkpoint may be somebody else's. `changes` are the user's to it, or None if the whole spec is theirs."""
    specs = [(training.spec, changes)]
    if teacher := training.train.distill.teacher:
        named = (changes or {}).get("train", {}).get("distill", {}).get("teacher")
        specs.append((training.spec.model_copy(update={"model": teacher}), {"model": named}))
    for spec, own in specs:
        if changes is None:
            own_servers.remember(spec)
        else:
            own_servers.require(spec, own or {})


async def prepare(
    values: Mapping[str, Any], *layers: Mapping[str, Any], resume: Path | None, server: str | None
) -> tuple[Checkpoint, Checkpoints]:
    """With `resume`, the stored spec takes the place of `values`."""
    folder = home() / "training" / (resume.name if resume else journal.new_run_id())
    checkpoints = Checkpoints(resume.absolute() if resume and not server else folder)
    if not resume:
        training = Training.of(layered(values, *layers))
        if Path(training.model).is_dir():  # The result must find its frozen roles from any working folder.
            training = Training.of(
                layered(training.values, {"model.name": str(Path(training.model).absolute())})
            )
        vouch(training, None)
        return Checkpoint(training=with_aids(training)), checkpoints
    checkpoint = (
        Checkpoint(training=await client.stored(server, folder.name)) if server else checkpoints.newest()
    )
    checkpoint.training = Training.of(layered(checkpoint.training.values, *layers))
    if not server:  # A bus has its own rules for what it starts, and its own keys.
        vouch(checkpoint.training, layered({}, *layers))
    return checkpoint, checkpoints


async def execute(
    checkpoint: Checkpoint, checkpoints: Checkpoints, progress: Progress, server: str | None, *, resume: bool
) -> None:
    if server:
        await client.train(checkpoint, checkpoints, progress, server, resume=resume)
    else:
        await plugins.load("training", "coordinator")(checkpoint, checkpoints, progress)
