"""A run in figures."""

import statistics
from collections import Counter
from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from waystate.summary import Episode, Run, wilson_interval
from waystate.terminal import printable

_MEANS = {
    "steps": "steps",
    "probes": "probes",
    "certified": "certified",
    "revoked": "revoked",
    "replans": "replans",
    "prompt_tokens": "prompt tokens",
    "completion_tokens": "completion tokens",
    "seconds": "seconds",
}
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


def plain_table(*headers: str) -> Table:
    return Table(*headers, box=None, header_style="bold", pad_edge=False)


def cells(*values: object) -> list[Text]:
    return [Text(printable(str(value))) for value in values]


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def table(run: Run) -> RenderableType:
    rows = plain_table("episode", "seed", "result", "score", "steps", "probes", "certified", "stop")
    for e in run.episodes:
        score = "" if e.score is None else f"{e.score:.2f}"
        rows.add_row(
            *cells(e.id, e.seed), _result(e), *cells(score, e.steps, e.probes, e.certified, e.stop_reason)
        )
    return rows


def totals(run: Run) -> RenderableType:
    wins, scored = sum(bool(episode.success) for episode in run.scored), len(run.scored)
    headline = f"run {run.run}: no episode was scored"
    if scored:
        low, high = wilson_interval(wins, scored)
        headline = f"run {run.run}: won {wins} of {scored}, {wins / scored:.0%} (95% interval {low:.0%} to {high:.0%})"
    stops = Counter(episode.stop_reason for episode in run.episodes).most_common()
    stopped = Text(f"stopped: {', '.join(f'{reason} {count}' for reason, count in stops)}")
    return Group(Text(headline, "bold"), *([stopped] if stops else []), *_figures(run.scored))


def outcome(episode: Episode) -> RenderableType:
    detail = f": {printable(episode.detail)}" if episode.detail else ""
    return Group(
        Text.assemble("\n", _result(episode), f" ({episode.stop_reason}{detail})"), *_figures([episode])
    )


def _result(episode: Episode) -> Text:
    words = {True: ("won", "bold green"), False: ("lost", "bold red"), None: ("not scored", "yellow")}
    return Text(*words[episode.success])


def _figures(episodes: Sequence[Episode]) -> list[Text]:
    def means(names: dict[str, str]) -> dict[str, float]:
        values = {
            label: [v for e in episodes if (v := getattr(e, name)) is not None]
            for name, label in names.items()
        }
        return {label: statistics.fmean(found) for label, found in values.items() if found}

    by_type: dict[str, list[float]] = {}
    for episode in episodes:
        for name, accuracy in episode.belief_accuracy_by_type.items():
            by_type.setdefault(name, []).append(accuracy)
    beliefs = [f"{value:.0%} {label}" for label, value in means(_BELIEFS).items()]
    beliefs += [f"collapse at step {step:.3g}" for step in means({"collapse_onset": ""}).values()]
    parts = {
        "mean" if len(episodes) > 1 else "spent": [
            f"{round(value, 1):,g} {label}" for label, value in means(_MEANS).items() if value
        ],
        "rates": [f"{value:.0%} {label}" for label, value in means(_RATES).items()],
        "beliefs right": beliefs,
        "by type": [f"{statistics.fmean(values):.0%} {name}" for name, values in by_type.items()],
        "obtained with": [aid for aid in ("hints", "probes") if any(getattr(e, aid) for e in episodes)],
    }
    return [Text(printable(f"{title}: {', '.join(items)}"), "dim") for title, items in parts.items() if items]
