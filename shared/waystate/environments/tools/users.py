"""The user whom a task's `user` field describes, and whom a model plays."""

import contextvars
import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from waystate.environments import relaying
from waystate.spec import Spec

OPERATOR = "user"

_NAME_WORDS = 4


def brief_in(fields: Mapping[str, Any]) -> object:
    return next((value for name, value in fields.items() if name.lower() == "user" and value), None)


def is_description(brief: object) -> bool:
    """A field of that name may as well hold a customer's name, id or record, and is then the environment's own."""
    return isinstance(brief, str) and (len(brief.split()) > _NAME_WORDS or "。" in brief)


@dataclass(frozen=True)
class Question(relaying.Question):
    brief: object
    said: list[tuple[str, str]]
    """The talk so far, as roles and texts."""

    @property
    def text(self) -> str:
        brief = self.brief
        return brief if isinstance(brief, str) else json.dumps(brief, ensure_ascii=False, default=str)

    def is_for_a_model(self, spec: Spec) -> bool:
        return spec.plays_user or (spec.user.enabled is None and is_description(self.brief))

    async def answer(self) -> str | None:
        return await player(self) if (player := PLAYER.get()) else None


@dataclass(frozen=True)
class Turn(relaying.Question):
    """Tells the runner whose code is running, since a process that hangs or dies can no longer say."""

    is_users: bool

    async def answer(self) -> None:
        if (turns := TURNS.get()) is not None:
            turns.append(self)


TURNS = contextvars.ContextVar[list[Turn] | None]("turns", default=None)
"""In the runner, those of the call that is under way."""
Player = Callable[[Question], Awaitable[str | None]]
PLAYER = contextvars.ContextVar[Player | None]("player", default=None)
"""In the runner, who answers for the episode whose environment is being called."""
