"""A comparison as tables."""

from collections.abc import Iterator, Sequence

from waystate.analysis.comparison import Report, Row
from waystate.analysis.differences import Difference
from waystate.display import analysis
from waystate.display.sheets import Sheet, money
from waystate.system.terminal import printable

NOTE = (
    "Every figure is over the n episodes that were scored. Success, belief accuracy and metrics from 0 to 1 are in "
    "percent. "
    "Δ is the difference from the first row on the tasks that both scored. Parentheses hold a 95% interval, and "
    "square brackets the range if the episodes left out were all lost or all won."
)
_CATEGORIES = ("spatial", "procedural")
_SPENT = {
    "steps": ".1f",
    "probes": ".1f",
    "fallbacks": ".1f",
    "prompt_tokens": ",.0f",
    "completion_tokens": ",.0f",
}


def markdown(report: Report) -> str:
    lines = []
    for name, sheet in sheets(report, with_runs=False):
        lines += [*_markdown([name, *sheet.headers[1:]], sheet.rows), ""]
        lines += [line for note in notes(report, name) for line in (_escaped(note), "")]
    lines.append(NOTE)
    for found in report.analyses.values():
        lines += ["", f"**{analysis.heading(found)}**", "", *(f"- {line}" for line in analysis.lines(found))]
        for sheet, remarks in analysis.cause_sheets(found):
            lines += ["", *_markdown(*sheet)] * bool(sheet.rows)
            lines += [line for note in remarks for line in ("", _escaped(note))]
        for sheet in analysis.sheets(found):
            lines += ["", *_markdown(*sheet)]
    return "\n".join(lines)


def _markdown(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    def line(values: Sequence[object]) -> str:
        return f"| {' | '.join(map(_escaped, values))} |"

    return [line(headers), "|---" * len(headers) + "|", *map(line, rows)]


def _escaped(value: object) -> str:
    return "".join(f"\\{c}" if c in "\\|<>*`[]" else c for c in printable(" ".join(str(value).split())))


def notes(report: Report, name: str) -> list[str]:
    """What goes under the table of that name."""
    rows = report.environments.get(name, [])
    return [f"{row.label} ({row.run}): {' '.join(row.notes)}" for row in rows if row.notes]


def sheets(report: Report, *, with_runs: bool) -> Iterator[tuple[str, Sheet]]:
    for name, columns in _sections(report, with_runs=with_runs):
        yield name, Sheet(list(columns), list(zip(*columns.values(), strict=True)))


def _sections(report: Report, *, with_runs: bool) -> Iterator[tuple[str, dict[str, list[str]]]]:
    for name, rows in report.environments.items():
        yield name, dict(_columns(rows, "agent")) | ({"run": [row.run for row in rows]} if with_runs else {})
        if types := report.task_types.get(name):
            kinds = [kind or "(none)" for kind, some in types.items() for _ in some]
            columns = _columns([row for some in types.values() for row in some], "agent", briefly=True)
            yield f"{name}, by task type", {"type": kinds} | dict(columns)
    for name, rows in report.variants.items():
        yield name, dict(_columns(rows, "variant"))
    for run_id, found in report.shadows.items():
        counts = {
            name: [str(getattr(each, name)) for each in found] for name in ("agreed", "differed", "failed")
        }
        yield (
            f"shadows in {run_id}",
            {"shadow": [f"{each.operator}@{each.variant}" for each in found]} | counts,
        )


def _columns(rows: Sequence[Row], title: str, *, briefly: bool = False) -> Iterator[tuple[str, list[str]]]:
    """Those that have something to show."""
    types = dict.fromkeys(name for row in rows for name in row.belief_accuracy_by_type)
    one_category = len(types.keys() & _CATEGORIES) == 1  # Then it repeats the overall figure.
    columns = {
        title: [row.label for row in rows],
        "n": [str(row.scored) for row in rows],
        "asked": [str(row.asked) for row in rows],
        "left out": [str(row.left_out) for row in rows],
        "success": [_success(row) for row in rows],
        "Δ success": [_difference(row.differences.get("success")) for row in rows],
        "score": [_points(row.means.get("score")) for row in rows],
        "Δ score": [_difference(row.differences.get("score")) for row in rows],
        "accuracy": [_points(row.means.get("belief_accuracy")) for row in rows],
        "Δ accuracy": [_difference(row.differences.get("belief_accuracy")) for row in rows],
    }
    for k in sorted({row.repeats for row in rows} - {1}):
        columns[f"pass@{k}"] = [_rate(r.pass_at_k, r.pass_at_k_range) if r.repeats == k else "" for r in rows]
        columns[f"pass^{k}"] = [
            _rate(r.pass_all_k, r.pass_all_k_range) if r.repeats == k else "" for r in rows
        ]
    if all(row.means.get("score") == row.means.get("success") for row in rows):
        del columns["score"], columns["Δ score"]
    for name in dict.fromkeys(name for row in rows for name in row.metrics):
        header = name.replace("_", " ")
        if header in columns and name not in ("success", "score"):
            header += " (metric)"
        scale, form = (1, ",.6g") if any(name in row.amounts for row in rows) else (100, ".1f")
        means = (row.metrics.get(name) for row in rows)
        columns.setdefault(header, ["" if mean is None else format(scale * mean, form) for mean in means])
        columns.setdefault(f"Δ {header}", [_difference(row.differences.get(name), scale) for row in rows])
    if briefly:
        del columns["asked"], columns["left out"]
        return ((name, values) for name, values in columns.items() if any(values))
    for name in types:
        if not (one_category and name in _CATEGORIES):
            columns[name] = [_points(row.belief_accuracy_by_type.get(name)) for row in rows]
    used_model = any(row.means.get("prompt_tokens") for row in rows)
    for name, form in (_SPENT | ({"seconds": ".1f"} if used_model else {})).items():
        if any(row.means.get(name) for row in rows):
            columns[name.replace("_", " ")] = [
                format(row.means.get(name, 0), form) if row.scored else "" for row in rows
            ]
    columns["cost"] = [money(row.means["cost"]) if "cost" in row.means else "" for row in rows]
    columns["useful probes"] = [_points(row.means.get("useful_probe_rate")) for row in rows]
    return ((name, values) for name, values in columns.items() if any(values))


def _points(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.1f}"


def _rate(share: float | None, ends: tuple[float, float] | None) -> str:
    return f"{_points(share)} {_between(ends, '[]')}".strip()


def _between(ends: tuple[float, float] | None, brackets: str) -> str:
    return f"{brackets[0]}{100 * ends[0]:.0f} to {100 * ends[1]:.0f}{brackets[1]}" if ends else ""


def _success(row: Row) -> str:
    if row.success_interval is None:
        return ""
    parts = (
        _points(row.means["success"]),
        _between(row.success_interval, "()"),
        _between(row.success_range, "[]"),
    )
    return " ".join(filter(None, parts))


def _difference(found: Difference | None, scale: int = 100) -> str:
    return (
        f"{scale * found.mean:+.1f} ({scale * found.low:+.1f} to {scale * found.high:+.1f})" if found else ""
    )
