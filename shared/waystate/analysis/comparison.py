"""Runs side by side. In each environment every run is compared with the first, task by task."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from pydantic import BaseModel

from waystate.analysis import differences, pairing
from waystate.analysis.differences import Difference, Weighted
from waystate.analysis.pairing import Pair, Pairing, Played
from waystate.analysis.totals import Analysis
from waystate.bus.shadows import Agreement, agreement
from waystate.errors import one_line
from waystate.journal.averages import estimates, mean_accuracy_by_type, mean_figures
from waystate.journal.run_summary import Run
from waystate.journal.stores import Stores
from waystate.journal.summary import Episode
from waystate.rpc import DEFAULT_VARIANT, OPERATORS
from waystate.spec import Spec, agent_names
from waystate.spec.checking import flat
from waystate.spec.sections import names_file

UNKNOWN = Spec.model_construct(agent="unknown", env="unknown")
"""For a run of which nothing is left that holds its spec."""

_Ranges = dict[str, tuple[float, float]]
_LABEL_CHARS = 40
_UNLABELLED = (*pairing.INCIDENTAL, "extends", "model.base_url", "model.timeout", "split")


class Row(BaseModel):
    run: str
    label: str
    """The settings in which it differs from the other runs."""
    asked: int
    scored: int
    left_out: int
    success_interval: tuple[float, float] | None
    success_range: tuple[float, float] | None = None
    """The rate if all that are left out were lost, and if all were won."""
    repeats: int = 1
    pass_at_k: float | None = None
    pass_all_k: float | None = None
    """Both for k = `repeats`, over the tasks whose repeats were all scored."""
    pass_at_k_range: tuple[float, float] | None = None
    pass_all_k_range: tuple[float, float] | None = None
    means: dict[str, float]
    """Each figure of an episode, over the scored episodes that have it."""
    belief_accuracy_by_type: dict[str, float]
    amounts: list[str] = []
    """The metrics that are no shares, since they have values outside 0 to 1."""
    metrics: dict[str, float] = {}
    """The benchmark's own measures."""
    differences: dict[str, Difference] = {}
    """From the first row: of success, the score, belief accuracy and each metric."""
    unpaired: int = 0
    """The tasks that only one of this run and the first scored, which are in no difference."""
    data_differed: bool = False
    environment_differed: bool = False
    """Whether that file was not the same throughout this run and the first."""
    notes: list[str] = []
    """What a reader must know of the differences, in sentences."""


class Report(BaseModel):
    environments: dict[str, list[Row]]
    task_types: dict[str, dict[str, list[Row]]] = {}
    """For each of those that has several types of task, its rows over each type."""
    variants: dict[str, list[Row]] = {}
    """For each run and operator whose episodes were not all served alike, a row for each variant."""
    shadows: dict[str, list[Agreement]] = {}
    analyses: dict[str, Analysis] = {}
    """Both by run."""
    failures: list[str] = []
    """How the runs fell short of `--fail-under` and `--max-drop`."""


async def read(stores: Stores, names: Sequence[str]) -> list[Played]:
    runs = [await stores.run(name) for name in names]
    return [Played(await stores.spec(run.run) or UNKNOWN, run) for run in runs]


async def compare_stored(stores: Stores, runs: Sequence[Played]) -> Report:
    report = compare(runs)
    for _, run in runs:
        if stores.bus and (found := await agreement(stores.bus, run.run)):
            report.shadows[run.run] = found
    return report


def grouped(runs: Iterable[tuple[Spec, Run]]) -> dict[str, list[Played]]:
    """The runs of each table, by its heading."""
    groups: dict[str, list[Played]] = {}
    for each in (Played(spec, run.with_all_metrics()) for spec, run in runs):
        own = " ".join(filter(None, (each.environment, each.spec.split, each.spec.data)))
        name = next((name for name, group in groups.items() if pairing.comparable(group[0], each)), own)
        groups.setdefault(name, []).append(each)
    return groups


def compare(runs: Sequence[tuple[Spec, Run]]) -> Report:
    report = Report(
        environments={},
        variants={
            f"{operator} in {run.run}": rows
            for _, run in runs
            for operator in OPERATORS
            if len(rows := _by_variant(run, operator)) > 1
        },
    )
    for name, group in grouped(runs).items():
        types = sorted({e.task_type for each in group for e in each.run.placed})
        for number, (label, each) in enumerate(zip(_labels(group), group, strict=True)):
            label, paired = _with_variants(label, each.run), pairing.pair(group[0], each) if number else None
            report.environments.setdefault(name, []).append(whole := _compared(_row(label, each.run), paired))
            for kind, row in _by_type(whole, each.run, paired) if len(types) > 1 else ():
                report.task_types.setdefault(name, {kind: [] for kind in types})[kind].append(row)
    return report


def measures(episode: Episode) -> dict[str, float]:
    """What runs are compared by."""
    own = {"success": episode.success, "score": episode.score, "belief_accuracy": episode.belief_accuracy}
    return episode.metrics | {name: float(value) for name, value in own.items() if value is not None}


def weight_of(episode: Episode, measure: str) -> float:
    return 1 if measure in ("success", "score") else episode.metric_weights.get(measure, 1)


def _compared(row: Row, paired: Pairing | None) -> Row:
    if paired:
        row.differences, row.unpaired = _differences(paired.pairs, paired.is_replay, {}), paired.unpaired
        row.data_differed, row.environment_differed = paired.data_differed, paired.environment_differed
        row.notes = list(_notes(paired))
    return row


def _notes(paired: Pairing) -> Iterator[str]:
    if paired.data_differed:
        yield "The data differed from the first run's."
    if paired.environment_differed:
        yield "The environment's file differed from the first run's."
    if paired.user_differed:
        yield "Another model played the user than in the first run; name one for both with user.model."
    if paired.unverifiable:
        yield "No task is paired, because one of the runs is too old to have recorded what its tasks held."
    elif paired.unpaired:
        edited, alone = paired.edited, paired.unpaired - paired.edited
        causes = [f"{edited:,} changed"] * bool(edited) + [f"{alone:,} scored in only one run"] * bool(alone)
        whole = paired.unpaired + len(paired.pairs)
        yield f"{paired.unpaired:,} of {whole:,} tasks could not be paired ({', '.join(causes)})."
    if paired.is_replay and paired.pairs:
        yield "It has the first run's settings and the same result in every episode, so Δ is exactly 0."


def _differences(pairs: Sequence[Pair], is_replay: bool, ranges: _Ranges) -> dict[str, Difference]:
    columns: dict[str, list[tuple[float, float, float, float]]] = {}
    for before, after in ((_task_means(pair.before), _task_means(pair.after)) for pair in pairs):
        for name in filter(before.__contains__, after):
            was, now = before[name], after[name]
            columns.setdefault(name, []).append((was.value, now.value, was.weight, now.weight))
    return {
        name: Difference(mean=0, low=0, high=0, pairs=len(rows))
        if is_replay
        else differences.paired(*zip(*rows, strict=True), known=ranges.get(name, (0, 1)))
        for name, rows in columns.items()
    }


def _task_means(repeats: Sequence[Episode]) -> dict[str, Weighted]:
    found: dict[str, list[Weighted]] = {}
    for episode in repeats:
        for name, value in measures(episode).items():
            found.setdefault(name, []).append(Weighted(value, weight_of(episode, name)))
    return {name: Weighted.mean(some) for name, some in found.items()}


def _ranges(pairs: Sequence[Pair]) -> _Ranges:
    found: _Ranges = {}
    for means in (_task_means(side) for pair in pairs for side in (pair.before, pair.after)):
        for name, (value, _) in means.items():
            low, high = found.get(name, (0, 1))
            found[name] = min(low, value), max(high, value)
    return found


def _by_type(whole: Row, run: Run, paired: Pairing | None) -> Iterator[tuple[str, Row]]:
    """A count that stays at 0 or 1 in one type is still a count, with the range that all the types show."""
    ranges = _ranges(paired.pairs if paired else ())
    episodes: dict[str, list[Episode]] = {}
    pairs: dict[str, list[Pair]] = {}
    for episode in run.placed:
        episodes.setdefault(episode.task_type, []).append(episode)
    for pair in paired.pairs if paired else ():
        pairs.setdefault(pair.after[0].task_type, []).append(pair)
    for kind, some in episodes.items():
        row = _row(whole.label, Run(run=run.run, episodes=some, asked=len(some) + run.unplaced))
        row.amounts = whole.amounts
        row.differences = _differences(pairs.get(kind, []), bool(paired and paired.is_replay), ranges)
        yield kind, row


def _by_variant(run: Run, operator: str) -> list[Row]:
    """They met different tasks, so nothing is paired."""
    groups: dict[str, list[Episode]] = {}
    for episode in run.episodes:
        groups.setdefault(_served_by([episode], operator), []).append(episode)
    parts = {label: Run(run=run.run, episodes=episodes) for label, episodes in sorted(groups.items())}
    return [_row(label, part) for label, part in parts.items()]


def _served_by(episodes: Sequence[Episode], operator: str) -> str:
    return "+".join(sorted({name for e in episodes for name in e.variants.get(operator, [DEFAULT_VARIANT])}))


def _with_variants(label: str, run: Run) -> str:
    routed = dict.fromkeys(operator for episode in run.episodes for operator in episode.variants)
    return " ".join([label, *(f"{operator}@{_served_by(run.episodes, operator)}" for operator in routed)])


def _row(label: str, run: Run) -> Row:
    measured = [episode for episode in run.scored if episode.metrics]
    names = {name for episode in measured for name in episode.metrics}
    metrics = {name: found for name, found in estimates(measured).items() if name in names}
    return Row(
        run=run.run,
        label=label,
        asked=run.asked,
        scored=len(run.scored),
        left_out=run.missed,
        success_interval=run.success_interval,
        success_range=run.success_range,
        repeats=run.repeats,
        pass_at_k=run.pass_at_k,
        pass_all_k=run.pass_all_k,
        pass_at_k_range=run.pass_at_k_range,
        pass_all_k_range=run.pass_all_k_range,
        means=mean_figures(run.scored),
        belief_accuracy_by_type=mean_accuracy_by_type(run.scored),
        metrics={name: found.mean for name, found in metrics.items()},
        amounts=[name for name, found in metrics.items() if found.low is None],
    )


def _brief(value: object) -> str:
    """Two long prompts may begin alike, so a digest tells them apart."""
    if len(text := json.dumps(value).strip('"')) <= _LABEL_CHARS:
        return text
    beginning = "" if "\n" in str(value) else one_line(text, _LABEL_CHARS - 8)
    return f"{beginning}#{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def _agent_names(agents: set[str]) -> dict[str, str]:
    """Two long commands or paths may have one brief name, so a digest tells them apart."""
    names = {agent: agent_names.brief(agent) for agent in agents}
    shared = {name for name, count in Counter(names.values()).items() if count > 1}
    return {
        agent: name + f"#{hashlib.sha256(agent.encode()).hexdigest()[:6]}" * (name in shared)
        for agent, name in names.items()
    }


def _labels(group: Sequence[Played]) -> list[str]:
    """The agent or the probe policy by its bare name, then whatever else differs and is not the preset's."""
    specs = [each.spec for each in group]
    flats = [flat(spec.model_dump(exclude={"tasks"})) for spec in specs]
    varied = [
        key for key in dict.fromkeys(k for f in flats for k in f) if len({str(f.get(key)) for f in flats}) > 1
    ]
    for key in {"env", "data"}.intersection(varied):
        is_spelling = len({each.places[key] for each in group}) == 1
        if is_spelling or (key == "env" and not names_file(specs[0].env)):
            varied.remove(key)
    labels, names = [], _agent_names({spec.agent for spec in specs})
    for spec, values in zip(specs, flats, strict=True):
        preset = flat(
            (spec if spec is UNKNOWN else Spec(agent=spec.agent, extends=spec.extends)).model_dump()
        )
        preset["agent_options.sampling"] = "agent"
        name = spec.probe.policy if "probe.policy" in varied and "agent" not in varied else names[spec.agent]
        changed = [
            f"{key.removeprefix('probe.')}={_brief(values[key])}"
            for key in varied
            if key not in _UNLABELLED and values.get(key) not in (None, preset.get(key), name)
        ]
        labels.append(" ".join([*([f"{spec.name}:"] if spec.name else []), name, *changed]))
    return labels
