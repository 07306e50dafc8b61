"""Which runs can be compared, and which of their episodes played the same task."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from waystate.journal.run_summary import Run
from waystate.journal.summary import Episode, by_task
from waystate.spec import Spec
from waystate.spec.checking import differing
from waystate.spec.sections import names_file

INCIDENTAL = (
    *("name", "tags", "tasks", "episodes", "seed", "concurrency", "priority", "model.patience"),
    *("limits.errors", "limits.run_tokens", "limits.run_cost", "limits.run_seconds"),
)
"""The settings that have no bearing on how a task is played."""

_CIRCUMSTANCES = {"id", "seed", "seconds", "cached_tokens", "cost", "cost_by_operator"}
"""What differs between two episodes that went the same way."""


class Played(NamedTuple):
    spec: Spec
    run: Run

    @property
    def environment(self) -> str:
        return self.run.scored[0].task if self.run.scored else self.spec.env

    @property
    def places(self) -> dict[str, str]:
        """Its `env` and `data`, however their paths were spelled."""
        env, data = self.spec.env.strip(), self.spec.data
        return {"env": _resolved(env) if names_file(env) else env, "data": _resolved(data) if data else ""}

    @property
    def data_hashes(self) -> set[str]:
        """More than one if it changed before a resume."""
        return {start.data_sha256 for start in self.run.starts} - {""}

    @property
    def environment_hashes(self) -> set[str]:
        return {start.environment_sha256 for start in self.run.starts} - {""}


class Pair(NamedTuple):
    """The episodes of one task in two runs."""

    before: list[Episode]
    after: list[Episode]

    @property
    def scored(self) -> "Pair":
        return Pair(*([e for e in side if e.success is not None] for side in self))


class Pairing(NamedTuple):
    tasks: list[Pair]
    """Every task of either run. A side is empty if that run did not play it."""
    edited: int
    """The ids that both runs have, with another content."""
    unverifiable: bool
    """Whether the data differed, and a run is too old to say what its tasks held."""
    data_differed: bool
    environment_differed: bool
    user_differed: bool
    is_replay: bool
    """Whether one agent played the same tasks twice in the same way, so that there is no difference to estimate."""

    @property
    def pairs(self) -> list[Pair]:
        """The tasks that both runs scored."""
        return [scored for task in self.tasks if all(scored := task.scored)]

    @property
    def unpaired(self) -> int:
        """The tasks that only one of them scored. One that was edited counts once."""
        return sum(any(scored := task.scored) and not all(scored) for task in self.tasks) - self.edited


def comparable(first: Played, other: Played) -> bool:
    """Whether they belong in one table. A file that was moved or edited is known by its hash or by its tasks."""
    if first.spec.split != other.spec.split:
        return False
    named = ({(e.instance, e.task_digest) for e in each.run.scored} for each in (first, other))
    share_tasks = any(map(all, set.intersection(*named)))
    same_env, same_data = (first.places[key] == other.places[key] for key in ("env", "data"))
    if names_file(first.spec.env) and names_file(other.spec.env):
        same_file = share_tasks or bool(first.environment_hashes & other.environment_hashes)
        same_env |= same_file and first.spec.env.rpartition(".py")[2] == other.spec.env.rpartition(".py")[2]
    elif first.run.scored and other.run.scored:
        same_env = first.environment == other.environment
    return same_env and (same_data or share_tasks or bool(first.data_hashes & other.data_hashes))


def pair(first: Played, other: Played) -> Pairing:
    data_differed = len(first.data_hashes | other.data_hashes) > 1
    environment_differed = len(first.environment_hashes | other.environment_hashes) > 1
    has_content = all(e.task_digest for each in (first, other) for e in each.run.scored)
    # Without the content, only the same data shows that an id means the same task.
    before, after = (by_task(each.run.episodes, content=has_content) for each in (first, other))
    if unverifiable := data_differed and not has_content:
        tasks = [Pair(some, []) for some in before.values()] + [Pair([], some) for some in after.values()]
    else:
        tasks = [Pair(before.get(task, []), after.get(task, [])) for task in before | after]
    own_ids = (
        {task for (task, content), some in one.items() if (task, content) not in two and _any_scored(some)}
        for one, two in ((before, after), (after, before))
    )
    is_replay = not environment_differed and _same_agent(first, other) and all(map(_went_alike, tasks))
    edited = len(set.intersection(*own_ids))
    was, now = (
        {name for e in each.run.scored for name in e.models.get("user", ())} for each in (first, other)
    )
    user_differed = bool(was and now) and was != now
    return Pairing(tasks, edited, unverifiable, data_differed, environment_differed, user_differed, is_replay)


def _same_agent(first: Played, other: Played) -> bool:
    """A run with no `starts` does not say what it was played with."""
    versions = [start.versions for each in (first, other) for start in each.run.starts]
    return (
        bool(first.run.starts and other.run.starts)
        and all(each == versions[0] for each in versions)
        and differing(first.spec, other.spec).keys() <= {*INCIDENTAL, "env", "data"}
    )


def _went_alike(task: Pair) -> bool:
    before, after = ([e.model_dump(exclude={*_CIRCUMSTANCES, "task"}) for e in side] for side in task)
    return before == after


def _any_scored(episodes: Iterable[Episode]) -> bool:
    return any(episode.success is not None for episode in episodes)


def _resolved(path: str) -> str:
    return os.path.realpath(Path(path).expanduser())
