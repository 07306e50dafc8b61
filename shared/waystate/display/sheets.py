"""Tables and figures, before they are drawn."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

_FIGURE = re.compile(r"\W{0,2}\d.{0,46}")


class Sheet(NamedTuple):
    """A table, before it is drawn for a terminal, as Markdown or in a page."""

    headers: Sequence[str]
    rows: Sequence[Sequence[object]]

    @property
    def worded(self) -> set[int]:
        """The columns that hold more words than figures."""
        balance = Counter[int]()
        for row in self.rows:
            for column, cell in enumerate(map(str, row)):
                balance[column] += bool(cell) * (-1 if _FIGURE.fullmatch(cell) else 1)
        return set(+balance)


def counts(asked: int, scored: int, to_come: int = 0) -> str:
    """What goes with every figure of a run."""
    parts = [f"{asked:,} asked for", f"{scored:,} scored"]
    if (left_out := asked - scored - to_come) or not to_come:
        parts.append(f"{left_out:,} left out")
    return ", ".join(parts + [f"{to_come:,} to come"] * bool(to_come))


def percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def extremes(ends: tuple[float, float] | None) -> str:
    """What goes with every rate while episodes are left out."""
    return f"{ends[0]:.0%} to {ends[1]:.0%} if those left out were all lost or all won" if ends else ""


def rate(share: float | None, ends: tuple[float, float] | None) -> str:
    """The same where there is little room."""
    return (
        f"{percent(share)} [{ends[0]:.0%} to {ends[1]:.0%}]" if ends and share is not None else percent(share)
    )


def money(amount: float | None) -> str:
    if amount is None:
        return "unpriced"
    return f"{amount:,.2f}" if amount >= 1 else f"{amount:.6f}".rstrip("0").rstrip(".")
