"""The entry of a run that starts, or that is resumed."""

import re
import shlex
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from waystate import aids
from waystate.errors import BadInput
from waystate.journal.summary import Episode
from waystate.model import hub
from waystate.running.limits import BROKEN_SCORER, RunLimits
from waystate.running.progress import Progress
from waystate.spec import ALL, Spec, merged
from waystate.spec.checking import differing
from waystate.spec.runs import Forking, RunEntry, Start
from waystate.system.home import home
from waystate.v1.training_pb2 import SurveyResponse

_CHANGEABLE = re.compile(
    r"name|tags|episodes|data|concurrency|priority|(step|operator)_timeout"
    r"|agent_options\.(replay|ignore)"
    r"|limits\.(errors|run_\w+|episode_seconds)"
    r"|(\w+\.)?model\.(base_url|key_name|timeout|patience|max_tokens|price(\.\w+)?|headers\..+|abilities\.streams)"
)
"""The keys that leave it the same experiment."""


def with_aids(spec: Spec, served: Iterable[str] = ()) -> Spec:
    """With `aids` written out, so that a run stores it and a resume keeps it.

    `served` are the server's names for the acting model, if it has been asked.
    """
    if spec.aids or not spec.acting_model:
        return spec
    if spec.own_agent and not (spec.plans or spec.strategy.enabled):  # Only our operators can be aided.
        return spec.model_copy(update={"aids": "none"})
    name = spec.acting_model.name or ""
    is_small = spec.is_aided or any(map(aids.is_default_model, (hub.base_of(name) or name, *served)))
    return spec.model_copy(update={"aids": "small" if is_small else "none"})


def with_user(spec: Spec, found: SurveyResponse) -> Spec:
    """With `user.enabled` written out if the tasks ask for one, so that its model is made ready."""
    if spec.user.enabled is not None or not found.has_user:
        return spec
    return spec.model_copy(update={"user": spec.user.model_copy(update={"enabled": True})})


def as_decided(spec: Spec, earlier: Spec) -> Spec:
    """For a run that is submitted again. What it leaves open was settled the first time, perhaps by another release."""
    enabled = earlier.user.enabled if spec.user.enabled is None else spec.user.enabled
    user = spec.user.model_copy(update={"enabled": enabled})
    return spec.model_copy(update={"aids": spec.aids or earlier.aids, "user": user})


def first_entry(spec: Spec, found: SurveyResponse, fork: Forking | None = None) -> RunEntry:
    # Unasked, only a user's own file of tasks is counted. All of it is played, unless tasks are chosen.
    if found.count and not spec.tasks and not spec.model_fields_set & {"episodes", "seed"}:
        spec = spec.model_copy(update={"tasks": ALL})
    if spec.tasks:
        spec = Spec.of(spec.model_dump() | {"episodes": found.count or len(found.seeds), "seed": 0})
    return RunEntry(spec=spec.model_dump_json(), seeds=list(found.seeds), starts=[start_of(found)], fork=fork)


def changed_spec(run_id: str, entry: RunEntry, changes: Mapping[str, Any]) -> Spec:
    """A setting that is given as it was is no change, so the command that started a run can also resume it."""
    if not entry.spec:
        folder = shlex.quote(str(home() / "training" / entry.part_of.training)) if entry.part_of else "FOLDER"
        raise BadInput(
            f"run {run_id} holds no spec; if it is part of training, use `waystate train --resume {folder}`"
        )
    was = entry.settings
    spec = Spec.of(merged(was.model_dump(), changes))
    if was.tasks:
        spec = spec.model_copy(update={"episodes": was.episodes, "seed": was.seed})
    if fixed := [key for key in differing(was, spec) if not _CHANGEABLE.fullmatch(key)]:
        raise BadInput(
            f"with another {fixed[0]}, the episodes of {run_id} would not be alike; start a new run"
        )
    if spec.episodes < was.episodes:
        raise BadInput(f"a resume can only raise `episodes`, and {run_id} has {was.episodes:,}")
    return spec


def next_entry(entry: RunEntry, spec: Spec, found: SurveyResponse, progress: Progress) -> RunEntry:
    changes = {key: now for key, (_, now) in differing(entry.settings, spec).items()}
    start = start_of(found, changes)
    if entry.starts:
        _compare(entry.starts[-1], start, spec, progress)
    # A rescored run's seeds are rows of the data that was first played.
    first = entry.starts[0] if entry.rescores else start
    has_moved = first.data_sha256 != start.data_sha256 and first.tasks_digest != start.tasks_digest
    if has_moved or found.seeds != entry.seeds or (spec.tasks and found.count not in (0, spec.episodes)):
        raise BadInput(
            f"the tasks of {spec.env_name} are no longer those of {progress.run_id}; start a new run"
        )
    starts = [*entry.starts, start]
    return RunEntry(
        spec=spec.model_dump_json(),
        seeds=entry.seeds,
        starts=starts,
        resumes=entry.resumes + 1,
        fork=entry.fork,
        rescores=entry.rescores,
        came_from_bus=entry.came_from_bus,
    )


def limits_left(entry: RunEntry, earlier: Iterable[Episode]) -> RunLimits:
    limits = RunLimits(entry)
    for episode in earlier:
        limits.count(episode, earlier=True)
    if limits.seconds_left > 0 and (reason := limits.reached()):
        cure = "" if reason.startswith(BROKEN_SCORER) else "; raise that with --set"
        raise BadInput(f"the run cannot go on: {reason}{cure}")
    return limits


def start_of(found: SurveyResponse, changes: dict[str, Any] | None = None) -> Start:
    return Start(
        time=time.time(),
        versions=dict(sorted(found.versions.items())),
        data_sha256=found.data_sha256,
        environment_sha256=found.environment_sha256,
        tasks_digest=found.tasks_digest,
        images_digest=found.images_digest,
        changes=changes or {},
    )


def _compare(was: Start, now: Start, spec: Spec, progress: Progress) -> None:
    """Mending an environment is a reason to resume, and a folder may only have gained a file, so those are told."""
    if was.data_sha256 and was.data_sha256 != now.data_sha256:
        is_folder = Path(spec.data or "").expanduser().is_dir()
        if "data" in now.changes or not is_folder or was.tasks_digest not in ("", now.tasks_digest):
            raise BadInput(f"{spec.data} is not the data that {progress.run_id} began with; put that back")
        progress.warn(f"the files in {spec.data} have changed since the run was last played")
    if was.images_digest != now.images_digest:
        raise BadInput(f"the tasks' images are not those that {progress.run_id} began with; start a new run")
    if was.environment_sha256 != now.environment_sha256:
        progress.warn(
            f"{spec.env_name} has changed since the run was last played; if its score has, rescore the run"
        )
    for name, version in now.versions.items():
        if was.versions.get(name, version) != version:
            progress.warn(f"{name} was {was.versions[name]}, and is now {version}")
