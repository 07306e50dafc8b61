"""What `blame` found, for a terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from waystate.analysis.blaming.verdicts import Blame, Blames
from waystate.display import blame
from waystate.display.actions import spelled
from waystate.display.terminal.tables import drawn
from waystate.errors import one_line
from waystate.system.terminal import printable


def whole(found: Blames) -> RenderableType:
    parts: list[RenderableType] = []
    if len(found.episodes) == 1:
        parts += _episode(found.episodes[0])
    elif found.episodes:
        parts += [drawn(blame.episodes(found)), Text(), drawn(blame.causes(found))]
    notes = [*blame.notes(found), f"To see this again: waystate blame {found.run}"]
    return Group(*parts, Text(), *(Text(printable(note), "dim") for note in notes))


def _episode(found: Blame) -> Iterator[RenderableType]:
    yield from (
        Text(found.episode, "dim"),
        drawn(blame.curve(found)),
        Text(),
        Text(printable(found.finding), "bold"),
    )
    if found.step:
        yield Text(printable(f"  it did:  {one_line(spelled(found.action)) or 'nothing more'}"), "red")
        for other in found.better:
            said = (
                f"{one_line(spelled(other.action))} (won {other.won} of {other.forks}, as in {other.episode})"
            )
            yield Text(printable(f"  better:  {said}"), "green")
        if not found.better:
            yield Text("  No fork won by another action there, so look at the step's verdict and plan.")
    if found.planned and (failure := found.failure):
        yield Text(
            printable(f"The first failed predicate was at step {failure.step}: {one_line(failure.first)}")
        )
