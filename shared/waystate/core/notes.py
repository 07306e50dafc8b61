"""How a turn with tools is written as notes, each named by its number, and how notes are read back as turns."""

import itertools
import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from waystate.core.tool_calls import ToolCall, action_for, call_text, calls_in
from waystate.v1.operators_pb2 import Turn
from waystate.v1.world_pb2 import Belief

USER = "the user"
RECHECKED = "checked again,"
GAP = " [...] "

_ANSWERED = "you answered"
_SAW = "you saw"
_NAME_CHARS = 300
_CALL = re.compile(r"([\w.-]+)\((.*)", re.DOTALL)
_ARGUMENT = re.compile(r"(?:, )?([^=]+)=")


class Heard(NamedTuple):
    """Something that awaits its note."""

    name: str
    text: str
    is_result: bool = False


def heard(number: int, turn: Turn) -> tuple[Heard, ...]:
    calls = calls_in(turn.action)
    if len(calls) != len(turn.results):
        found = [Heard(f"{number}. {clipped(turn.action, _NAME_CHARS)}", turn.observation or "(empty)", True)]
    elif calls:
        labels = [f"{number}.{n}" for n in range(1, len(calls) + 1)] if calls[1:] else [f"{number}."]
        found = [
            Heard(f"{label} {clipped(call_text(call), _NAME_CHARS)}", result or "(empty)", True)
            for label, call, result in zip(labels, calls, turn.results, strict=True)
        ]
    else:
        found = [Heard(f"{number}. {_ANSWERED}", turn.action)] if turn.action else []
        if turn.observation and turn.observation != turn.goal:
            found.append(Heard(f"{number}. {_SAW}", turn.observation, True))
    return (*found, Heard(f"{number}. {USER}", turn.goal)) if turn.goal else tuple(found)


def turn_of(belief: Belief) -> int | None:
    """The turn that a note is about. None for any other belief."""
    number = belief.field.id.partition(".")[0]
    return int(number) if belief.field.note and number.isdecimal() else None


def repeats_a_turn(belief: Belief, first: int) -> bool:
    """Whether it says only what the turns from `first` on say themselves."""
    turn = turn_of(belief)
    return turn is not None and turn >= first and not belief.field.id.startswith(f"{turn}. {RECHECKED}")


def parted(beliefs: Sequence[Belief], turns: int) -> tuple[list[Belief], list[Belief]]:
    """The older notes, and the rest. The line between them moves `turns` at a time, so that prompts seldom change."""
    numbers = [turn_of(belief) for belief in beliefs]
    first = (max(filter(None, numbers), default=0) // turns - 1) * turns
    older, rest = list[Belief](), list[Belief]()
    for belief, number in zip(beliefs, numbers, strict=True):
        (older if number is not None and number < first else rest).append(belief)
    return older, rest


def as_turns(beliefs: Sequence[Belief]) -> tuple[list[Turn], list[Belief]]:
    """The turns as far as the notes remember them, and the beliefs that belong in no turn."""
    told, others = list[Belief](), list[Belief]()
    for belief in beliefs:
        fits = _subject(belief) in (USER, _ANSWERED, _SAW) or _CALL.match(_subject(belief))
        (told if fits and turn_of(belief) is not None else others).append(belief)
    return [_turn(group) for _, group in itertools.groupby(told, turn_of)], others


def clipped(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - len(GAP)] + GAP


def _subject(note: Belief) -> str:
    return note.field.id.partition(" ")[2]


def _turn(notes: Iterable[Belief]) -> Turn:
    said = [(_subject(note), note.value) for note in notes]
    calls = [
        (ToolCall(call[1], _arguments(call[2])), text) for name, text in said if (call := _CALL.match(name))
    ]
    words = dict(said)
    return Turn(
        action=action_for(call for call, _ in calls) if calls else words.get(_ANSWERED, ""),
        results=[result for _, result in calls],
        observation=words.get(_SAW, ""),
        goal=words.get(USER, ""),
    )


def _arguments(text: str) -> dict[str, Any]:
    """A value that was clipped is kept as text, with the mark of its gap."""
    arguments, at = dict[str, Any](), 0
    while found := _ARGUMENT.match(text, at):
        try:
            arguments[found[1]], at = json.JSONDecoder().raw_decode(text, found.end())
        except ValueError:
            return arguments | {found[1]: text[found.end() :].removeprefix('"')}
    return arguments
