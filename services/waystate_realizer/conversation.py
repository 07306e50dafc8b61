"""An episode with tools as the chat that a model expects: calls by the assistant, each followed by its result."""

from collections.abc import Iterator
from typing import Any

from waystate.core import notes
from waystate.model import tool_use
from waystate.operators import Consultation
from waystate.v1.operators_pb2 import ReactRequest, RealizeRequest, Turn
from waystate.v1.origin_pb2 import ChatMessage

_BRIDGE = "Thought: Let me see what is left to do."
_TURNS = 6
"""At least this many of the last turns are shown as a chat. Older notes are listed, which takes far less room."""


def of(model: Consultation, request: RealizeRequest | ReactRequest) -> list[ChatMessage]:
    if isinstance(request, ReactRequest):
        return _chat(model, list(request.history), request.goal, beliefs=request.beliefs, state=None)
    # Shown its calls as a list of facts, a small model does not take them for its own, and makes them again.
    earlier, later = notes.parted(request.beliefs, _TURNS)
    turns, others = notes.as_turns(later)
    for turn in [turn for turn in turns if turn.goal][-1:]:
        turn.goal = request.goal  # Its note may be only an excerpt.
    messages = _chat(model, turns, request.goal, beliefs=earlier, state=None if turns else request.state)
    if reminder := model.prompt("milestone", beliefs=others)[-1].content:
        _tell(messages, reminder)
    return messages


def _chat(model: Consultation, turns: list[Turn], goal: str, **shown: Any) -> list[ChatMessage]:
    opening = ""
    if turns and not turns[0].action:  # It starts with the user's words.
        opening, goal, turns = turns[0].observation, turns[0].goal or goal, turns[1:]
    elif any(turn.goal for turn in turns):  # The present request is made further on.
        goal = ""
    messages = model.prompt("call", opening=opening, goal=goal, **shown)
    for number, turn in enumerate(turns):
        messages += _own_part(number, turn)
        if messages[-1].role != "tool" and (turn.observation or not turn.goal):
            _tell(messages, turn.observation or "(nothing)")
        if turn.goal and (messages[-1].role != "user" or turn.goal not in turn.observation):
            _tell(messages, turn.goal)
    return messages


def _own_part(number: int, turn: Turn) -> Iterator[ChatMessage]:
    thought = f"Thought: {turn.thought}" if turn.thought else ""
    if calls := tool_use.of_action(turn.action, number):
        yield ChatMessage(role="assistant", content=thought, tool_calls=calls)
        results = turn.results if len(turn.results) == len(calls) else [turn.observation] * len(calls)
        for call, result in zip(calls, results, strict=True):
            yield ChatMessage(role="tool", content=result or "(empty)", tool_call_id=call.id)
    elif turn.action:
        yield ChatMessage(
            role="assistant", content=f"{thought}\nAnswer: {turn.action}" if thought else turn.action
        )


def _tell(messages: list[ChatMessage], text: str) -> None:
    """Mistral's models refuse a message from the user straight after a result, and many refuse two in a row."""
    if messages[-1].role == "user":
        messages[-1].content += f"\n\n{text}"
        return
    if messages[-1].role == "tool":
        messages.append(ChatMessage(role="assistant", content=_BRIDGE))
    messages.append(ChatMessage(role="user", content=text))
