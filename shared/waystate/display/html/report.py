"""A report as one page, which loads nothing and runs nothing."""

import contextlib
from typing import NamedTuple

from waystate import journal
from waystate.analysis.causes.groups import Case
from waystate.analysis.comparison import Report
from waystate.analysis.totals import Analysis
from waystate.display import analysis
from waystate.display.html import templates
from waystate.display.html.timeline import Timeline
from waystate.errors import BadInput
from waystate.journal.stores import Stores
from waystate.journal.summary import Episode

_EXAMPLES = 5


class Shown(NamedTuple):
    """The episodes of one run to which its causes link."""

    examples: list[tuple[Case, Timeline]]
    """One for each of the commonest causes, with its steps."""
    rows: list[tuple[Case, Episode]]

    @property
    def links(self) -> dict[str, str]:
        return {case.episode: f"#{case.episode}" for case, _ in (*self.examples, *self.rows)}


async def page(stores: Stores, report: Report) -> str:
    shown = {run_id: await _shown(stores, found) for run_id, found in report.analyses.items()}
    return templates().get_template("report.html").render(report=report, shown=shown)


async def _shown(stores: Stores, found: Analysis) -> Shown:
    shown, listing = Shown([], []), await stores.listing(found.run)
    for cause in sorted([*found.causes, *found.crashed], key=lambda each: -len(each.episodes))[:_EXAMPLES]:
        with contextlib.suppress(BadInput, journal.Damaged):  # It has been pruned just now.
            shown.examples.append(
                (cause.episodes[0], Timeline(await stores.history(cause.episodes[0].episode)))
            )
    causes = [cause for part in analysis.parts(found) for cause in part.causes[: analysis.LINKED]]
    with_steps = {case.episode for case, _ in shown.examples}
    for case in (
        case
        for cause in causes
        for case in cause.episodes[: analysis.LINKED]
        if case.episode not in with_steps
    ):
        shown.rows.append((case, await listing.summary(journal.parse_id(case.episode)[1] or 0)))
    return shown
