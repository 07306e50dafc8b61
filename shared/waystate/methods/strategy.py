"""StraTA (arXiv 2605.06642), as an episode meets it. Its objective is in `training/objectives/strata.py`.

One strategy is written from the task's start, and every later action is chosen under it. At the end, a judge may flag
the steps that neither followed it nor advanced the task. Writing it again before a replan is ours.
"""

from typing import NamedTuple

from waystate.kernel import Command, Core
from waystate.kernel.commands import Ask
from waystate.v1.trajectory_pb2 import Event


class Strategy(NamedTuple):
    text: str = ""
    plans_seen: int | None = None
    """How many plans had been made when it was written. None until then."""
    judged: bool = False


def settle(own: Strategy, core: Core) -> Command | None:
    return Ask("strategize") if core.spec.strategy.enabled and own.plans_seen is None else None


def revise(own: Strategy, core: Core, plans: int) -> Command | None:
    """For when a replan is about to be made."""
    settings = core.spec.strategy
    return (
        Ask("strategize") if settings.enabled and settings.revise and (own.plans_seen or 0) < plans else None
    )


def close(own: Strategy, core: Core) -> Command | None:
    return Ask("judge") if core.spec.strategy.judge and core.actions and not own.judged else None


HEARS = frozenset({"started", "strategized", "judged"})


def after(own: Strategy, event: Event, kind: str | None, plans: int) -> Strategy:
    match kind:
        case "started" if event.started.HasField("strategy"):
            return Strategy(event.started.strategy.text, 0)
        case "strategized":
            return Strategy(event.strategized.strategy, plans)
        case "judged":
            return own._replace(judged=True)
    return own
