"""What a training run came to, and the spec that plays it."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from waystate.errors import WaystateError
from waystate.journal.stores import Stores
from waystate.journal.summary import Episode
from waystate.spec import merged, writing
from waystate.spec.sections import OF_SERVER
from waystate.system import home, output
from waystate.training import diagnosis, tasks
from waystate.training.checkpoints import Checkpoint, Checkpoints, of_model


class Trained(BaseModel):
    adapter: str
    """The folder of the adapter or of the full weights, or their address if they could not be fetched."""
    spec: str
    """The file that plays the held-out tasks with it."""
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


async def conclude(checkpoint: Checkpoint, checkpoints: Checkpoints, stores: Stores) -> Trained:
    folder, training = checkpoints.folder, checkpoint.training
    values = writing.chosen(training.spec)
    model = {k: v for k, v in values.get("model", {}).items() if k not in ("base_url", *OF_SERVER)}
    model |= {"name": _weights(folder / "final"), "temperature": training.train.evaluation.temperature}
    held_out = tasks.naming(training.held_out_split, await _evaluated(stores, folder.name))
    write_spec(path := folder / "spec.yaml", values | {"model": model}, held_out)
    successes = checkpoint.curves.get("held_out/success", {})
    return Trained(
        adapter=model["name"],
        spec=str(path),
        before=successes.get(0),
        after=successes.get(checkpoint.version),
        before_range=checkpoint.success_range("held_out/", 0),
        after_range=checkpoint.success_range("held_out/", checkpoint.version),
        best=_weights(best) if (best := folder / "best").exists() else None,
        warnings=[problem.text for problem in diagnosis.problems(checkpoint)],
        curves=checkpoint.curves,
    )


def write_spec(
    path: Path, values: Mapping[str, Any], held_out: Mapping[str, Any], *, for_bus: bool = False
) -> None:
    """It plays the tasks that `held_out` names, since a figure that held the others would flatter."""
    kept = {key: value for key, value in values.items() if key not in ("split", "tasks", "episodes", "seed")}
    with home.writing(path.parent):
        home.make_private(path.parent)
    for name, text in writing.files_of(merged(kept, held_out), path.name, for_bus=for_bus).items():
        with output.replacing(path.with_name(name)) as draft:
            draft.write_text(text, encoding="utf-8")


def _weights(folder: Path) -> str:
    return (checkpoint.address if (checkpoint := of_model(str(folder))) else None) or str(folder)


async def _evaluated(stores: Stores, training: str) -> Sequence[Episode]:
    """The last evaluation. A run's id begins with its time, so none is older than the training's."""
    for run in reversed([run for run in await stores.runs() if run[:15] >= training[:15]]):
        with contextlib.suppress(WaystateError):  # Some other run is damaged, or has just been removed.
            if (part := (await stores.entry(run)).part_of) and part.held_out and part.training == training:
                return (await stores.run(run)).episodes
    return ()
