"""The `model` scorer."""

import contextlib
from dataclasses import dataclass

from waystate.environments import relaying
from waystate.errors import ContextOverflow, EnvironmentCrash, ReplyLimit, one_line
from waystate.spec.sections import ModelSpec

OPERATOR = "grader"
"""Under this name, its calls are journalled and priced."""

_GRADE_TOKENS = 16


@dataclass(frozen=True)
class Question(relaying.Question):
    given: str
    references: list[str]
    requests: list[str]
    grader: ModelSpec

    async def answer(self) -> bool:
        """An answer that is too long for the grader, or that muddles it, is one that the scorer cannot take."""
        # Not at the top, where they would slow the start of every environment's process.
        from waystate.model import prompts, replies
        from waystate.model.client import ModelClient

        messages = prompts.render(prompts.packaged(__package__, "grade"), vars(self) | {"answer": self.given})
        try:
            async with contextlib.aclosing(ModelClient()) as client:
                reply = await client.chat(
                    self.grader, messages, seed=0, max_tokens=_GRADE_TOKENS, choices=["Yes", "No"]
                )
        except (ContextOverflow, ReplyLimit) as error:
            raise EnvironmentCrash(f"the grader gave no grade: {error}") from None
        if (verdict := replies.yes_or_no(reply.call.reply)) is None:
            raise EnvironmentCrash(
                f"the grader said neither yes nor no, but {one_line(reply.call.reply, 80)!r}"
            )
        return verdict
