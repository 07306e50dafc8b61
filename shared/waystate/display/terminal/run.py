"""A run in figures."""

from collections import Counter
from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from waystate.display import answers
from waystate.display.sheets import counts, extremes, money, rate
from waystate.display.terminal.tables import cells, plain_table
from waystate.errors import one_line
from waystate.journal.averages import Breakdown, Estimate, mean_accuracy_by_type, mean_figures
from waystate.journal.intervals import left_out_range, wilson_interval
from waystate.journal.overview import Overview
from waystate.journal.run_summary import Run
from waystate.journal.summary import Episode
from waystate.spec import agent_names
from waystate.system.terminal import printable

_LISTED = 100
_ANSWER_CHARS = 40
_SPENT = (
    "steps",
    "probes",
    "certified",
    "revoked",
    "false_claims",
    "replans",
    "fallbacks",
    "beliefs_dropped",
    "prompt_tokens",
    "completion_tokens",
    "thinking_tokens",
    "seconds",
)
_BELIEFS = {
    "belief_accuracy": "at the end",
    "mean_belief_accuracy": "over all steps",
    "confident_wrong_rate": "confident and wrong",
    "recovery_rate": "dips recovered",
}
_RATES = {
    "valid_action_rate": "valid actions",
    "probe_budget_used": "probe budget used",
    "useful_probe_rate": "useful probes",
}


def table(run: Run) -> RenderableType:
    listed = run.episodes[:_LISTED]
    if any(episode.scorer for episode in listed):
        rows = plain_table("episode", "task", "result", "steps", "answer", "expected", "stop")
        for e in listed:
            texts = (one_line(text, _ANSWER_CHARS) for text in (e.answer or "", answers.expected(e)))
            stop = "" if e.stop_reason == "environment_done" else e.stop_reason
            result = _result(e) + (f" {e.score:.2f}" if e.score and not e.success else "")
            rows.add_row(*cells(e.index, e.instance), result, *cells(e.steps, *texts, stop))
    else:
        rows = plain_table("episode", "seed", "result", "score", "steps", "probes", "certified", "stop")
        for e in listed:
            score = "" if e.score is None else f"{e.score:.2f}"
            rows.add_row(
                *cells(e.id, e.seed), _result(e), *cells(score, e.steps, e.probes, e.certified, e.stop_reason)
            )
    return rows if len(run.episodes) <= _LISTED else Group(rows, Text("… and more; --json has all", "dim"))


def listing(runs: Sequence[Overview]) -> RenderableType:
    columns: dict[str, list[object]] = {
        "run": [line.run for line in runs],
        "name": [line.name or "" for line in runs],
        "environment": [line.task for line in runs],
        "agent": [agent_names.brief(line.agent) for line in runs],
        "model": [line.model or "" for line in runs],
        "state": [line.state for line in runs],
        "asked": [str(line.asked) for line in runs],
        "scored": [str(line.scored) for line in runs],
        "to come": [str(line.to_come or "") for line in runs],
        "left out": [str(line.missed) for line in runs],
        "success": [_success(line) for line in runs],
        "tags": [" ".join(line.tags) for line in runs],
    }
    columns = {name: values for name, values in columns.items() if any(values)}
    rows = plain_table(*columns)
    for values in zip(*columns.values(), strict=True):
        rows.add_row(*cells(*values))
    return rows


def _success(run: Overview) -> str:
    if run.blames:
        return "blame's forks, not a score"
    if run.forked_at is not None and run.scored:
        return f"forks after step {run.forked_at}: {run.won:,} won"
    return rate(run.success_rate, run.success_range)


def standing(run: Overview) -> list[RenderableType]:
    """What a reader must know of a run that is not whole, or whose figures are not an agent's."""
    if run.blames:
        return [Text(f"these are blame's forks of {run.blames}, whose success is not the agent's", "yellow")]
    if run.state == "running":
        return [Text("the run is still going on", "yellow")]
    if run.state == "finished":
        return []
    said = f"the run was {run.state}" + (f": {run.detail}" if run.detail else "")
    return [Text(printable(said), "yellow"), Text(way_on(run.run))]


def way_on(run_id: str) -> str:
    return f"to finish it: waystate run --resume {run_id}"


def totals(run: Run, whole: Overview | None = None) -> RenderableType:
    """With `whole`, `run` holds only the first of its episodes."""
    wins, scored, asked = sum(bool(episode.success) for episode in run.scored), len(run.scored), run.asked
    left_out, to_come = (whole or run).missed, (whole or run).to_come
    if whole:
        run = run.model_copy(update={"asked": len(run.episodes)})  # The others are not left out.
        wins, scored, asked = whole.won, whole.scored, whole.asked
    title = printable(f"run {run.run}" + (f" ({run.name})" if run.name else ""))
    headline = f"{title}: no episode was scored"
    if scored:
        low, high = (None if whole else run.success_interval) or wilson_interval(wins, scored)
        headline = (
            f"{title}: won {wins} of {scored}, {wins / scored:.0%} (95% interval {low:.0%} to {high:.0%})"
        )
    lines = [
        Text(headline, "bold"),
        Text(f"episodes: {counts(asked, scored, to_come)}", "yellow" * bool(left_out)),
    ]
    if scored and (ends := left_out_range(wins, scored, left_out)):
        lines.append(Text(f"success: {extremes(ends)}", "yellow"))
    if len(starts := {(e.parent, e.forked_at) for e in run.episodes}) == 1 and (start := starts.pop())[0]:
        lines.append(Text(f"forks of {start[0]}, which keep {start[1]} of its steps"))
    if run.temperature is not None:
        how = f"sampled at temperature {run.temperature:g}" if run.temperature else "greedy, at temperature 0"
        lines.append(Text(f"repeats: {run.repeats:,} of each task, {how}"))
    if run.complete_tasks:
        passes = (
            f"pass@{run.repeats} {rate(run.pass_at_k, run.pass_at_k_range)}, "
            f"pass^{run.repeats} {rate(run.pass_all_k, run.pass_all_k_range)}"
        )
        over = f"{run.complete_tasks:,} of {asked // run.repeats:,} tasks that have every repeat scored"
        lines.append(Text(f"{passes}, over the {over}"))
    if whole:
        lines.append(Text(f"of the first {len(run.episodes):,} episodes:", "dim"))
    if stops := Counter(episode.stop_reason for episode in run.episodes).most_common():
        lines.append(Text(f"stopped: {', '.join(f'{reason} {count}' for reason, count in stops)}"))
    if retried := [episode for episode in run.episodes if episode.attempt > 1]:
        wasted = sum(episode.discarded_tokens for episode in retried)
        lines.append(
            Text(f"tried again: {len(retried):,}, after {wasted:,} tokens on failed attempts", "dim")
        )
    return Group(*lines, *_figures(run.scored), *_model_use(run), *_metrics(run.metrics))


def outcome(episode: Episode) -> RenderableType:
    said = printable(episode.detail.replace("\r\n", "\n"))
    detail, below = (f": {said}" * bool(said), []) if "\n" not in said else ("", [Text(said)])
    measured = ", ".join(
        f"{name} {answers.metric(episode, value)}" for name, value in episode.metrics.items()
    )
    return Group(
        Text.assemble("\n", _result(episode), f" ({episode.stop_reason}{detail})"),
        *(Padding(text, (0, 0, 0, 4), expand=False) for text in below),
        *(
            Text(printable(f"{label}: {one_line(text, 1000)}"))
            for label, text in answers.verdict(episode).items()
        ),
        *([Text(printable(f"metrics: {measured}"))] if measured else []),
        *([Text(printable(f"first failed predicate: {episode.failed_at}"))] if episode.failed_at else []),
        *(
            [Text(f"attempt {episode.attempt}; --attempt shows an earlier one")]
            if episode.attempt > 1
            else []
        ),
        *_figures([episode]),
        *_model_use(Run(run="", episodes=[episode])),
    )


def _model_use(run: Run) -> list[Text]:
    notes = dict.fromkeys(note for episode in run.episodes for note in episode.adjustments)
    lines = [f"adjusted for the model: {'; '.join(notes)}"] if notes else []
    if run.cost is not None:
        wasted = sum(episode.discarded_cost for episode in run.episodes)
        costs = run.cost_by_operator | ({"failed attempts": wasted} if wasted else {})
        parts = ", ".join(f"{name} {money(cost)}" for name, cost in costs.items())
        lines.append(f"cost: {money(run.cost)} in all ({parts})")
    return [Text(printable(line), "dim") for line in lines]


def _metrics(parts: Sequence[Breakdown]) -> list[RenderableType]:
    """A line for each metric of a split, with its interval; then a line for each type of task."""
    shown: list[RenderableType] = []
    for whole in (part for part in parts if part.task_type is None):
        overall = plain_table(
            f"\n{whole.split or 'metrics'}, n = {whole.episodes}", "\nmean", "\n95% interval"
        )
        for name, value in whole.values.items():
            interval = "" if value.low is None else f"{value.low:.0%} to {value.high:.0%}"
            name += f" (n = {value.episodes})" * (value.episodes < whole.episodes)
            overall.add_row(*cells(name, _points(value), interval))
        by_type = plain_table("task type", "n", *(name.replace("_", " ") for name in whole.values))
        for part in parts:
            if part.split == whole.split and part.task_type:
                means = (_points(part.values.get(name)) for name in whole.values)
                by_type.add_row(*cells(part.task_type, part.episodes, *means))
        shown += [overall, Text(), by_type] if by_type.rows else [overall]
    return shown


def _points(value: Estimate | None) -> str:
    if not value or value.low is None:
        return f"{value.mean:,.6g}" if value else ""
    return f"{value.mean:.1%}" + (
        f" [{100 * value.range[0]:.0f} to {100 * value.range[1]:.0f}]" if value.range else ""
    )


def _result(episode: Episode) -> Text:
    words = {True: ("won", "bold green"), False: ("lost", "bold red"), None: ("not scored", "yellow")}
    return Text(*words[episode.success])


def _spent(name: str, mean: float) -> str:
    amount = f"{mean:,.{0 if mean >= 100 else 1}f}".removesuffix(".0")
    return f"{amount} {name.replace('_', ' ').removesuffix('s' * (amount == '1'))}"


def _figures(episodes: Sequence[Episode]) -> list[Text]:
    means = mean_figures(episodes)
    beliefs = [f"{means[name]:.0%} {label}" for name, label in _BELIEFS.items() if name in means]
    if "collapse_onset" in means:
        beliefs.append(f"collapse at step {means['collapse_onset']:.3g}")
    parts = {
        "mean" if len(episodes) > 1 else "spent": [
            _spent(name, means[name]) for name in _SPENT if means.get(name, 0) >= 0.05
        ],
        "rates": [f"{means[name]:.0%} {label}" for name, label in _RATES.items() if name in means],
        "beliefs right": beliefs,
        "by type": [f"{accuracy:.0%} {name}" for name, accuracy in mean_accuracy_by_type(episodes).items()],
        "obtained with": [name for name in ("hints", "probes", "expert") if means.get(name)]
        + ["aids for a small model (aids: small)"] * any(e.aids == "small" for e in episodes),
        "model": [f"{dtype} weights" for dtype in sorted({dtype for e in episodes for dtype in e.dtypes})],
    }
    if means.get("cached_tokens") and means.get("prompt_tokens"):
        parts["model"].append(
            f"{means['cached_tokens'] / means['prompt_tokens']:.0%} of prompt tokens cached"
        )
    return [Text(printable(f"{title}: {', '.join(items)}"), "dim") for title, items in parts.items() if items]
