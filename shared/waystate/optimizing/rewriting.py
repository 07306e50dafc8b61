"""Showing a model what was lost, and reading the prompt that it writes."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gepa.strategies.instruction_proposal import InstructionProposalSignature

from waystate.agent import moments
from waystate.analysis.blaming.verdicts import Blame
from waystate.calls import each_probe, spelled
from waystate.errors import BadInput, CallFailure, ContextOverflow, ReplyLimit
from waystate.journal.summary import Episode
from waystate.model import prompts, shortening, tool_use
from waystate.model.client import ModelClient, recorded
from waystate.model.records import Reply
from waystate.optimizing import texts
from waystate.optimizing.budget import Budget
from waystate.spec.sections import ModelSpec
from waystate.v1.origin_pb2 import ChatMessage
from waystate.v1.trajectory_pb2 import Event

_FENCE = re.compile(r"^ *(`{3,}) *(\w*) *$", re.MULTILINE)
_INLINE = re.compile(r"`{3,}[^`\n]+`{3,}")
_BLOCK = re.compile(r"```[^`\n]*\n.*```", re.DOTALL)
_LINE_CHARS, _LINES = 2000, 120
_REPLY_TOKENS = 1024
"""Beside as many as the prompt had characters. Without a limit, a small model may never stop."""


class NoRewrite(Exception):
    """One call gave nothing that can be used."""


@dataclass
class Attempt:
    episode: Episode
    events: Sequence[Event]
    blame: Blame | None = None

    @property
    def lines(self) -> list[str]:
        lines = [_cut(line) for line in _told(self.events) if line.partition(": ")[2]]
        if len(lines) <= _LINES:
            return lines
        return [*lines[: _LINES // 2], f"({len(lines) - _LINES} lines are left out)", *lines[-_LINES // 2 :]]


def _told(events: Sequence[Event]) -> Iterator[str]:
    for before, event, state in moments(events):
        yield f"The task: {event.reset.task.goal}"
        yield f"It sees: {event.reset.observation.text}"
        yield f"Its strategy: {event.strategized.strategy}"
        yield f"Its plan: {' → '.join(event.proposed.targets or event.replanned.targets)}"
        yield f"It thinks: {event.realized.thought}"
        seen = event.acted.observation
        yield f"Step {state.steps}: {spelled(event.acted)}"
        yield f"The user: {seen.goal}" if seen.goal else f"It sees: {seen.text}"
        for probed in each_probe(event.probed) if event.HasField("probed") else ():
            yield f"Step {state.steps}: it checks {probed.field}, and finds {probed.value}"
        if event.HasField("validated") and (plan := before.planning.plan):
            yield f"Its check finds true: {'; '.join(plan[: event.validated.k])}"


def _cut(text: str) -> str:
    half = _LINE_CHARS // 2
    return text if len(text) <= _LINE_CHARS else f"{text[:half]} […] {text[-half:]}"


class Rewriter:
    def __init__(self, models: ModelClient, model: ModelSpec, budget: Budget) -> None:
        self.calls = 0
        self._models, self._model, self._budget = models, model, budget

    async def rewrite(self, key: str, text: str, attempts: Sequence[Attempt]) -> str:
        """The model's whole reply. Raises `NoRewrite` if a later call could do better."""
        tools = {t.name: t for a in attempts for e in a.events for t in e.reset.observation.tools}
        values = {"key": key, "text": text, "is_template": texts.is_template(key), "attempts": attempts}
        chat = prompts.render(
            prompts.packaged(__package__, "rewrite"),
            values | {"tools": map(tool_use.signature, tools.values()) if tools else ()},
        )
        self.calls += 1
        with recorded() as paid:
            try:
                reply = await self._ask(key, chat, _REPLY_TOKENS + len(text))
            except (CallFailure, ReplyLimit) as error:
                if self.calls == 1:  # Its settings are then the likely cause.
                    raise
                raise NoRewrite(str(error)) from None
            finally:
                for call in paid:
                    self._budget.count_rewrite(call)
        if reply.limit:
            raise NoRewrite("it was cut off; raise optimize.model.max_tokens")
        return reply.call.reply

    async def _ask(self, key: str, chat: list[ChatMessage], tokens: int) -> Reply:
        while True:
            try:
                return await self._models.chat(self._model, chat, seed=self.calls, max_tokens=tokens)
            except ContextOverflow:
                if not (shorter := shortening.question(chat)):
                    raise BadInput(f"{key} does not fit the context of the rewriting model") from None
                chat = shorter


def prompt_in(reply: str) -> str:
    """The last fenced block, which may hold others. Earlier ones quote the attempts. Raises `NoRewrite`."""
    fences, start, opened = list(_FENCE.finditer(reply)), 0, list[str]()
    for fence in fences[:-1]:
        is_announced = fence[2] or reply[: fence.start()].rstrip().endswith(":")
        if opened and not is_announced and len(fence[1]) >= len(opened[-1]):
            opened.pop()
        else:
            start = start if opened else fence.end(1) - 3
            opened.append(fence[1])
    end = fences[-1].start(1) + 3 if opened else None
    if fences[1:] and not opened:  # The last fence begins a block.
        start = fences[-1].end(1) - 3
    if not _BLOCK.search(_INLINE.sub("", reply[start:end])):
        raise NoRewrite("the reply has no prompt between two lines of backticks")
    return InstructionProposalSignature.output_extractor(reply[start:end])["new_instruction"]


def words_before(prompt: str, reply: str) -> str:
    """What the model says that the losses teach."""
    return reply[: max(0, reply.rfind(prompt))].rpartition("```")[0].rstrip("`").strip()
