"""What a run has to know of its environment before it starts: which tasks to play, and with what."""

import contextlib
import functools
import platform
import re
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from waystate import plugins
from waystate.environments.datasets import digests
from waystate.environments.hosting.finding import find
from waystate.environments.hosting.hosts import Hosts
from waystate.environments.interface import HasTasks
from waystate.environments.tools.environment import ToolEnvironment
from waystate.errors import BadInput, EnvironmentFailure, one_line
from waystate.spec import ALL, Spec
from waystate.spec.sections import names_file
from waystate.v1.training_pb2 import SurveyResponse

_EXTRA = re.compile(r"([\w.-]+).*extra == ['\"]([\w-]+)")
_LARGE_BYTES = 2**20


async def survey(hosts: Hosts, spec: Spec) -> SurveyResponse:
    found = SurveyResponse(versions=versions(spec))
    if data := hosts.screen(spec):
        found.data_sha256 = await digests.sha256(Path(data).expanduser())
    if names_file(spec.env):
        found.environment_sha256 = await digests.sha256(Path(spec.env_name.partition("::")[0]))
    # A file of tasks is read now, so that a bad row is found before any episode starts.
    is_listed = spec.tasks or issubclass(find(spec.env_name), ToolEnvironment)
    is_folder = bool(data and Path(data).expanduser().is_dir())
    ids = await _task_ids(hosts, spec, found) if is_listed or is_folder else None
    found.tasks_digest = digests.of_value(ids) if ids and data else ""
    if not is_listed:
        return found
    if isinstance(spec.tasks, list):
        found.seeds.extend(_seeds(spec.tasks, ids, spec.env_name))
    elif not ids:
        raise BadInput(f"{spec.env_name} lists no tasks, so it has no `{ALL}`; give --episodes a number")
    else:
        found.count = len(ids)
    return found


def versions(spec: Spec) -> dict[str, str]:
    """Of Python, of waystate, and of the packages behind the spec's environment and operators."""
    found = {"python": platform.python_version(), **_with_extra(spec.env_name)}
    operators = [("operators", f"{name}.{each.implementation}") for name, each in spec.operators.items()]
    for group, name in [("environments", spec.env_name), *operators]:
        found |= _provider(group, name)
    return dict(sorted(found.items()))


@functools.lru_cache(maxsize=64)
def _provider(group: str, name: str) -> dict[str, str]:
    entry = plugins.installed(group).get(name)
    return {entry.dist.name: entry.dist.version} if entry and entry.dist else {}


@functools.lru_cache(maxsize=64)
def _with_extra(extra: str) -> dict[str, str]:
    """A built-in environment's simulator is in the extra of the same name."""
    found = {}
    with contextlib.suppress(metadata.PackageNotFoundError):
        found["waystate"] = metadata.version("waystate")
        for parts in map(_EXTRA.match, metadata.requires("waystate") or ()):
            if parts and parts[2] == extra:
                with contextlib.suppress(metadata.PackageNotFoundError):
                    found[parts[1]] = metadata.version(parts[1])
    return found


async def _task_ids(hosts: Hosts, spec: Spec, found: SurveyResponse) -> list[str] | None:
    if not issubclass(kind := find(spec.env_name), HasTasks):
        return None
    patient = spec.model_copy(update={"step_timeout": max(spec.step_timeout, kind.open_timeout)})
    async with hosts.lend(patient, found.data_sha256) as host:
        ids = await host.call("task_ids")
        if issubclass(kind, ToolEnvironment):
            found.MergeFrom(await host.call("_surveyed"))
        if issubclass(kind, ToolEnvironment) and _is_large(hosts.screen(spec)):
            # It has read the whole file, and would keep some of the memory that this took.
            hosts.retire(host)
    if isinstance(ids, str) or not isinstance(ids, Iterable):
        raise EnvironmentFailure(f"task_ids must return a list of ids, not {type(ids).__name__}")
    return list(map(str, ids))


def _is_large(data: str | None) -> bool:
    with contextlib.suppress(OSError):
        return bool(data and Path(data).expanduser().stat().st_size > _LARGE_BYTES)
    return False


def _seeds(tasks: list[str], ids: list[str] | None, env: str) -> list[int]:
    """Where an environment makes up its tasks, a task's id is its seed."""
    known = {task: seed for seed, task in reversed(list(enumerate(ids or ())))}
    if ids is None:
        known = {task: int(task) for task in tasks if re.fullmatch("0|[1-9][0-9]{0,8}", task)}
    if missing := [task for task in tasks if task not in known]:
        more = f", nor {len(missing) - 1} more of the list" if len(missing) > 1 else ""
        like = (
            f"its ids are such as {one_line(ids[0], 80)!r}" if ids else "its tasks are known by their seeds"
        )
        raise BadInput(f"{env} has no task {one_line(missing[0], 80)!r} in this split{more}; {like}")
    return [known[task] for task in tasks]
