"""Services, variants and routes."""

import statistics
import time
from collections.abc import Sequence

from waystate.bus.discovery import Replica
from waystate.bus.routes import Change, Route
from waystate.bus.trials import Trial
from waystate.bus.verdicts import LEAST_TASKS
from waystate.display import trouble
from waystate.display.sheets import Sheet
from waystate.display.status import Status
from waystate.journal.intervals import left_out_range
from waystate.rpc import OPERATORS

_UNCALLED = ("console", "coordinator", "model")
"""The services that take no calls over the bus."""


def services(found: Status) -> Sheet:
    variants: dict[tuple[str, str], list[Replica]] = {}
    for replica in found.services:
        variants.setdefault((replica.service, replica.variant), []).append(replica)
    for each in found.missing:
        variants.setdefault((each.service, each.variant), [])
    addresses = {name: (each.address, each.metrics) for name, each in found.local.items()}
    rows: list[Sequence[object]] = [
        (name, "", "", int(name in found.local), *[""] * 5, *both)
        for name, both in (addresses | dict.fromkeys(found.dead, ("", ""))).items()
        if name not in {service for service, _ in variants}
    ]
    for (service, variant), replicas in sorted(variants.items()):
        route = found.routes.get(service, Route())
        role = (variant, _role(route, variant)) if service in OPERATORS else ("", "")
        up, busy, *calls = (
            sum(getattr(r, name) for r in replicas) for name in ("healthy", "busy", "calls", "errors")
        )
        counts = (
            (busy if service == "coordinator" else "", "", "") if service in _UNCALLED else (busy, *calls)
        )
        where = (" ".join(getattr(r, name) for r in replicas[:3]).strip() for name in ("address", "metrics"))
        rows.append((service, *role, up, *counts, *_latency(replicas), *where))
    figures = ("up", "busy", "calls", "errors", "p50", "p95")
    return Sheet(("service", "variant", "route", *figures, "address", "metrics"), rows)


def advice(found: Status) -> list[str]:
    """A line for each thing that should be running and is not, runs included."""
    lines = [
        f"{name} has ended; see logs/{name}.log, then run `waystate down` and `up`" for name in found.dead
    ]
    lines += [f"{each.name} has {each.ready} of {each.wanted} pods ready" for each in found.short]
    for each in found.missing:
        if found.routes.get(each.service, Route()) != Route():
            lines.append(
                f"{each.service}@{each.variant} is missing; start it, or take it out of the route with `waystate route`"
            )
        elif each.service not in found.dead:
            lines.append(
                f"{each.service} is missing; start it, or if it is gone for good, run `waystate forget {each.service}`"
            )
    lines += [
        f"run {share.run} has {share.running:,} of its episodes running and {share.waiting:,} waiting: {share.reason}"
        for share in found.shares
        if share.waiting
    ]
    if "nats" in found.dead:
        lines.append("without nats, the runs and training runs on the bus stand still, and are not listed")
    return [*lines, found.store.warning] if found.store and found.store.warning else lines


def stalls(found: Status) -> list[str]:
    """A line for each that `advice` does not tell of."""
    queued = {(share.run, share.reason) for share in found.shares}
    others = (stall for stall in trouble.distinct(found.stalls) if (stall.run, stall.reason) not in queued)
    return [f"{trouble.named(stall)} {trouble.waiting(stall)}" for stall in others]


def trial(route: Route, found: Trial) -> tuple[Sheet, str]:
    """The canary beside the stable variant, and what will come of it."""
    rows: list[Sequence[object]] = [("tasks", found.stable.episodes, found.canary.episodes, "")]
    note = f"The comparison begins when each has played {LEAST_TASKS} different tasks. "
    if evidence := found.evidence:
        for name, each in (("success", evidence.success), ("errors", evidence.errors)):
            interval = f"{100 * each.low:+.1f} to {100 * each.high:+.1f} points"
            rows.append((name, f"{each.stable:.1%}", f"{each.canary:.1%}", interval))
        ends = [left_out_range(c.won, c.scored, c.episodes - c.scored) for c in (found.stable, found.canary)]
        if any(ends):
            ranges = (f"{each[0]:.1%} to {each[1]:.1%}" if each else "" for each in ends)
            rows.insert(2, ("if those left out were all lost or all won", *ranges, ""))
        each, note = evidence.seconds, ""
        rows.append(
            ("a call", _time(each.stable), _time(each.canary), f"{each.low:.2f} to {each.high:.2f} times")
        )
    if rule := route.rule:
        note += (
            f"It is promoted once it is shown to be within {rule.margin:g} points and under {rule.slowdown:g} times "
            "as slow, and rolled back once it is shown to be worse."
        )
    else:
        note += "It stays until you promote or clear it."
    return Sheet(("", route.stable, route.canary or "", "95% interval of the difference"), rows), note


def changes(found: Sequence[Change]) -> Sheet:
    rows = []
    for change in found:
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(change.time))
        action = change.action + " --now" * change.now
        rows.append((change.revision, when, change.operator, action, described(change.route), change.reason))
    return Sheet(("revision", "time (UTC)", "operator", "change", "route", "reason"), rows)


def described(route: Route) -> str:
    return ", ".join(f"{variant} {_role(route, variant)}" for variant in route.variants)


def _role(route: Route, variant: str) -> str:
    shares = {route.stable: f"{100 - route.weight:g}%", route.canary: f"{route.weight:g}% (canary)"}
    return " and ".join(filter(None, (shares.get(variant), "shadow" * (variant == route.shadow))))


def _latency(replicas: Sequence[Replica]) -> list[str]:
    if not (seconds := [value for replica in replicas for value in replica.recent_seconds]):
        return ["", ""]
    cuts = statistics.quantiles(seconds * 2, n=20, method="inclusive")
    return [_time(cuts[9]), _time(cuts[18])]


def _time(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"
