"""Runs side by side. In each environment every run is compared with the first, seed by seed."""

import hashlib
import json
import statistics
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from waystate.analysis.totals import Analysis
from waystate.bus.shadows import Agreement, agreement
from waystate.errors import one_line
from waystate.journal.stores import Stores
from waystate.journal.summary import Episode, Run, estimates, mean_accuracy_by_type, mean_figures
from waystate.rpc import DEFAULT_VARIANT, OPERATORS
from waystate.spec import Spec
from waystate.spec.checking import flat

UNKNOWN = Spec.model_construct(agent="unknown", env="unknown")
"""For a run of which nothing is left that holds its spec."""

_LABEL_CHARS = 40
_RESAMPLES = 5000
_COMPARED = ("success", "score", "belief_accuracy")
_GROUPED_BY = ("env", "split", "data")
_INCIDENTAL: tuple[str, ...] = (
    "name",
    "tags",
    "model.patience",
    "limits.errors",
    "limits.run_tokens",
    "limits.run_cost",
    "limits.run_seconds",
)
_INCIDENTAL += ("extends", "episodes", "seed", "concurrency", "priority")
_INCIDENTAL += ("model.base_url", "model.timeout", *_GROUPED_BY)


class Difference(BaseModel):
    mean: float
    low: float
    high: float
    """With `low`, the 95% interval."""
    pairs: int
    """Tasks. Each counts once, with the mean of its repeats."""


class Row(BaseModel):
    run: str
    label: str
    """The settings in which it differs from the other runs."""
    asked: int
    scored: int
    left_out: int
    success_interval: tuple[float, float] | None
    repeats: int = 1
    pass_at_k: float | None = None
    pass_all_k: float | None = None
    """Both for k = `repeats`, over the tasks whose repeats were all scored."""
    means: dict[str, float]
    """Each figure of an episode, over the scored episodes that have it."""
    belief_accuracy_by_type: dict[str, float]
    metrics: dict[str, float] = {}
    """The benchmark's own measures."""
    differences: dict[str, Difference]
    """From the first row."""


class Report(BaseModel):
    environments: dict[str, list[Row]]
    variants: dict[str, list[Row]] = {}
    """For each run and operator whose episodes were not all served alike, a row for each variant."""
    shadows: dict[str, list[Agreement]] = {}
    analyses: dict[str, Analysis] = {}
    """Both by run."""


def paired_bootstrap(differences: Sequence[float]) -> Difference:
    """The percentile interval of a mean difference, resampling pairs. Seeded, so a report repeats."""
    values, counts = np.unique(differences, return_counts=True)
    draws = np.random.default_rng(0).multinomial(len(differences), counts / counts.sum(), _RESAMPLES)
    low, high = np.quantile(draws @ values / len(differences), [0.025, 0.975])
    return Difference(mean=statistics.fmean(differences), low=low, high=high, pairs=len(differences))


async def compare_stored(stores: Stores, names: Sequence[str]) -> Report:
    runs = []
    for name in names:
        run = await stores.run(name)
        runs.append((await stores.spec(run.run) or UNKNOWN, run))
    report = compare(runs)
    for _, run in runs:
        if stores.bus and (found := await agreement(stores.bus, run.run)):
            report.shadows[run.run] = found
    return report


def compare(runs: Sequence[tuple[Spec, Run]]) -> Report:
    groups: dict[str, list[tuple[Spec, Run]]] = {}
    tasks = {spec.env: run.scored[0].task for spec, run in runs if run.scored}
    for spec, run in runs:
        task = run.scored[0].task if run.scored else tasks.get(spec.env, spec.env)
        groups.setdefault(" ".join(filter(None, (task, spec.split, spec.data))), []).append((spec, run))
    return Report(
        environments={
            name: [
                _row(_with_variants(label, run), run, group[0][1])
                for label, (_, run) in zip(_labels([spec for spec, _ in group]), group, strict=True)
            ]
            for name, group in groups.items()
        },
        variants={
            f"{operator} in {run.run}": rows
            for _, run in runs
            for operator in OPERATORS
            if len(rows := _by_variant(run, operator)) > 1
        },
    )


def _by_variant(run: Run, operator: str) -> list[Row]:
    """They met different tasks, so nothing is paired."""
    groups: dict[str, list[Episode]] = {}
    for episode in run.episodes:
        groups.setdefault(_served_by([episode], operator), []).append(episode)
    parts = {label: Run(run=run.run, episodes=episodes) for label, episodes in sorted(groups.items())}
    return [_row(label, part, part) for label, part in parts.items()]


def _served_by(episodes: Sequence[Episode], operator: str) -> str:
    return "+".join(sorted({name for e in episodes for name in e.variants.get(operator, [DEFAULT_VARIANT])}))


def _with_variants(label: str, run: Run) -> str:
    routed = dict.fromkeys(operator for episode in run.episodes for operator in episode.variants)
    return " ".join([label, *(f"{operator}@{_served_by(run.episodes, operator)}" for operator in routed)])


def _by_task(run: Run, figure: str) -> dict[int, float]:
    values: dict[int, list[float]] = {}
    for episode in run.scored:
        if (value := getattr(episode, figure)) is not None:
            values.setdefault(episode.seed, []).append(value)
    return {seed: statistics.fmean(repeats) for seed, repeats in values.items()}


def _row(label: str, run: Run, baseline: Run) -> Row:
    differences = {}
    for name in _COMPARED if run is not baseline else ():
        before = _by_task(baseline, name)
        if paired := [now - before[seed] for seed, now in _by_task(run, name).items() if seed in before]:
            differences[name] = paired_bootstrap(paired)
    return Row(
        run=run.run,
        label=label,
        asked=run.asked,
        scored=len(run.scored),
        left_out=run.left_out,
        success_interval=run.success_interval,
        repeats=run.repeats,
        pass_at_k=run.pass_at_k,
        pass_all_k=run.pass_all_k,
        means=mean_figures(run.scored),
        belief_accuracy_by_type=mean_accuracy_by_type(run.scored),
        metrics={name: found.mean for name, found in estimates([e for e in run.scored if e.metrics]).items()},
        differences=differences,
    )


def _brief(value: object) -> str:
    """Two long prompts may begin alike, so a digest tells them apart."""
    if len(text := json.dumps(value).strip('"')) <= _LABEL_CHARS:
        return text
    beginning = "" if "\n" in str(value) else one_line(text, _LABEL_CHARS - 8)
    return f"{beginning}#{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def _labels(specs: Sequence[Spec]) -> list[str]:
    """The agent or the probe policy by its bare name, then whatever else differs and is not the preset's."""
    flats = [flat(spec.model_dump(exclude={"tasks"})) for spec in specs]
    varied = [
        key for key in dict.fromkeys(k for f in flats for k in f) if len({str(f.get(key)) for f in flats}) > 1
    ]
    labels = []
    for spec, values in zip(specs, flats, strict=True):
        preset = flat(
            (spec if spec is UNKNOWN else Spec(agent=spec.agent, extends=spec.extends)).model_dump()
        )
        name = spec.probe.policy if "probe.policy" in varied and "agent" not in varied else spec.agent
        changed = [
            f"{key.removeprefix('probe.')}={_brief(values[key])}"
            for key in varied
            if key not in _INCIDENTAL and values.get(key) not in (None, preset.get(key), name)
        ]
        labels.append(" ".join([*([f"{spec.name}:"] if spec.name else []), name, *changed]))
    return labels
