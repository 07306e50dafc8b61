"""A teacher's answer as a lesson: the prompt that the student would have been sent, with that answer as its reply."""

import copy
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from waystate.agent import State, requests
from waystate.model.client import ModelClient
from waystate.model.records import Reply
from waystate.operators.dispatch import Dispatcher
from waystate.spec import Spec
from waystate.spec.sections import ModelSpec
from waystate.v1.origin_pb2 import CONSTRAINT_TOKEN_TREE, ChatMessage, ModelCall

Asking = Callable[[State], requests.Request]


def under(spec: Spec, state: State) -> State:
    """As if an agent with that spec had come here."""
    started = copy.copy(state.started)
    started.spec = spec.for_episode
    started.ClearField("policy")
    return dataclasses.replace(state, started=started, spec=spec)


class _Echo(ModelClient):
    """Gives these replies in turn, whatever it is asked, and then repeats the last."""

    def __init__(self) -> None:
        super().__init__()
        self.replies: list[ModelCall] = []
        self.lessons: list[ModelCall] = []
        self.constrained = False

    async def chat(self, settings: ModelSpec, messages: Sequence[ChatMessage], **options: Any) -> Reply:
        said = self.replies[min(len(self.lessons), len(self.replies) - 1)]
        tools, choices = options.get("tools"), options.get("choices")
        lesson = ModelCall(messages=messages, tools=tools, reply=said.reply, tool_calls=said.tool_calls)
        if self.constrained and choices and said.reply in choices:
            lesson.tokens.constraint = CONSTRAINT_TOKEN_TREE
            lesson.tokens.choices.extend(choices)
        self.lessons.append(lesson)
        return Reply(copy.copy(lesson), [])


class Student:
    def __init__(self, spec: Spec) -> None:
        if spec.own_agent:  # Its calls are then prompted as they are in training.
            spec = spec.model_copy(update={"model": spec.model.model_copy(update={"record_tokens": True})})
        self.spec = spec
        self._echo = _Echo()
        # A compact prompt lists no actions, so all that there is to learn is which of them to take.
        self._echo.constrained = spec.compact
        self._operators = Dispatcher(self._echo)

    async def lessons(self, state: State, asking: Asking, *replies: ModelCall) -> list[ModelCall]:
        """One for each reply. None if the operator would have needed no model, as with a single action."""
        made: list[ModelCall] = []
        self._echo.replies, self._echo.lessons = list(replies), made
        state = under(self.spec, state)
        await self._operators.call(asking(state), state.started.spec)
        return made[: len(replies)]
