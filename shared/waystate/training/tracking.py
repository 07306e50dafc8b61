"""Sending a training run's figures to TensorBoard, Weights & Biases and MLflow.

Each is given the run's id, so a run that is resumed goes on in the same place.
"""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from waystate import plugins
from waystate.errors import BadInput, one_line
from waystate.running.progress import Progress
from waystate.training.settings import Training

Log = Callable[[int, Mapping[str, float]], None]

_PROJECT = "waystate"


class Tracking(Progress):
    """The terminal's displays extend it."""

    def __init__(self, training: Training, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._training = training
        self._logs: dict[str, Log] = {}
        self._opened = contextlib.ExitStack()

    def began(self) -> None:
        for name in dict.fromkeys(["tensorboard", *self._training.train.log]):
            try:
                self._logs[name] = self._opened.enter_context(_TRACKERS[name](self._training, self._folder))
            except BadInput:
                raise
            except Exception as error:  # Each library has errors of its own.
                raise BadInput(f"cannot log to {name}: {one_line(error, 300)}") from error

    def learned(self, version: int, figures: Mapping[str, float]) -> None:
        """A tracker that is down must not cost a run, whose checkpoints hold every figure anyway."""
        named = {re.sub(r"[^\w/.-]", "", name.replace(" ", "_")): float(x) for name, x in figures.items()}
        for name, log in self._logs.items():
            try:
                log(version, named)
            except Exception as error:
                self.warn(f"{name} has missed figures of update {version}: {one_line(error, 200)}")

    def close(self) -> None:
        try:
            self._opened.close()
        except Exception as error:
            self.warn(f"a tracker was not told that the run has ended: {one_line(error, 200)}")


@contextlib.contextmanager
def _tensorboard(training: Training, folder: Path) -> Iterator[Log]:
    with plugins.needs_extra("train"):
        from tensorboardX import SummaryWriter

    def log(version: int, figures: Mapping[str, float]) -> None:
        for name, value in figures.items():
            board.add_scalar(name, value, version)

    with SummaryWriter(str(folder / "tensorboard"), flush_secs=10) as board:
        yield log


@contextlib.contextmanager
def _wandb(training: Training, folder: Path) -> Iterator[Log]:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    with plugins.needs_extra("wandb"):
        import wandb

    with wandb.init(
        project=os.environ.get("WANDB_PROJECT", _PROJECT),
        id=folder.name,
        resume="allow",
        dir=folder,
        config=training.values,
        settings=wandb.Settings(console="off", quiet=True),
    ) as run:
        run.define_metric("*", step_metric="update")  # Its own steps may not repeat, and ours do.
        yield lambda version, figures: run.log({"update": version, **figures})


@contextlib.contextmanager
def _mlflow(training: Training, folder: Path) -> Iterator[Log]:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    # By default it retries for minutes, during which no rollout would be played.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
    with plugins.needs_extra("mlflow"):
        import mlflow

    def log(version: int, figures: Mapping[str, float]) -> None:
        mlflow.log_metrics(dict(figures), version, run_id=run.info.run_id)

    experiment = mlflow.set_experiment(os.environ.get("MLFLOW_EXPERIMENT_NAME", _PROJECT))
    found = mlflow.MlflowClient().search_runs([experiment.experiment_id], f"run_name = {folder.name!r}")
    with mlflow.start_run(found[0].info.run_id if found else None, run_name=folder.name) as run:
        if not found:  # It lets no parameter change.
            mlflow.log_params(dict(_dotted(training.values)))
        yield log


def _dotted(values: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _dotted(value, f"{prefix}{key}.")
        elif value is not None:
            yield prefix + re.sub(r"[^\w.-]", "_", key), value


_TRACKERS = {"tensorboard": _tensorboard, "wandb": _wandb, "mlflow": _mlflow}
