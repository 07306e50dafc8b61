"""What `blame` found, in words and tables."""

import json
from collections.abc import Iterator, Mapping

from waystate.analysis.blaming.verdicts import MISMATCH, Blame, Blames
from waystate.display.actions import spelled
from waystate.display.sheets import Sheet, percent
from waystate.errors import one_line
from waystate.spec import agent_names

_ACTION_CHARS = 60


def notes(found: Blames) -> Iterator[str]:
    forks, left_out = (sum(getattr(each, name) for each in found.episodes) for name in ("forks", "left_out"))
    if found.lost > 1 or not found.episodes:
        yield f"{len(found.episodes):,} of the {found.lost:,} lost episodes were examined."
    yield f"{forks:,} forks were played" + (
        f", and {left_out:,} of them were not scored." if left_out else "."
    )
    if mismatched := [each for each in found.episodes if each.mismatches]:
        count, first = sum(each.mismatches for each in mismatched), mismatched[0]
        yield f"{count:,} of them ended in {MISMATCH}. In a fork of {first.episode}: {first.mismatch}"
    yield from players(found.changes)


def players(changes: Mapping[str, object]) -> Iterator[str]:
    """Who played the forks, if they were not played as their parents were."""
    model = changes.get("realizer.model.name") or changes.get("model.name")
    if agent := changes.get("agent"):
        yield f"Another agent, {agent_names.brief(str(agent))}, played the forks, so the chances are its own."
    elif model:
        yield f"Another model, {model}, played the forks, so the chances are its own."
    if changes:
        settings = (f"{key}={one_line(json.dumps(value), 80)}" for key, value in changes.items())
        yield f"Unlike their parents, the forks had {', '.join(settings)}."


def curve(found: Blame) -> Sheet:
    rows = [
        (
            point.step,
            point.forks or "",
            point.won if point.forks else "",
            percent(point.chance.mean),
            f"{percent(point.chance.low)} to {percent(point.chance.high)}" if point.forks else "it is over",
        )
        for point in found.curve
    ]
    return Sheet(("steps kept", "forks", "won", "chance", "95% interval"), rows)


def causes(found: Blames) -> Sheet:
    return Sheet(
        ("cause", "lost", "example"),
        [(one_line(c.form, 70), c.episodes, c.examples[0]) for c in found.causes],
    )


def episodes(found: Blames) -> Sheet:
    rows = [
        (
            each.episode,
            each.step or "none",
            f"{percent(each.fall.mean)} ({percent(each.fall.low)} to {percent(each.fall.high)})"
            if each.fall
            else "",
            one_line(spelled(each.action), _ACTION_CHARS),
            one_line(spelled(each.better[0].action), _ACTION_CHARS) if each.better else "",
            each.forks,
        )
        for each in found.episodes
    ]
    return Sheet(("episode", "step", "fall", "action", "better", "forks"), rows)
