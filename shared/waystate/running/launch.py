"""Running a spec, embedded or on the bus."""

from collections.abc import Mapping
from typing import Any

from waystate import journal
from waystate.errors import BadInput, ModelFailure, WaystateError
from waystate.journal.run_summary import Run
from waystate.journal.stores import Stores
from waystate.running.limits import broken_scorer
from waystate.running.progress import Progress
from waystate.spec import Spec
from waystate.spec.runs import Forking


async def execute(
    spec: Spec,
    progress: Progress,
    server: str | None,
    local_url: str | None = None,
    *,
    key: str | None = None,
    detach: bool = False,
    fork: Forking | None = None,
) -> None:
    if server:
        from waystate.running.remote import run_remote

        await run_remote(spec, progress, server, key=key, detach=detach, fork=fork)
    elif key or detach:
        raise BadInput("only a run on the bus can have a key or be detached; pass --server")
    else:
        from waystate.running.embedded import run_embedded

        await run_embedded(spec, progress, local_url, fork)


async def resume(
    stores: Stores, name: str, changes: Mapping[str, Any], progress: Progress, *, detach: bool = False
) -> None:
    """A run is resumed where it is stored. `changes` are nested settings."""
    progress.run_id, index = journal.parse_id(await stores.resolve(name))
    if index is not None:
        raise BadInput(f"only a whole run can be resumed; give {progress.run_id}")
    if stores.bus and await stores.is_on_bus(progress.run_id):
        from waystate.running.remote import resume_remote

        await resume_remote(stores.bus, changes, progress, detach=detach)
    elif detach:
        raise BadInput(f"only a run on the bus can be detached, and {progress.run_id} is in files")
    else:
        from waystate.running.embedded import resume_embedded

        await resume_embedded(changes, progress)


def fatal(run: Run) -> WaystateError | None:
    """The failure that ended the run, or that of an operator which let no episode be scored."""
    if reason := broken_scorer(run.episodes):
        return BadInput(reason)
    kinds = {"bad_input": BadInput, "model_failure": ModelFailure}
    for episode in run.episodes:
        if episode.ends_run and run.stopped in ("", episode.detail, episode.stop_reason):
            return kinds.get(episode.stop_reason, WaystateError)(episode.detail)
    broken = (WaystateError(e.detail) for e in run.episodes if e.stop_reason == "operator_failure")
    return None if run.scored else next(broken, None)


def failure(run: Run) -> WaystateError | None:
    """Why fewer episodes were scored than were asked for, if they were."""
    if (error := fatal(run)) or not run.left_out:
        return error
    cause = next((f"in {e.id}: {e.detail}" for e in run.episodes if e.success is None and e.detail), "")
    cause = f"the run stopped, since {run.stopped}" if run.stopped else cause or "the run was cancelled"
    return WaystateError(f"{run.left_out} of {run.asked} episodes were not scored; {cause}")
