"""What an environment asks of its runner in the middle of a call.

The runner calls every model, so that each call is journalled, and no tool is near a key.
"""

import abc
import contextvars
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from waystate.spec.sections import EnvironmentSpec


class Question(abc.ABC):
    @abc.abstractmethod
    async def answer(self) -> Any:
        """In the runner. The call's clock stands still meanwhile."""


@dataclass(frozen=True)
class MoreTime(Question):
    """What the environment is about to do has a time limit of its own, so `step_timeout` must not end it.

    The answer is that timeout.
    """

    seconds: float

    async def answer(self) -> float:
        """For an environment that nobody hosts."""
        return EnvironmentSpec().step_timeout


RELAY = contextvars.ContextVar[Callable[[Question], Awaitable[Any]]]("relay", default=lambda q: q.answer())
"""How an environment reaches the runner from where it is hosted."""


async def ask(question: Question) -> Any:
    return await RELAY.get()(question)
