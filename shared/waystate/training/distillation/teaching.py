"""From stored runs to lessons, and from lessons to steps of the learner."""

import asyncio
import contextlib
import random
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from waystate import images
from waystate.agent import threads
from waystate.environments.hosting.showing import NOT_TRAINED
from waystate.errors import BadInput
from waystate.journal.stores import Stores
from waystate.model import hub
from waystate.operators.dispatch import Dispatcher, Operators
from waystate.running import embedded, starting
from waystate.running.progress import Progress
from waystate.spec import DEFAULT_MODEL, Spec
from waystate.training import new_learner, unmatched
from waystate.training.checkpoints import Checkpoint, Checkpoints
from waystate.training.distillation import lessons
from waystate.training.distillation.student import Student
from waystate.training.settings import Training
from waystate.v1.origin_pb2 import ModelCall
from waystate.v1.trajectory_pb2 import Event

_TOGETHER, _STRETCHES = 4, 4
_ROLES = ("proposer", "realizer", "validator", "replanner", "prober", "strategist")


class Watcher(Progress):
    """The terminal's display extends it."""

    def playing(self, number: int, player: str) -> contextlib.AbstractContextManager[Progress]:
        return contextlib.nullcontext(Progress())

    def learning(self, batches: Sequence[list[ModelCall]]) -> Iterable[list[ModelCall]]:
        """Gives the batches back, one at a time."""
        return batches


async def from_runs(
    stores: Stores, names: Sequence[str], checkpoint: Checkpoint, folder: Path, watcher: Watcher
) -> tuple[int, list[float]]:
    """The number of lessons, and the loss of each step."""
    training = checkpoint.training
    settings = training.train.distill
    hub.check_model(training.model)
    async with teacher_serving(training, watcher) as operators:
        taught = await of_runs(stores, names, training, operators)
    with contextlib.closing(new_learner(training)) as learner:
        watcher.waiting(str(learner.setup))
        steps = watcher.learning(batches(taught, settings.batch, settings.epochs or 2, training.train.seed))
        losses = [(await asyncio.to_thread(learner.imitate, some))["loss"] for some in steps]
        Checkpoints(folder).commit(checkpoint, learner.save)
    return len(taught), losses


async def own_agent_of(stores: Stores, name: str) -> dict[str, Any]:
    """The settings that name the agent of a stored run, if that is somebody's own. Nothing here starts it."""
    spec = await stores.spec(name)
    return spec.model_dump(include={"agent", "agent_options"}) if spec and spec.own_agent else {}


def teacher_of(training: Training) -> Spec | None:
    """The student's agent with the teacher's model, and with the ordinary prompts, which need no training."""
    if (model := training.train.distill.teacher) is None:
        return None
    values: dict[str, Any] = training.spec.model_dump() | {
        "model": model.model_dump(),
        "compact": False,
        "aids": None,
    }
    for role in _ROLES:
        values[role] = {key: value for key, value in values[role].items() if key not in ("prompts", "model")}
    return starting.with_aids(Spec.of(values), [] if model.name or model.base_url else [DEFAULT_MODEL])


@contextlib.asynccontextmanager
async def teacher_serving(training: Training, progress: Progress) -> AsyncIterator[Operators | None]:
    if teacher := teacher_of(training):
        async with embedded.model_client(teacher, progress) as models:
            yield Dispatcher(models)
    else:
        yield None


async def of_runs(
    stores: Stores,
    names: Sequence[str],
    training: Training,
    operators: Operators | None,
    skips: Callable[[int], bool] = lambda seed: False,
) -> list[ModelCall]:
    """With a teacher's model or an expert's labels, a lost episode has as much to teach as a won one."""
    teacher, at_once = teacher_of(training), asyncio.Semaphore(training.spec.concurrency)

    async def of_episode(events: Sequence[Event], won: bool, borrowed: str) -> list[ModelCall]:
        student = Student(training.spec)
        if teacher and operators:
            found = lessons.of_teacher(events, student, teacher, operators)
        elif any(event.HasField("advised") for event in events):
            found = lessons.of_advice(events, student, borrowed)
        elif won:
            found = lessons.of_success(events, student)
        else:
            return []
        # An agent that goes round in a circle meets the same lesson again and again.
        return list({lesson.SerializeToString(): lesson async for lesson in found}.values())

    tasks, strategy, calls = [], "", unmatched.Calls(training.spec)
    is_advised = False
    for name in names:
        async for stored in stores.episodes(name, ["won", "lost"]):
            if any(True for event in stored.outline for _ in images.within(event)):
                raise BadInput(f"{stored.summary.id} shows images, and {NOT_TRAINED}")
            if stored.events and not skips(stored.summary.seed):
                calls.meet(stored.summary, threads.calls_of(stored.outline))
                is_advised |= any(event.HasField("advised") for event in stored.outline)
                await at_once.acquire()
                tasks.append(
                    asyncio.create_task(of_episode(stored.events, bool(stored.summary.success), strategy))
                )
                tasks[-1].add_done_callback(lambda _: at_once.release())
                if training.train.distill.untold == "borrowed":
                    strategy = next((e.advised.strategy for e in stored.events if e.HasField("advised")), "")
    taught = [lesson for some in await asyncio.gather(*tasks) for lesson in some]
    if (tasks and calls.problem) or not taught:
        raise BadInput((tasks and calls.problem) or _why_nothing(training.spec, is_advised))
    return taught


def _why_nothing(student: Spec, is_advised: bool) -> str:
    if not student.own_agent:
        return "these runs have no successful episode to learn from; make one with --agent expert"
    if is_advised:
        return "the expert's actions need tools that the agent does not offer its model; use train.distill.teacher"
    return (
        "these runs have no successful episode to learn from; make one with a larger model, or expert.share=1"
    )


def batches(taught: Sequence[ModelCall], size: int, epochs: int, seed: int) -> list[list[ModelCall]]:
    """A few lessons in a row stay together. Their prompts begin alike, and the learner does that work once."""
    together = max(1, min(_TOGETHER, size // _STRETCHES))
    chance = random.Random(seed)
    stretches = [taught[start : start + together] for start in range(0, len(taught), together)]
    shuffled = (stretch for _ in range(epochs) for stretch in chance.sample(stretches, len(stretches)))
    order = [lesson for stretch in shuffled for lesson in stretch]
    return [order[start : start + size] for start in range(0, len(order), size)]
