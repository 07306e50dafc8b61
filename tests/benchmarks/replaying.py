"""The model calls in a journal, as requests that can be sent again; and results that outlive an interruption."""

import json
from typing import NamedTuple

import waystate
from waystate.agent import moments
from waystate.agent.requests import offered_actions
from waystate.system.home import home
from waystate.v1.origin_pb2 import ModelCall

YES_OR_NO = ("Yes", "No")


class Recorded(NamedTuple):
    call: ModelCall
    choices: tuple[str, ...] = ()
    log_odds: float | None = None
    """Of a verdict."""


def calls_of(episode):
    calls = []
    for state, event, _ in moments(waystate.events(episode.id)):
        for index, call in enumerate(event.origin.calls):
            if event.HasField("realized"):
                calls.append(Recorded(call, tuple(offered_actions(state))))
            elif index < len(event.validated.log_odds):
                calls.append(Recorded(call, YES_OR_NO, event.validated.log_odds[index]))
            else:
                calls.append(Recorded(call))
    return calls


class Results(dict):
    """Kept in WAYSTATE_HOME/benchmarks. Delete the file to measure again."""

    def __init__(self, name):
        self.path = home() / "benchmarks" / f"{name.replace('/', '--')}.json"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        super().__init__(json.loads(self.path.read_text()) if self.path.exists() else {})

    def __setitem__(self, key, value):
        super().__setitem__(key, value)
        (draft := self.path.with_suffix(".new")).write_text(json.dumps(self))
        draft.replace(self.path)
