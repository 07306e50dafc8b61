"""HTML, for the console and for `report --html`. Every value is escaped, and no template marks one as safe."""

import difflib
import time

import jinja2
from markupsafe import Markup

from waystate import images
from waystate.analysis import audit
from waystate.display import actions, answers
from waystate.display import analysis as analysis_view
from waystate.display import blame as blame_view
from waystate.display import report as report_view
from waystate.display import training as training_view
from waystate.display.html import charts, chat, timeline
from waystate.display.sheets import counts, extremes, money, percent, rate
from waystate.journal.intervals import wilson_interval
from waystate.spec import agent_names
from waystate.system.terminal import printable
from waystate.v1.operators_pb2 import ReplanCause


def templates(*packages: str) -> jinja2.Environment:
    """Ours, and those of `packages`."""
    found = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in (*packages, __name__)]),
        autoescape=True,
        finalize=_inert,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    found.filters |= {"percent": percent, "thousands": "{:,}".format, "when": _when, "cause": _cause}
    found.filters |= {"money": money, "spelled": actions.spelled, "with_calls": actions.with_calls}
    found.filters |= {"agent": agent_names.brief, "truncate": _truncate}
    found.globals |= {
        "analysis_view": analysis_view,
        "answers": answers,
        "report_view": report_view,
        "blame_view": blame_view,
        "training_view": training_view,
        "charts": charts,
        "chat_view": chat,
        "images": images,
        "pages": timeline.pages,
        "diff": _diff,
        "claims": audit.claims,
        "counted": counts,
        "extremes": extremes,
        "rate": rate,
        "wilson": wilson_interval,
    }
    return found


def _inert(value: object) -> object:
    """A change of direction would make a page read otherwise than it is."""
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return printable(str(value).replace("\r\n", "\n")) if is_text else value


def _truncate(text: str, length: int, *_: object) -> str:
    """Jinja's own goes back to the last space, and so leaves nothing of a script that has none."""
    return text if len(text) <= length else f"{text[: length - 1]}…"


def _diff(one: object, other: object) -> list[str]:
    """The lines that differ, with a few around them."""
    return list(
        difflib.unified_diff(str(one or "").splitlines(), str(other or "").splitlines(), lineterm="")
    )[2:]


def _when(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(seconds))


def _cause(cause: ReplanCause) -> str:
    return ReplanCause.Name(cause).removeprefix("REPLAN_CAUSE_").lower().replace("_", " ")
