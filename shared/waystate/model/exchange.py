"""One question to one model, put as often and in as many ways as it takes to get a reply."""

import contextlib
import functools
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from waystate.errors import BadInput, ContextOverflow
from waystate.model import records, wire
from waystate.model.dialect import Dialect, Question
from waystate.model.records import Reply
from waystate.model.refusals import Kind, Refusal
from waystate.model.retrying import RETRIES, Persistence, Unanswered
from waystate.model.server import Server
from waystate.spec.sections import ModelSpec
from waystate.v1.origin_pb2 import ChatMessage, ModelCall

TRIVIAL = Question(
    [ChatMessage(role="system", content="Be brief."), ChatMessage(role="user", content="Say OK.")], 0, 16
)
_LEAST_TOKENS, _MOST_TOKENS = 2048, 262_144
_GROWTH = 1.05


class _NoRoom(Exception):
    """The server refuses the larger limit that was asked for."""


class Exchange:
    """A change of dialect is kept for later calls only once it has led to a reply."""

    def __init__(self, server: Server, model: str, settings: ModelSpec, question: Question) -> None:
        if settings.record_tokens and not server.provider.constraint:
            raise BadInput(f"{server.url} returns no token ids; use vLLM, or unset model.record_tokens")
        self._server = server
        self._model = model
        self._settings = settings
        self._question = question
        self._dialect = Dialect(server.provider)
        self._refused_room = 2 * _MOST_TOKENS

    async def reply(self) -> Reply:
        """The last reply, even if it was cut off, or the model never got past its thinking."""
        try:
            return await self._reply()
        except Unanswered:
            if self._question.max_tokens or self._settings.max_tokens:
                raise
            # If the same prompt fills a small limit at once, the server is well, and the model just does not stop.
            self._question = replace(self._question, room=TRIVIAL.max_tokens)
            with contextlib.suppress(_NoRoom):
                if (reply := (await self._attempt())[0]).call.finish_reason == "length":
                    records.charge(reply.call, (), self._settings.price)
                    return replace(reply, limit=f"model.timeout, which is {self._settings.timeout:g} s")
            raise

    async def _reply(self) -> Reply:
        began, discarded = time.monotonic(), list[ModelCall]()
        (reply, again), overflows = await self._attempt(), False
        while again or self._makes_room(reply, discarded):
            RETRIES.inc()
            try:
                later, again = await self._attempt()
            except (ContextOverflow, _NoRoom) as error:
                if again or not self._question.room:
                    raise
                self._refused_room, overflows = self._question.room, isinstance(error, ContextOverflow)
                continue
            discarded.append(reply.call)
            reply = later
        if reply.call.finish_reason == "length":
            reply = replace(reply, fills_context=reply.fills_context or overflows)
            reply = replace(reply, limit=self._limit(reply))
        reply.call.seconds = time.monotonic() - began
        records.charge(reply.call, discarded, self._settings.price)
        return reply

    async def _attempt(self) -> tuple[Reply, bool]:
        """A reply, and whether it has just shown that the model needs room to think."""
        with self._server.calling(self._settings, self._model) as tries:
            completion, body, notes = await self._complete(tries)
        reply, thinks = records.read(completion, body, self._question)
        used, self._dialect = self._dialect, self._dialect | Dialect(self._server.provider, thinks=thinks)
        self._server.dialects[self._model] = self._latest()
        call = reply.call
        call.adjustments.extend(notes)
        if self._settings.record_tokens:
            call.tokens.CopyFrom(records.token_record(completion, body, self._server.provider.constraint))
        stopped = "stop" in body and not (call.reply or call.tool_calls)
        cut = stopped or (call.finish_reason == "length" and bool(self._question.max_tokens))
        is_full = call.prompt_tokens + call.completion_tokens >= self._server.context_of(self._model)
        again = cut and not used.thinks and self._dialect.gives_room(self._settings)
        return replace(reply, fills_context=is_full and call.finish_reason == "length"), again

    def _makes_room(self, reply: Reply, earlier: Sequence[ModelCall]) -> bool:
        """A server may have a small limit of its own for a request that gives none.

        Twice that is asked for, or half of the way to a limit that the server has refused.
        """
        length, is_fixed = _length(reply.call), self._question.max_tokens or self._settings.max_tokens
        if reply.call.finish_reason != "length" or is_fixed or reply.fills_context or length >= _MOST_TOKENS:
            return False
        if earlier and length < _GROWTH * _length(earlier[-1]):
            return False
        room = min(max(2 * length, _LEAST_TOKENS), _MOST_TOKENS, (length + self._refused_room) // 2)
        self._question = replace(self._question, room=room)
        return room > max(_GROWTH * length, length + 1)

    def _limit(self, reply: Reply) -> str:
        if reply.fills_context:
            return "the end of the model's context"
        if tokens := self._settings.max_tokens:
            return f"model.max_tokens, which is {tokens:,}"
        if tokens := self._question.max_tokens:
            return f"a limit of {tokens:,} tokens, which model.max_tokens replaces"
        return f"the server's own limit of about {_length(reply.call):,} tokens"

    async def _complete(self, tries: Persistence) -> tuple[wire.Completion, dict[str, Any], list[str]]:
        while True:
            self._dialect = self._latest()
            body, notes = self._dialect.body(self._model, self._settings, self._question)
            request = functools.partial(self._send, body)
            try:
                try:
                    return await tries.send(request), body, notes
                except Refusal as refusal:
                    if refusal.kind not in (Kind.INVALID, Kind.BROKEN, Kind.SILENT) or self._next(
                        refusal, body
                    ):
                        raise
                    return await tries.settle(refusal, request, self._send_trivial), body, notes
            except Refusal as refusal:
                if not (changed := self._next(refusal, body)):
                    raise
                self._dialect = changed
                RETRIES.inc()

    async def _send(self, body: dict[str, Any]) -> wire.Completion:
        try:
            return await self._server.complete(body)
        except Refusal as refusal:
            if refusal.kind == Kind.BROKEN and self._next(refusal, body):
                refusal.kind = Kind.INVALID  # A chat template's error comes as a 500, and no retry cures it.
            elif refusal.kind == Kind.INVALID and self._question.room and not self._next(refusal, body):
                raise _NoRoom from None
            raise

    async def _send_trivial(self) -> None:
        await self._send(self._dialect.body(self._model, self._settings, TRIVIAL)[0])

    def _next(self, refusal: Refusal, body: dict[str, Any]) -> Dialect | None:
        return self._dialect.after(refusal, body, self._settings, self._question)

    def _latest(self) -> Dialect:
        """With what other calls have learned meanwhile."""
        return self._dialect | self._server.dialects.get(self._model, self._dialect)


def _length(call: ModelCall) -> int:
    """In tokens. Some servers do not count them."""
    written = len(call.reply) + len(call.thinking) + sum(len(each.arguments) for each in call.tool_calls)
    return call.completion_tokens or written // 4
