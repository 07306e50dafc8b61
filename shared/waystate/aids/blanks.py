"""Blanks in a plan: things that were not known when it was made, such as "<the owner>" or "its owner".

The validator sees no history, so it cannot tell who that is. A target with a blank is therefore planned again when it
comes to the head, and is not validated before then.
"""

import itertools
import re

from waystate.kernel import Command, Core
from waystate.kernel.commands import Ask
from waystate.methods.planning import Planning

_BLANK = re.compile(r"<[^\W\d][^<>]*>|\b(?:its|his|her|their)\b")


def settle(own: Planning, core: Core) -> Command | None:
    is_due = own.advanced and not core.observation.done
    return Ask("propose") if is_due and own.plan and _has_blank(own.plan[0], own, core) else None


def before_any(targets: tuple[str, ...], own: Planning, core: Core) -> tuple[str, ...]:
    """The head, and those after it up to the first blank."""
    return (*targets[:1], *itertools.takewhile(lambda target: not _has_blank(target, own, core), targets[1:]))


def _has_blank(target: str, own: Planning, core: Core) -> bool:
    can_be_filled = core.spec.sdp.mode != "strict" and not core.converses and target != own.goal
    return can_be_filled and bool(_BLANK.search(target))
