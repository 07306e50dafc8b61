"""What one lost episode shows of why."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from waystate.analysis.causes.wording import words_in
from waystate.calls import failures, no_such_tool, values_in
from waystate.errors import one_line
from waystate.journal.summary import Episode
from waystate.v1.trajectory_pb2 import Event
from waystate.words import gist, names_it

LIMITS = {
    "horizon": "It used all its steps",
    "token_limit": "It used all its tokens",
    "cost_limit": "It spent all that an episode may cost",
    "time_limit": "It ran out of time",
    "context_overflow": "The conversation outgrew the model's context",
    "reply_limit": "A reply could not be read to its end",
}
CRASHES = {
    "agent_failure": "The agent crashed",
    "agent_timeout": "The agent hung",
    "scorer_error": "The scorer failed on the answer",
    "action_failure": "An action made the environment fail",
    "action_timeout": "An action made the environment hang",
}
"""These count as losses."""
_OTHER_STOPS = {
    "goal_certified": "It stopped in the belief that the goal was reached",
    "no_action": "It gave no action",
    "cancelled": "The run was cancelled",
    "bad_input": "A setting or a task could not be used",
    "model_failure": "The model server failed",
    "call_failure": "A call to the model failed",
    "operator_failure": "An operator failed",
    "environment_failure": "The environment failed",
    "environment_timeout": "The environment hung",
    "replay_mismatch": "A replay went otherwise than before",
    "interrupted": "The episode was interrupted",
    "internal_error": "waystate itself failed",
    "time_limit": "One call to an operator took most of the time",
    "no_model_call": "The agent never called the run's model",
    "damaged": "The journal is damaged",
}
UNEXPLAINED = "The scorer gave no reason"
_ERROR = "error:"
_MADE_UP = "a tool that does not exist"
"""Whatever its name, since a model makes up another each time."""


class Clues(NamedTuple):
    ending: str
    """How it ended, as a sentence. Empty if the scorer's explanation says that."""
    said: str
    """That explanation, or the detail of why it was stopped."""
    tool: str
    error: str
    """The last call that failed, of a tool that never worked afterwards."""
    own: set[str]
    """The words of its task, its actions and its answers."""


def clues_of(episode: Episode, events: Sequence[Event]) -> Clues:
    said = episode.explanation if episode.stop_reason == "environment_done" else episode.detail
    tool, error = _last_failure(events)
    own = words_in([*_expected(episode), episode.instance, *_supplied(events)])
    return Clues(_ending(episode), said.strip(), one_line(tool, 64), error, own)


def _last_failure(events: Sequence[Event]) -> tuple[str, str]:
    """A call to a made-up tool is made good by any call that works in a later action."""
    failing: dict[str, str] = {}
    for acted in (event.acted for event in events if event.acted.calls):
        seen, has_made_up = acted.observation, False
        for call, result, failed in zip(acted.calls, seen.results, failures(seen), strict=False):
            # A tool that catches its own exceptions, or one of somebody's own agent, has only its words to show it.
            says_so = result[: len(_ERROR)].lower() == _ERROR
            error = result[len(_ERROR) * says_so :].strip()
            tool = _MADE_UP if error.startswith(no_such_tool(call)) else call.name
            has_made_up |= tool == _MADE_UP
            failing.pop(tool, None)
            if says_so or failed:
                failing[tool] = error
            elif not has_made_up:
                failing.pop(_MADE_UP, None)
    return failing.popitem() if failing else ("", "")


def _ending(episode: Episode) -> str:
    if (reason := episode.stop_reason) != "environment_done":
        stops = _OTHER_STOPS if episode.success is None else _OTHER_STOPS | LIMITS | CRASHES
        return stops.get(reason, f"It stopped with {reason}")
    if episode.explanation.strip():
        return ""
    if episode.answer is not None and not episode.answer.strip():
        return "The answer was empty"
    if episode.score:
        return "It earned only a part of the score"
    if episode.answer is None:
        return "The environment ended the task as lost"
    if episode.scorer.endswith(".score") or not episode.expected:  # It need not go by the answer at all.
        return UNEXPLAINED
    if episode.scorer == "exact" and any(names_it(episode.answer, e) for e in _expected(episode) if gist(e)):
        return "The answer holds the expected one, but does not match it exactly"
    return "The answer was not the expected one"


def _expected(episode: Episode) -> list[str]:
    return [episode.expected] if isinstance(episode.expected, str) else episode.expected or []


def _supplied(events: Sequence[Event]) -> Iterator[str]:
    for event in events:
        if event.HasField("reset"):
            yield event.reset.task.goal
        elif event.HasField("realized"):  # One that crashed the environment has no `Acted`.
            yield event.realized.action
            for call in event.realized.calls:
                yield from values_in(call)
