"""An episode in numbers, and a run as the list of them."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, computed_field, model_validator

from waystate.errors import BadInput
from waystate.journal.intervals import effective_size, left_out_range, wilson_interval
from waystate.journal.spending import costs_by_operator, total_cost
from waystate.spec.runs import RunEntry, Start

if TYPE_CHECKING:
    import pandas

Outcome = Literal["won", "lost", "unscored", "running"]

_OUTCOMES: dict[bool | None, Outcome] = {True: "won", False: "lost", None: "unscored"}
_LABELS = frozenset({"seed", "repeat", "ends_run", "forked_at"})
"""Numbers that measure nothing."""


class Episode(BaseModel):
    """What `--json` prints for an episode. A figure that does not apply is None."""

    model_config = ConfigDict(frozen=True)

    id: str
    task: str
    seed: int
    success: bool | None
    """The environment's word. None if the episode was cut short by something other than the agent."""
    score: float | None
    steps: int
    """Actions and probes."""
    probes: int
    certified: int
    """Certified states that stand at the end."""
    revoked: int = 0
    """Certified states that lost a belief which they rested on."""
    false_claims: int = 0
    replans: int = 0
    goal_certified: bool = False
    """Whether it ever was, rightly or not."""
    progress: float | None = None
    """Certified, over certified and remaining in the last plan."""
    failed_at: str = ""
    """In a lost episode with a plan, the first predicate that failed."""
    stop_reason: str
    detail: str = ""
    answer: str | None = None
    """In a conversation, what the agent last said to the user. Only the journal has the whole of a very long one."""
    expected: str | list[str] | None = None
    """The task's own answer, or a list if several are right."""
    scorer: str = ""
    explanation: str = ""
    """What the scorer said of its score."""
    hints: bool = False
    """Whether a model was shown the environment's hint or examples."""
    aids: str | None = None
    """The help that its model had: `none` or `small`."""
    expert: bool = False
    """Whether the environment's expert acted in the agent's place for a share of the steps."""
    dtypes: list[str] = []
    """The types of the weights that answered, such as int8, where the server says."""
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    cost: float | None = None
    """In the currency of `model.price`. None if no call had a price."""
    seconds: float = 0
    valid_action_rate: float | None = None
    probe_budget_used: float | None = None
    useful_probe_rate: float | None = None
    belief_accuracy: float | None = None
    belief_accuracy_by_type: dict[str, float] = {}
    """By category (spatial, procedural) and by kind of field."""
    mean_belief_accuracy: float | None = None
    collapse_onset: int | None = None
    recovery_rate: float | None = None
    confident_wrong_rate: float | None = None
    variants: dict[str, list[str]] = {}
    """On the bus, those that answered, for each operator that had any but `default`."""
    fallbacks: int = 0
    """Calls that the stable variant took over."""
    split: str = ""
    task_type: str = ""
    instance: str = ""
    """What the benchmark calls this one task."""
    task_digest: str = ""
    """A hash of the task's content. Empty in a run of release 9fd887f or before."""
    metrics: dict[str, float] = {}
    """The benchmark's own measures; 1 is 100%."""
    metric_weights: dict[str, float] = {}
    """The episode's weight in a run's mean, for the metrics where it is not 1."""
    thinking_tokens: int = 0
    """The part of `completion_tokens` that went on thinking, if the server says."""
    cost_by_operator: dict[str, float | None] = {}
    """None for an operator that called a model with no price. Empty if none had one."""
    models: dict[str, list[str]] = {}
    """For each operator, the models that answered, each followed by its revision if the server gives one."""
    adjustments: list[str] = []
    """How requests were changed so that a model would take them."""
    repeat: int = 0
    """Which of the task's repeats it is, from 0."""
    attempt: int = 1
    """A resume makes another attempt at an episode that was not scored."""
    discarded_tokens: int = 0
    discarded_cost: float = 0
    """Both of the earlier attempts that this one does not build upon."""
    ends_run: bool = False
    """Whether its fault would hit every other episode."""
    parent: str = ""
    forked_at: int | None = None
    """For a fork, the episode whose first steps it keeps, and how many. Its tokens and cost are of the rest."""
    actions_cut: int = 0
    """The steps at which there were more admissible actions than the prompt listed."""
    beliefs_dropped: int = 0
    """Those that left the belief table to make room for others."""

    def interrupted(self) -> "Episode":
        """As it stands once the process that played it has died."""
        lost = {"stop_reason": "interrupted", "detail": "the process that played it died"}
        return self.model_copy(update=lost) if self.outcome == "running" else self

    @property
    def outcome(self) -> Outcome:
        return "running" if self.stop_reason == "running" else _OUTCOMES[self.success]

    @property
    def index(self) -> int:
        return int(self.id.rpartition("-")[2])


class Estimate(BaseModel):
    mean: float
    episodes: int = 0
    """Those that have the metric."""
    low: float | None
    high: float | None
    """With `low`, the 95% Wilson interval, which errs wide for partial credit. None for values outside 0 to 1."""
    range: tuple[float, float] | None = None
    """If episodes were left out, the mean with 0 for each of them, and with 1."""


class Breakdown(BaseModel):
    """A benchmark's metrics over the scored episodes of one split, or of one type of task in it."""

    split: str
    task_type: str | None
    """None for the whole split."""
    episodes: int
    values: dict[str, Estimate]


class Run(BaseModel):
    model_config = ConfigDict(frozen=True, serialize_by_alias=True)

    run: str
    """The run's id."""
    episodes: list[Episode]
    """Those that have stopped."""
    asked: int = 0
    """The number of episodes that were asked for."""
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
        """Episodes that were asked for and are in no figure: those that failed, and those not played."""
        return self.asked - len(self.scored)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def success_rate(self) -> float | None:
        """Over the scored episodes."""
        return ratio(sum(bool(episode.success) for episode in self.scored), len(self.scored))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def success_range(self) -> tuple[float, float] | None:
        """The rate if all the episodes that are left out were lost, and if all were won. None without any."""
        return left_out_range(sum(bool(e.success) for e in self.episodes), len(self.scored), self.left_out)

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
        return _interval(scored, [bool(e.success) for e in scored], [1] * len(scored)) if scored else None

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
        if self.repeats == 1 or not self.left_out:
            return None
        tasks = -(-self.asked // self.repeats)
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
        unplaced = self.asked - len(self.placed)
        return [
            Breakdown(
                split=split,
                task_type=task_type or None,
                episodes=len(scored),
                values=estimates(scored, len(some) - len(scored) + unplaced),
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


def task_of(episode: Episode) -> tuple[str, str]:
    """Its id and its content. An environment that names no tasks knows them by their seeds."""
    return episode.instance or str(episode.seed), episode.task_digest


def by_task(episodes: Iterable[Episode], *, content: bool) -> dict[tuple[str, str], list[Episode]]:
    """Without `content`, by the id alone."""
    tasks: dict[tuple[str, str], list[Episode]] = {}
    for episode in episodes:
        name, digest = task_of(episode)
        tasks.setdefault((name, digest if content else ""), []).append(episode)
    return tasks


def ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def mean_figures(episodes: Sequence[Episode]) -> dict[str, float]:
    """Each figure, over the episodes that have it."""
    return means([{k: v for k, v in e if isinstance(v, int | float) and k not in _LABELS} for e in episodes])


def mean_accuracy_by_type(episodes: Sequence[Episode]) -> dict[str, float]:
    return means([episode.belief_accuracy_by_type for episode in episodes])


def means(rows: Sequence[Mapping[str, float]]) -> dict[str, float]:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: statistics.fmean(row[name] for row in rows if name in row) for name in names}


def estimates(scored: Sequence[Episode], left_out: int = 0) -> dict[str, Estimate]:
    """Each metric, over the episodes that have it. `score` and `success` are there unless a benchmark has its own."""
    columns: dict[str, list[tuple[Episode, float, float]]] = {}
    for e in scored:
        plain = {"score": e.score or 0, "success": bool(e.success)} if e.scorer or not e.metrics else {}
        for name, value in (e.metrics | plain).items():
            columns.setdefault(name, []).append((e, value, e.metric_weights.get(name, 1)))
    return {name: _estimate(rows, left_out) for name, rows in sorted(columns.items())}


def _estimate(rows: Sequence[tuple[Episode, float, float]], left_out: int) -> Estimate:
    episodes, values, weights = zip(*rows, strict=True)
    mean, weight = statistics.fmean(values, weights), sum(weights)
    if not all(0 <= value <= 1 for value in values):
        return Estimate(mean=mean, episodes=len(rows), low=None, high=None)
    low, high = _interval(episodes, values, weights)
    ends = left_out_range(mean * weight, weight, left_out * max(weights))
    return Estimate(mean=mean, episodes=len(rows), low=low, high=high, range=ends)


def _interval(
    episodes: Sequence[Episode], values: Sequence[float], weights: Sequence[float]
) -> tuple[float, float]:
    """More episodes than there are tasks repeat them too. Forks are of one task, and tell only of that."""
    mean, size = statistics.fmean(values, weights), float(len(values))
    tasks = [episode.id if episode.parent else task_of(episode)[0] for episode in episodes]
    if len(set(tasks)) < len(tasks):
        size = effective_size(tasks, values)
    return wilson_interval(mean * size, size)
