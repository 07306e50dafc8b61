"""Starting or resuming a training run, in this process or on the bus."""

import contextlib
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from waystate import journal, plugins
from waystate.bus.connection import connect
from waystate.environments.hosting.hosts import Hosts
from waystate.environments.hosting.survey import survey
from waystate.errors import BadInput
from waystate.running import own_servers, remote, starting
from waystate.running.progress import Progress
from waystate.spec.files import layered
from waystate.system import stalls
from waystate.system.home import home
from waystate.training import client, tasks
from waystate.training.checkpoints import Checkpoint, Checkpoints
from waystate.training.settings import Training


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
        if training.spec.data and not training.spec.split:
            training = await _with_splits(training, server)
        vouch(training, None)
        return Checkpoint(training=with_aids(training)), checkpoints
    checkpoint = (
        Checkpoint(training=await client.stored(server, folder.name)) if server else checkpoints.newest()
    )
    values = checkpoint.training.values
    if "updates" in layered({}, *layers).get("train", {}):  # Whoever asks for more means to have them.
        del values["train"]["until"]
    checkpoint.training, was = (
        Training.of(layered(values, *layers)),
        checkpoint.training.train.learner.weights,
    )
    if checkpoint.training.train.learner.weights != was:
        raise BadInput(
            f"this run trains {was} weights; to change that, start a new one with its version as --model"
        )
    if not server:  # A bus has its own rules for what it starts, and its own keys.
        vouch(checkpoint.training, layered({}, *layers))
    return checkpoint, checkpoints


async def _with_splits(training: Training, server: str | None) -> Training:
    """Without a split, a file's test tasks would be trained on with the rest."""
    async with contextlib.AsyncExitStack() as stack:
        if server:
            await remote.require(
                bus := await stack.enter_async_context(connect(server, "client")), ["runner"]
            )
            look: tasks.Survey = functools.partial(remote.survey, bus)
        else:
            look = functools.partial(survey, await stack.enter_async_context(contextlib.aclosing(Hosts())))
        if not await tasks.count(look, training.spec, tasks.TRAIN):
            return training
        held_out = training.train.evaluation.split or await tasks.split_to_test(look, training.spec)
    return Training.of(layered(training.values, {"split": tasks.TRAIN, "train.evaluation.split": held_out}))


async def execute(
    checkpoint: Checkpoint, checkpoints: Checkpoints, progress: Progress, server: str | None, *, resume: bool
) -> None:
    if server:
        await client.train(checkpoint, checkpoints, progress, server, resume=resume)
    else:
        async with stalls.noted(training=checkpoints.folder.name):
            await plugins.load("training", "coordinator")(checkpoint, checkpoints, progress)
