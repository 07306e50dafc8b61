"""An episode in numbers, and a run as the list of them."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, computed_field, model_validator

from waystate.core import State
from waystate.core.methods import DEFAULT_VARIANT
from waystate.core.runs import RunEntry, Start
from waystate.errors import BadInput
from waystate.journal.spending import call_figures, costs_by_operator, total_cost
from waystate.v1 import trajectory_pb2 as events
from waystate.v1.origin_pb2 import Origin
from waystate.v1.world_pb2 import Category, Observation, Task

if TYPE_CHECKING:
    import pandas

Outcome = Literal["won", "lost", "unscored", "running"]

_OUTCOMES: dict[bool | None, Outcome] = {True: "won", False: "lost", None: "unscored"}
_COLLAPSED_BELOW = 0.6
_RECOVERY_STEPS = 3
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
    hints: bool = False
    """Whether a model was shown the environment's hint or examples."""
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
    low: float | None
    high: float | None
    """With `low`, the 95% Wilson interval, which errs wide for partial credit. None for values outside 0 to 1."""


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
        return cls(
            run=run_id,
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

    @property
    def _complete(self) -> list[list[bool]]:
        tasks: dict[int, list[bool]] = {}
        for episode in self.scored if self.repeats > 1 else ():
            tasks.setdefault(episode.seed, []).append(bool(episode.success))
        return [results for results in tasks.values() if len(results) == self.repeats]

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
        for e in self.scored:
            if e.split or e.task_type or e.metrics:
                for task_type in {"", e.task_type}:
                    groups.setdefault((e.split, task_type), []).append(e)
        return [
            Breakdown(split=split, task_type=task_type or None, episodes=len(some), values=estimates(some))
            for (split, task_type), some in sorted(groups.items())
        ]


class Tally(BaseModel):
    """A run's episodes that have stopped, counted without reading them."""

    won: int
    lost: int
    unscored: int

    @property
    def episodes(self) -> int:
        return self.won + self.lost + self.unscored


def summarize(state: State, journal: Sequence[events.Event], seconds: float) -> Episode:
    """`state` is the fold of `journal`."""
    reason = state.stopped.reason if state.stopped else events.STOP_REASON_UNSPECIFIED
    scored = 0 < reason < events.STOP_REASON_CANCELLED
    lost = scored and not state.observation.success
    origins = [event.origin for event in journal if event.HasField("origin")]
    calls = [call for origin in origins for call in origin.calls]
    task, measured = state.task or Task(), _last_measured(journal) if scored else Observation()
    return Episode(
        id=state.id,
        task=state.task.name if state.task else state.spec.env,
        seed=state.started.seed,
        success=state.observation.success if scored else None,
        score=state.observation.score if scored else None,
        steps=state.steps,
        probes=state.probes,
        certified=len(state.standing),
        revoked=len(state.revoked) - state.false_claims,
        false_claims=state.false_claims,
        replans=state.replans,
        goal_certified=state.plan == () or state.false_claims > 0,
        progress=state.progress,
        failed_at=state.first_failed if lost and state.plan is not None else "",
        stop_reason=stop_reason_name(reason),
        detail=state.stopped.detail if state.stopped else "",
        hints=bool(calls and state.spec.shows_hints and state.task and state.task.aids.ByteSize()),
        expert=state.spec.expert.share > 0,
        dtypes=sorted({call.dtype for call in calls if call.dtype}),
        prompt_tokens=sum(call.prompt_tokens for call in calls),
        cached_tokens=sum(call.cached_tokens for call in calls),
        completion_tokens=sum(call.completion_tokens for call in calls),
        seconds=round(seconds, 3),
        valid_action_rate=ratio(sum(not attempt.invalid for attempt in state.trajectory), state.actions),
        probe_budget_used=ratio(state.probes, state.probe_budget),
        useful_probe_rate=ratio(state.useful_probes, state.probes),
        variants={name: used for name, used in variants_of(origins).items() if used != [DEFAULT_VARIANT]},
        fallbacks=sum(origin.HasField("fallback") for origin in origins),
        split=task.split,
        task_type=task.type,
        instance=task.instance,
        metrics=dict(sorted(measured.metrics.items())),
        metric_weights=dict(sorted(measured.metric_weights.items())),
        repeat=state.started.rollout if state.spec.repeats > 1 else 0,
        ends_run=bool(state.stopped and state.stopped.ends_run),
        actions_cut=sum(bool(event.realized.actions_cut) for event in journal),
        beliefs_dropped=state.forgotten,
        parent=state.started.fork.parent,
        forked_at=state.started.fork.step if state.started.HasField("fork") else None,
        **call_figures(origins),
        **_belief_figures([event.scored for event in journal if event.HasField("scored")]),
    )


def _last_measured(journal: Sequence[events.Event]) -> Observation:
    observations = ((e.reset if e.HasField("reset") else e.acted).observation for e in reversed(journal))
    return next((observation for observation in observations if observation.metrics), Observation())


def variants_of(origins: Iterable[Origin]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for operator, variant in dict.fromkeys((origin.operator, origin.variant) for origin in origins):
        if variant:
            found.setdefault(operator, []).append(variant)
    return found


def stop_reason_name(reason: events.StopReason) -> str:
    if not reason:
        return "running"
    known = reason in events.StopReason.values()
    return (
        events.StopReason.Name(reason).removeprefix("STOP_REASON_").lower() if known else f"reason_{reason}"
    )


def ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def mean_figures(episodes: Sequence[Episode]) -> dict[str, float]:
    """Each figure, over the episodes that have it."""
    return _means([{k: v for k, v in e if isinstance(v, int | float) and k not in _LABELS} for e in episodes])


def mean_accuracy_by_type(episodes: Sequence[Episode]) -> dict[str, float]:
    return _means([episode.belief_accuracy_by_type for episode in episodes])


def _means(rows: Sequence[Mapping[str, float]]) -> dict[str, float]:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: statistics.fmean(row[name] for row in rows if name in row) for name in names}


def estimates(scored: Sequence[Episode]) -> dict[str, Estimate]:
    """Each metric, over the episodes that have it. An episode with none has `score` and `success`."""
    columns: dict[str, list[tuple[Episode, float, float]]] = {}
    for e in scored:
        for name, value in (e.metrics or {"score": e.score or 0, "success": bool(e.success)}).items():
            columns.setdefault(name, []).append((e, value, e.metric_weights.get(name, 1)))
    return {name: _estimate(*zip(*rows, strict=True)) for name, rows in sorted(columns.items())}


def _estimate(episodes: Sequence[Episode], values: Sequence[float], weights: Sequence[float]) -> Estimate:
    bounded = all(0 <= value <= 1 for value in values)
    low, high = _interval(episodes, values, weights) if bounded else (None, None)
    return Estimate(mean=statistics.fmean(values, weights), low=low, high=high)


def _interval(
    episodes: Sequence[Episode], values: Sequence[float], weights: Sequence[float]
) -> tuple[float, float]:
    mean, size = statistics.fmean(values, weights), float(len(values))
    if any(episode.repeat for episode in episodes):
        size = effective_size([episode.seed for episode in episodes], values)
    return wilson_interval(mean * size, size)


def effective_size(tasks: Sequence[int], values: Sequence[float]) -> float:
    """How many independent episodes would tell as much as these, some of which share a task.

    It is their variance over the cluster-robust variance of their mean, kept between the number of tasks and the
    number of episodes.
    """
    mean, residuals = statistics.fmean(values), dict.fromkeys(tasks, 0.0)
    for task, value in zip(tasks, values, strict=True):
        residuals[task] += value - mean
    clusters, variance = len(residuals), statistics.pvariance(values, mean)
    if clusters == 1 or not variance:
        return clusters
    of_mean = clusters / (clusters - 1) * sum(r * r for r in residuals.values()) / len(values) ** 2
    return min(max(variance / of_mean, clusters), len(values)) if of_mean else len(values)


def wilson_interval(wins: float, total: float) -> tuple[float, float]:
    """The 95% interval of a success rate."""
    z = statistics.NormalDist().inv_cdf(0.975)
    centre = (wins + z**2 / 2) / (total + z**2)
    half = z * math.sqrt(wins * max(total - wins, 0) / total + z**2 / 4) / (total + z**2)
    return max(0.0, centre - half), min(1.0, centre + half)


def collapse_onset(accuracy: Sequence[float]) -> int | None:
    """The first of two steps in a row under 0.6. A table that is still being filled has not collapsed."""
    filled = next((t for t, share in enumerate(accuracy) if share >= _COLLAPSED_BELOW), len(accuracy))
    pairs = range(filled, len(accuracy) - 1)
    return next((t for t in pairs if max(accuracy[t], accuracy[t + 1]) < _COLLAPSED_BELOW), None)


def recovery_rate(accuracy: Sequence[float]) -> float | None:
    """The share of falls under 0.6 that are made good within three steps."""
    dips = [t for t in range(1, len(accuracy)) if accuracy[t] < _COLLAPSED_BELOW <= accuracy[t - 1]]
    return ratio(sum(max(accuracy[t : t + 1 + _RECOVERY_STEPS]) >= _COLLAPSED_BELOW for t in dips), len(dips))


def _accuracy(tallies: Iterable[events.Scored.Tally]) -> float:
    right = total = 0
    for tally in tallies:
        right, total = right + tally.right, total + tally.total
    return right / total


def _belief_figures(scores: Sequence[events.Scored]) -> dict[str, Any]:
    if not (scores := [score for score in scores if score.tallies]):
        return {}
    accuracy = [_accuracy(score.tallies) for score in scores]
    types: dict[str, list[events.Scored.Tally]] = {}
    for tally in scores[-1].tallies:
        category = Category.Name(tally.category).removeprefix("CATEGORY_").lower() if tally.category else ""
        for name in {category, tally.kind} - {""}:
            types.setdefault(name, []).append(tally)
    return {
        "belief_accuracy": accuracy[-1],
        "belief_accuracy_by_type": {name: _accuracy(types[name]) for name in sorted(types)},
        "mean_belief_accuracy": statistics.fmean(accuracy),
        "collapse_onset": collapse_onset(accuracy),
        "recovery_rate": recovery_rate(accuracy),
        "confident_wrong_rate": ratio(
            sum(s.confident_wrong for s in scores), sum(s.confident for s in scores)
        ),
    }
