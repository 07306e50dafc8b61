"""An episode's answer beside the expected one."""

from waystate.analysis.totals import WrongAnswer
from waystate.journal.summary import Episode


def expected(episode: Episode | WrongAnswer) -> str:
    wanted = episode.expected or ""
    return wanted if isinstance(wanted, str) else " | ".join(wanted)


def verdict(episode: Episode) -> dict[str, str]:
    """By label. It is empty where the task is no conversation."""
    if episode.answer is None and not episode.scorer:
        return {}
    given = "(none)" if episode.answer is None else episode.answer or "(empty)"
    parts = {"expected": expected(episode), "scorer": episode.scorer, "explanation": episode.explanation}
    return {"answer": given} | {label: text for label, text in parts.items() if text}


def metric(episode: Episode, value: float) -> str:
    """A benchmark's metrics are shares. Those of a user's `Score` may count anything."""
    return f"{value:,.6g}" if episode.scorer else f"{value:.1%}"
