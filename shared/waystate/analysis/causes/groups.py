"""Episodes that were lost, or left unscored, for the same reason."""

import operator
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from pydantic import BaseModel, Field

from waystate.analysis.causes.clues import LIMITS, clues_of
from waystate.analysis.causes.wording import Wording, Wordings, essence
from waystate.errors import one_line
from waystate.journal.summary import Episode
from waystate.v1.trajectory_pb2 import Event

EXAMPLES = 3


class Case(BaseModel):
    episode: str
    task: str
    """Its id, or "seed N" where tasks have none."""
    repeat: int = 0
    said: str = Field(default="", exclude_if=operator.not_)
    """In its own words: the explanation, the detail, the tool's error or the predicate. Only the first few have it."""


class Cause(BaseModel):
    """A blank stands wherever its episodes' texts differ."""

    title: str
    """All that follows, in a line."""
    name: str = ""
    """What a model called it, if one was asked."""
    stop_reason: str
    limit: str = ""
    """The stop reason again, if that is a limit."""
    explanation: str = ""
    """The scorer's, or the detail of why they were stopped."""
    tool: str = ""
    error: str = ""
    """The last call that failed, of a tool that never worked afterwards."""
    predicate: str = ""
    """The form of the first failed predicate, unless that is the goal."""
    episodes: list[Case]


class _Key(NamedTuple):
    stop_reason: str
    ending: str
    said: Wording | None
    tool: str
    error: Wording | None
    predicate: str


class Causes:
    def __init__(self) -> None:
        self._wordings: dict[tuple[str, str], Wordings] = {}
        self._groups: dict[_Key, list[Case]] = {}

    def add(self, episode: Episode, events: Sequence[Event] = (), form: str = "") -> None:
        """`form` is that of its first failed predicate."""
        clues = clues_of(episode, events)
        said = self._wording(("stop", episode.stop_reason), clues.said, clues.own)
        error = self._wording(("tool", clues.tool), clues.error, clues.own)
        key = _Key(episode.stop_reason, clues.ending, said, clues.tool, error, form)
        case = Case(
            episode=episode.id, task=episode.instance or f"seed {episode.seed}", repeat=episode.repeat
        )
        if len(cases := self._groups.setdefault(key, [])) < EXAMPLES:
            parts = essence(clues.said), essence(clues.error), episode.failed_at if form else ""
            case.said = " · ".join(one_line(part, 300) for part in parts if part)
        cases.append(case)

    def result(self, label: Callable[[str], str] = str) -> list[Cause]:
        """The largest first. A model words each plan anew, so predicates that only one episode has split no group."""
        alone = Counter(key._replace(predicate="") for key, cases in self._groups.items() if len(cases) == 1)
        groups: dict[_Key, list[Case]] = {}
        for key, cases in self._groups.items():
            wider = key._replace(predicate="")
            is_folded = len(cases) == 1 and (alone[wider] > 1 or wider in self._groups)
            groups.setdefault(wider if is_folded else key, []).extend(cases)
        found = [_cause(key, label(key.predicate), cases) for key, cases in groups.items()]
        return sorted(found, key=lambda cause: -len(cause.episodes))

    def _wording(self, source: tuple[str, str], text: str, own: set[str]) -> Wording | None:
        return self._wordings.setdefault(source, Wordings()).of(text, own) if text else None


def _cause(key: _Key, predicate: str, cases: list[Case]) -> Cause:
    said, error = str(key.said or ""), str(key.error or "")
    parts = [
        ": ".join(filter(None, [key.ending or "The scorer said", said])),
        key.tool and ": ".join(filter(None, [f"the last call to {key.tool} failed", error])),
        predicate and f"the first failed predicate: {predicate}",
    ]
    return Cause(
        title=" · ".join(filter(None, parts)),
        stop_reason=key.stop_reason,
        limit=key.stop_reason if key.ending in LIMITS.values() else "",
        explanation=said,
        tool=key.tool,
        error=error,
        predicate=predicate,
        episodes=cases,
    )
