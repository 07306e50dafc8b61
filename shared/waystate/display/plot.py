"""Success with its interval: a panel for each environment, and a point for each run."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from waystate import plugins
from waystate.analysis.comparison import Report, Row
from waystate.display.sheets import counts
from waystate.errors import BadInput

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MARKERS = "os^Dv"
_PANELS_IN_A_ROW = 3
_RANGE = "if those left out were\nall lost or all won"


def check(path: Path) -> None:
    """Fail before the runs, and not after them."""
    with plugins.needs_extra("plot"):
        import matplotlib  # noqa: F401
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise BadInput(f"cannot plot to {path}: its name must end in .png, .svg or .pdf")
    if not path.parent.is_dir():
        raise BadInput(f"cannot plot to {path}: there is no folder {path.parent}")


def success(report: Report, path: Path) -> None:
    """Against belief accuracy, where every run of an environment has that."""
    import matplotlib
    from matplotlib.figure import Figure

    panels = {
        name: measured
        for name, rows in report.environments.items()
        if (measured := [row for row in rows if row.scored])
    }
    if not panels:
        raise BadInput("no episode of these runs was scored, so there is nothing to plot")
    labels = dict.fromkeys(row.label for rows in panels.values() for row in rows)
    styles = zip(itertools.cycle(matplotlib.color_sequences["tab10"][:9]), itertools.cycle(_MARKERS))
    looks = dict(zip(labels, styles, strict=False))
    across = min(len(panels), _PANELS_IN_A_ROW)
    down = -(-len(panels) // across)
    with matplotlib.rc_context(
        {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
    ):
        figure, points = Figure(figsize=(3.8 * across + 2.2, 4 * down), layout="constrained"), {}
        for number, (name, rows) in enumerate(panels.items(), 1):
            played = counts(sum(row.asked for row in rows), sum(row.scored for row in rows))
            axes = figure.add_subplot(down, across, number, title=f"{name}\n{played}")
            axes.set(ylabel="success, % (95% interval)")
            axes.grid(alpha=0.2)
            for row, x in zip(rows, _across(axes, rows), strict=True):
                colour, marker = looks[row.label]
                low, high = row.success_interval or (0, 1)
                axes.vlines(x, 100 * low, 100 * high, color=colour, alpha=0.35)
                points[row.label] = axes.scatter(
                    x, 100 * row.means["success"], color=colour, marker=marker, zorder=3
                )
                if row.success_range:
                    ends = [100 * end for end in row.success_range]
                    points[_RANGE] = axes.scatter([x, x], ends, color="black", marker="_", zorder=4)
        figure.legend(points.values(), points.keys(), loc="outside right center", frameon=False)
        try:
            figure.savefig(path, dpi=110)
        except OSError as error:
            raise BadInput(f"cannot write {path}: {error.strerror}") from None


def _across(axes: "Axes", rows: Sequence[Row]) -> list[float]:
    """Label the horizontal axis, and give each run its place on it."""
    if all("belief_accuracy" in row.means for row in rows):
        axes.set(xlabel="belief accuracy at the end, %")
        return [100 * row.means["belief_accuracy"] for row in rows]
    axes.set(xlim=(-0.5, len(rows) - 0.5), ylim=(-2, 102))
    axes.set_xticks(range(len(rows)), [row.run for row in rows], rotation=30, ha="right", fontsize="x-small")
    return list(range(len(rows)))
