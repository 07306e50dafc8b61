"""Services, routes and shadows for a terminal."""

from collections.abc import Mapping, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from waystate.bus.routes import Change, Route
from waystate.bus.shadows import Agreement, Comparison
from waystate.bus.trials import Trial
from waystate.display.fleet import advice, changes, described, services, stalls, trial
from waystate.display.status import Status
from waystate.display.terminal import run
from waystate.display.terminal.tables import cells, drawn, plain_table
from waystate.system.terminal import printable


def status(found: Status) -> RenderableType:
    up = drawn(sheet := services(found))
    for drawn_row, values in zip(up.rows, sheet.rows, strict=True):
        drawn_row.style = None if values[sheet.headers.index("up")] else "red"
    pods = plain_table("\npod", "ready", "state", "restarts", "node")
    for pod in found.pods:
        row = cells(pod.name, "yes" if pod.ready else "no", pod.state, pod.restarts, pod.node)
        pods.add_row(*row, style=None if pod.ready or pod.state == "Completed" else "red")
    if found.trouble:
        return pods
    return Group(
        up if up.rows else Text("no service is up; `waystate up` starts them"),
        *(Text(printable(line), "red") for line in (*advice(found), *stalls(found))),
        *([pods] if found.pods else []),
        Group(Text(), run.listing(found.runs)) if found.runs else Text("no runs yet"),
    )


def routes(found: Mapping[str, Route], agreements: Sequence[Agreement] = ()) -> RenderableType:
    lines = []
    for operator, route in found.items():
        line = f"{operator}: {described(route)}"
        for each in agreements:
            if (each.operator, each.variant) == (operator, route.shadow):
                line += f", which agreed on {each.agreed} calls, differed on {each.differed}"
                line += f" and failed on {each.failed}"
        lines += cells(line)
    return Group(*lines)


def trials(found: Mapping[str, Route], counted: Mapping[str, Trial]) -> RenderableType:
    parts: list[RenderableType] = []
    for operator, each in counted.items():
        sheet, note = trial(found[operator], each)
        parts += [Text(f"\nthe {operator}'s canary", "bold"), drawn(sheet), Text(note)]
    return Group(*parts)


def history(found: Sequence[Change]) -> RenderableType:
    return drawn(changes(found)) if found else Text("no route has been changed")


def differences(variant: str, comparisons: Sequence[Comparison]) -> RenderableType:
    rows = plain_table("episode/event", "answered by", "used", f"shadow ({variant})")
    for each in comparisons:
        rows.add_row(*cells(each.call, each.used_variant, each.used, each.shadow))
    return (
        rows if comparisons else Text(f"{variant} has not differed" if variant else "no shadow has differed")
    )
