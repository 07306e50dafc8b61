"""One task's group of 4 strategies x 8 episodes, played by the 135M model on `twx:twc`."""

import contextlib
import itertools

from waystate import journal
from waystate.environments.hosting.hosts import Hosts
from waystate.journal.files import FileJournal
from waystate.model.client import ModelClient
from waystate.operators.dispatch import Dispatcher
from waystate.running.embedded import local_model
from waystate.running.progress import Progress
from waystate.training.settings import Training
from waystate.training.tasks import Tasks
from waystate.training.updates import samples_of
from waystate.v1.operators_pb2 import Policy
from waystate_coordinator.local import LocalStage
from waystate_coordinator.rollouts import Rollouts

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SPEC = {"env": "twx:twc", "agent": "strata", "hints": False}
_TRAIN = {"tasks": 1, "oversample": 1, "reward": {"judgment": 0, "min_deviation": 0}}
_FULL = {"horizon": 4, "strategy": {"max_tokens": 24}, "train": _TRAIN | {"strategies": 4, "rollouts": 8}}
_TINY = {"horizon": 1, "strategy": {"max_tokens": 2}, "train": _TRAIN | {"strategies": 1, "rollouts": 2}}


def training_of(model, tiny):
    return Training.of(_SPEC | {"model": {"name": model}} | (_TINY if tiny else _FULL))


async def record(training):
    """The group's samples, and the realizer's calls in waves: every episode's first, then every second."""
    model = training.spec.model.name
    async with (
        local_model(training.spec, Progress()) as url,
        contextlib.aclosing(ModelClient(url)) as models,
        contextlib.aclosing(Hosts()) as hosts,
    ):
        rollouts = Rollouts(
            training, Tasks(training), model, LocalStage(Dispatcher(models), hosts), journal.new_run_id()
        )
        played = await rollouts.batch(0, Policy(model=model))
    (samples,), journals, _ = await samples_of(training, played.batch, FileJournal())
    calls = [[event.origin.calls[0] for event in events if event.HasField("realized")] for events in journals]
    return samples, [[call for call in wave if call] for wave in itertools.zip_longest(*calls)]
