"""A run as the list of its episodes, and its rates."""

from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, ConfigDict, computed_field, model_validator

from waystate.errors import BadInput
from waystate.journal.averages import Breakdown, estimates, interval_of, ratio
from waystate.journal.intervals import left_out_range
from waystate.journal.spending import costs_by_operator, total_cost
from waystate.journal.summary import Episode
from waystate.spec.runs import RunEntry, Start

if TYPE_CHECKING:
    import pandas


class Run(BaseModel):
    model_config = ConfigDict(frozen=True, serialize_by_alias=True)

    run: str
    """The run's id."""
    episodes: list[Episode]
    """Those that have stopped."""
    asked: int = 0
    """The number of episodes that were asked for."""
    to_come: int = 0
    """Those that it has yet to finish, if it was loaded while it went on."""
    repeats: int = 1
    temperature: float | None = None
    """With repeats, that of the acting model."""
    name: str | None = None
    tags: list[str] = []
    stopped: str = ""
    """Why it stopped before its end, unless it was cancelled."""
    starts: list[Start] = []
    """Its start, and each resume."""

    @model_validator(mode="before")
    @classmethod
    def _at_least_these(cls, values: Any) -> Any:
        if isinstance(values, dict) and isinstance(episodes := values.get("episodes"), list):
            return values | {"asked": max(values.get("asked", 0), len(episodes))}
        return values

    @property
    def id(self) -> str:
        return self.run

    @classmethod
    def of(cls, run_id: str, episodes: list[Episode], entry: RunEntry) -> Self:
        about = entry.settings.model_dump(include={"repeats", "name", "tags"})
        acting = entry.settings.acting_model if entry.settings.repeats > 1 else None
        return cls(
            run=run_id,
            temperature=acting.temperature if acting else None,
            episodes=episodes,
            asked=entry.asked,
            stopped=entry.stopped,
            starts=entry.starts,
            **about,
        )

    @property
    def scored(self) -> list[Episode]:
        return [episode for episode in self.episodes if episode.success is not None]

    @computed_field(alias="scored")  # type: ignore[prop-decorator]
    @property
    def _scored_count(self) -> int:
        return len(self.scored)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def left_out(self) -> int:
        """Episodes that were asked for and are in no figure: those that failed, and those not played yet."""
        return self.asked - len(self.scored)

    @property
    def missed(self) -> int:
        """Those of them that are not still to come."""
        return self.left_out - self.to_come

    @computed_field  # type: ignore[prop-decorator]
    @property
    def success_rate(self) -> float | None:
        """Over the scored episodes."""
        return ratio(sum(bool(episode.success) for episode in self.scored), len(self.scored))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def success_range(self) -> tuple[float, float] | None:
        """The rate if all the episodes that are left out were lost, and if all were won. None without any."""
        return left_out_range(sum(bool(e.success) for e in self.episodes), len(self.scored), self.missed)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def cost(self) -> float | None:
        """Of all its episodes, scored or not, and of their failed attempts."""
        return total_cost(cost for e in self.episodes for cost in (e.cost, e.discarded_cost or None))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def cost_by_operator(self) -> dict[str, float | None]:
        return costs_by_operator(pair for e in self.episodes for pair in e.cost_by_operator.items())

    @computed_field  # type: ignore[prop-decorator]
    @property
    def success_interval(self) -> tuple[float, float] | None:
        """95%. The repeats of a task count as one cluster."""
        scored = self.scored
        return interval_of(scored, [bool(e.success) for e in scored], [1] * len(scored)) if scored else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def complete_tasks(self) -> int | None:
        """The tasks whose repeats were all scored. None without repeats."""
        return len(self._complete) if self.repeats > 1 else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def pass_at_k(self) -> float | None:
        """The share of complete tasks that were won at least once, for k = `repeats`. None without repeats."""
        return ratio(sum(map(any, tasks := self._complete)), len(tasks))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def pass_all_k(self) -> float | None:
        """The share that were won every time."""
        return ratio(sum(map(all, tasks := self._complete)), len(tasks))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def pass_at_k_range(self) -> tuple[float, float] | None:
        """As `success_range`, over all the tasks. One win settles a task."""
        return self._range_of(
            [any(task) for task in self._repeated if any(task) or len(task) == self.repeats]
        )

    @computed_field  # type: ignore[prop-decorator]
    @property
    def pass_all_k_range(self) -> tuple[float, float] | None:
        """Here one loss settles it."""
        return self._range_of(
            [all(task) for task in self._repeated if not all(task) or len(task) == self.repeats]
        )

    def _range_of(self, settled: list[bool]) -> tuple[float, float] | None:
        if self.repeats == 1 or not self.missed:
            return None
        begun = len({episode.seed for episode in self.episodes})  # Those in hand may be of many tasks.
        tasks = max(-(-(self.asked - self.to_come) // self.repeats), begun)
        return sum(settled) / tasks, 1 - settled.count(False) / tasks

    @property
    def _repeated(self) -> list[list[bool]]:
        tasks: dict[int, list[bool]] = {}
        for episode in self.scored if self.repeats > 1 else ():
            tasks.setdefault(episode.seed, []).append(bool(episode.success))
        return list(tasks.values())

    @property
    def _complete(self) -> list[list[bool]]:
        return [results for results in self._repeated if len(results) == self.repeats]

    @property
    def placed(self) -> list[Episode]:
        """Those that were given a task. Any other that was asked for may be of any split or type."""
        return [e for e in self.episodes if e.success is not None or e.task_digest or e.split or e.task_type]

    @property
    def unplaced(self) -> int:
        return self.asked - self.to_come - len(self.placed)

    def with_all_metrics(self) -> Self:
        """An episode that was lost before it was given its metrics counts as 0 in each that is a share."""
        values = [pair for e in self.scored if e.scorer for pair in e.metrics.items()]
        amounts = {name for name, value in values if not 0 <= value <= 1}
        zeros = {"metrics": {name: 0.0 for name, _ in values if name not in amounts}}
        episodes = [
            e.model_copy(update=zeros)
            if e.scorer and e.success is False and e.stop_reason != "environment_done"
            else e
            for e in self.episodes
        ]
        return self.model_copy(update={"episodes": episodes})

    def to_pandas(self) -> "pandas.DataFrame":
        """A row for each episode, with a column such as `metrics.f1` for each entry of a mapping."""
        try:
            import pandas
        except ModuleNotFoundError:
            raise BadInput("pandas is not installed; run: pip install pandas") from None
        rows = [{"run": self.run} | episode.model_dump() for episode in self.episodes]
        frame = (
            pandas.json_normalize(rows) if rows else pandas.DataFrame(columns=["run", *Episode.model_fields])
        )
        return frame.astype({"success": "boolean", "score": "float64"})

    @computed_field  # type: ignore[prop-decorator]
    @property
    def metrics(self) -> list[Breakdown]:
        """Each split, followed by its types of task. Empty where the environment is no benchmark."""
        groups: dict[tuple[str, str], list[Episode]] = {}
        is_measured = any(e.split or e.task_type or e.metrics for e in self.scored)
        for e in self.with_all_metrics().placed:
            if is_measured:
                for task_type in {"", e.task_type}:
                    groups.setdefault((e.split, task_type), []).append(e)
        amounts: dict[str, set[str]] = {e.split: set() for e in self.placed}
        for e in self.scored:
            amounts[e.split].update(name for name, value in e.metrics.items() if not 0 <= value <= 1)
        return [
            Breakdown(
                split=split,
                task_type=task_type or None,
                episodes=len(scored),
                values=estimates(scored, len(some) - len(scored) + self.unplaced, amounts[split]),
            )
            for (split, task_type), some in sorted(groups.items())
            if (scored := [e for e in some if e.success is not None])
        ]


class Tally(BaseModel):
    """A run's episodes that have stopped, counted without reading them."""

    won: int
    lost: int
    unscored: int

    @property
    def episodes(self) -> int:
        return self.won + self.lost + self.unscored
