"""A comparison for a terminal."""

from rich.console import Group, RenderableType
from rich.text import Text

from waystate.analysis.comparison import Report
from waystate.display.report import NOTE, notes, sheets
from waystate.display.terminal import analysis
from waystate.display.terminal.tables import drawn
from waystate.system.terminal import printable


def tables(report: Report) -> RenderableType:
    parts: list[RenderableType] = []
    for name, sheet in sheets(report, with_runs=True):
        parts += [Text(printable(name), "bold underline"), drawn(sheet)]
        parts += [*(Text(printable(note), "yellow") for note in notes(report, name)), Text()]
    return Group(*parts, Text(NOTE, "dim"), *map(analysis.tables, report.analyses.values()))
