"""An episode's answer beside the expected one, and the metrics that its scorer gave."""

from collections.abc import Iterator, Sequence

from waystate.analysis.totals import WrongAnswer
from waystate.display.sheets import rate
from waystate.journal.averages import Breakdown
from waystate.journal.summary import Episode


def expected(episode: Episode | WrongAnswer) -> str:
    wanted = episode.expected or ""
    return wanted if isinstance(wanted, str) else " | ".join(wanted)


def verdict(episode: Episode) -> dict[str, str]:
    """By label. Only a conversation has an answer."""
    parts = {"expected": expected(episode), "scorer": episode.scorer, "explanation": episode.explanation}
    if episode.answer is not None or episode.scorer:
        parts = {"answer": "(none)" if episode.answer is None else episode.answer or "(empty)"} | parts
    return {label: text for label, text in parts.items() if text}


def metric(episode: Episode, value: float) -> str:
    """A benchmark's metrics are shares. Those of a user's `Score` may count anything."""
    return f"{value:,.6g}" if episode.scorer else f"{value:.1%}"


def means(parts: Sequence[Breakdown]) -> Iterator[tuple[str, str]]:
    """A run's named metrics, each as a figure and its label."""
    splits = [part for part in parts if part.task_type is None]
    for part in splits:
        for name, value in part.values.items():
            if name == "success" or (name == "score" and value == part.values.get("success")):
                continue
            label = name + f" in {part.split}" * bool(splits[1:])
            label += f", of {value.episodes:,} episodes" * (value.episodes < part.episodes)
            if value.low is None:
                yield f"{value.mean:,.6g}", f"{label} (mean)"
            else:
                yield rate(value.mean, value.range), f"{label} ({value.low:.0%} to {value.high:.0%})"
