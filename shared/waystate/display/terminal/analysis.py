"""An analysis, and a second validator's verdicts, for a terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from waystate.analysis.rejudging import Rejudged
from waystate.analysis.totals import Analysis
from waystate.display import analysis as view
from waystate.display.analysis import CONFUSION, confusion, heading, lines, sheets
from waystate.display.sheets import Sheet
from waystate.display.terminal.tables import drawn
from waystate.errors import one_line
from waystate.system.terminal import printable


def tables(found: Analysis) -> RenderableType:
    parts: list[RenderableType] = [Text(), Text(heading(found), "bold underline"), *map(Text, lines(found))]
    for part in view.parts(found):
        parts += [Text(), *_causes(part)]
    for sheet in sheets(found):
        parts += [Text(), drawn(sheet)]
    return Group(*parts)


def _causes(part: view.Part) -> Iterator[Text]:
    """As lines and not as a table, since a title may be longer than the terminal is wide."""
    yield Text(part.heading, "bold")
    width = max((len(f"{len(cause.episodes):,}") for cause in part.causes), default=0) + 2
    for cause in part.causes[: view.ROWS]:
        yield Text(printable(f"{len(cause.episodes):>{width},}  {cause.name or cause.title}"))
        below = [cause.title] * bool(cause.name)
        below += [f"such as: {one_line(case.said, 160)}" for case in view.telling(cause)[:1]]
        below += [f"tasks: {view.tasks(cause)}", f"waystate show {cause.episodes[0].episode}"]
        yield from (Text(printable(" " * (width + 4) + line), "dim") for line in below)
    if rest := part.causes[view.ROWS :]:
        episodes = sum(len(cause.episodes) for cause in rest)
        yield Text(f"  … and {episodes:,} episodes in {len(rest):,} smaller groups; --json has all")
    yield from (Text(printable(f"  {note}"), "dim") for note in part.notes)


def rejudged(found: Rejudged) -> RenderableType:
    parts: list[RenderableType] = []
    for each in found.disagreements:
        gold = {True: "; by gold it holds", False: "; by gold it does not hold", None: ""}[each.true]
        verdicts = f"k was {each.stored_k}, and is now {each.new_k}{gold}"
        parts += [
            Text.assemble((f"{each.episode} step {each.step}: ", "bold"), verdicts),
            Text(printable(f"  predicate:   {each.predicate}")),
            Text(printable(f"  observation: {one_line(each.observation, 300)}"), "dim"),
        ]
    said = (
        f"they differ on {len(found.disagreements)} of {found.verdicts} verdicts in {found.episodes} episodes"
    )
    said += f" of the {found.asked} that were asked for" * (found.episodes < found.asked)
    said += f"; {found.unanswered} got no answer" * bool(found.unanswered)
    said += f"; {found.missing} episodes are left out, whose steps are pruned or damaged" * bool(
        found.missing
    )
    rows = [(name, *confusion(counts)) for name, counts in (("stored", found.stored), ("new", found.new))]
    by_gold = [drawn(Sheet(("against gold", *CONFUSION), rows))] if found.stored.total else []
    return Group(*parts, Text(said, "bold"), *by_gold)
