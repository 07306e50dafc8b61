"""DAgger: play, have a teacher label the states that were reached, learn from the labels, and play again.

A student that has seen only its teacher's path is lost after its first mistake. So the first rounds wander off that
path, and the later ones are played by the student itself. Each round is a checkpoint:

training/RUN/round-N/final   the adapter after round N, and the optimiser
training/RUN/final           a link to the newest of those
"""

import asyncio
import contextlib
import os
import statistics
from pathlib import Path
from typing import Any

from waystate.environments.hosting.hosts import Hosts
from waystate.environments.hosting.session import features
from waystate.environments.hosting.survey import survey
from waystate.errors import BadInput
from waystate.journal.run_summary import Run
from waystate.journal.stores import Stores
from waystate.model import hub
from waystate.running import embedded, launch
from waystate.spec import Spec, merged
from waystate.spec.sections import EnvironmentSpec
from waystate.system.home import writing
from waystate.training import Learner, new_learner
from waystate.training.checkpoints import Checkpoint, Checkpoints
from waystate.training.distillation import teaching
from waystate.training.settings import Training
from waystate.training.tasks import Tasks

_WARM_UP_STEPS = 10


def stored(folder: Path) -> Checkpoint:
    """As of the last round that was finished."""
    if not (folder / "final").exists():
        raise BadInput(f"{folder} has no finished round to resume from")
    checkpoint = Checkpoints((folder / "final").resolve().parent).newest()
    if "round/lessons" not in checkpoint.curves:
        raise BadInput(f"{folder} was not made by rounds of `distill`, so there is nothing to resume")
    return checkpoint


async def teach(
    stores: Stores, checkpoint: Checkpoint, folder: Path, watcher: teaching.Watcher
) -> tuple[int, list[float]]:
    """The number of lessons in all rounds, and each round's loss."""
    if (done := len(checkpoint.curves.get("round/lessons", ()))) < checkpoint.training.train.distill.rounds:
        await _go_on(done, stores, checkpoint, folder, watcher)
    return int(sum(checkpoint.curves["round/lessons"].values())), list(
        checkpoint.curves["round/loss"].values()
    )


async def _go_on(
    done: int, stores: Stores, checkpoint: Checkpoint, folder: Path, watcher: teaching.Watcher
) -> None:
    """The checkpoint's version stays 0, since it counts the updates that a reward has shaped."""
    training = checkpoint.training
    settings = training.train.distill
    hub.check_model(training.model)
    async with contextlib.AsyncExitStack() as stack:
        async with contextlib.aclosing(Hosts()) as hosts:
            await embedded.check(_player(training, 0, folder)[1], hosts)
            tasks = await Tasks.of(training, lambda spec: survey(hosts, spec))
        operators = await stack.enter_async_context(teaching.teacher_serving(training, watcher))
        learner = stack.enter_context(contextlib.closing(new_learner(training)))
        watcher.waiting(str(learner.setup))
        if done:
            learner.restore(folder / "final")
        watcher.began()
        for number in range(done, settings.rounds):
            player, spec = _player(training, number, folder)
            with watcher.playing(number + 1, player) as progress:
                await embedded.run_embedded(spec, progress)
            if error := launch.fatal(run := progress.run):
                raise error
            taught = await teaching.of_runs(stores, [run.run], training, operators, tasks.is_set_aside)
            batches = teaching.batches(
                taught, settings.batch, settings.epochs or 1, training.train.seed + number
            )
            losses = [
                (
                    await asyncio.to_thread(
                        learner.imitate, lessons, _rate(training, number, step, len(batches))
                    )
                )["loss"]
                for step, lessons in enumerate(watcher.learning(batches))
            ]
            figures = {"lessons": len(taught), "loss": statistics.fmean(losses), "success": _success(run)}
            figures |= {"episodes": len(run.scored), "left_out": run.left_out} if run.left_out else {}
            checkpoint.note(number + 1, {f"round/{name}": value for name, value in figures.items()})
            _commit(checkpoint, folder, number + 1, learner)
            watcher.learned(number + 1, figures)


def _player(training: Training, number: int, folder: Path) -> tuple[str, Spec]:
    settings, spec, teacher = training.train.distill, training.spec, teaching.teacher_of(training)
    changes: dict[str, Any] = {"episodes": settings.episodes, "seed": spec.seed + number * settings.episodes}
    wanders = number < settings.wandering_rounds
    if not wanders or (spec.own_agent and not teacher):
        name = "a wandering expert" if wanders else "the student"
        changes["model"] = {
            "name": str((folder / "final").resolve()) if number else training.model,
            "base_url": None,
            "temperature": 1,  # Decoding greedily, it would spend the episode in its first loop.
        }
        changes |= {"agent_options": {"sampling": "run"}} if spec.own_agent else {}
        # Only an own agent knows its prompts, so it plays, and the student's replies are the detours.
        share = 1 - settings.wander * features(spec.env_name).expert_recovers if wanders else 0
        changes["expert"] = {"labels": not teacher, "share": 0 if teacher else share}
    elif teacher:
        name, spec = "the teacher", teacher
    else:
        name = "a wandering expert"
        spec = Spec.of(
            {"agent": "random"}
            | spec.model_dump(
                include={*EnvironmentSpec.model_fields, "horizon", "concurrency", "model", "user"}
            )
        )
        changes["expert"] = {"labels": True, "share": 1 - settings.wander}
        changes["concurrency"] = min(spec.concurrency, os.cpu_count() or 1)  # It waits for no model.
    return name, Spec.of(merged(spec.model_dump(), changes))


def _rate(training: Training, number: int, step: int, steps: int) -> float:
    settings = training.train.distill
    warmth = min(1, (step + 1) / _WARM_UP_STEPS) if number == 0 else 1
    return settings.learning_rate * warmth * (1 - (number + step / steps) / settings.rounds)


def _success(run: Run) -> float:
    return statistics.fmean([bool(episode.success) for episode in run.scored] or [0])


def _commit(checkpoint: Checkpoint, folder: Path, number: int, learner: Learner) -> None:
    checkpoints = Checkpoints(folder / f"round-{number}")
    checkpoints.prune(1)  # A round that was cut short may have left one.
    checkpoints.commit(checkpoint, learner.save)
    with writing(link := folder / "draft"):
        link.unlink(missing_ok=True)
        link.symlink_to(checkpoints.path(0).relative_to(folder))
        link.replace(folder / "final")
