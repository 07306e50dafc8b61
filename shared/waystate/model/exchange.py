"""One question to one model, put as often as it takes to get a whole reply."""

import contextlib
import functools
import time
from collections.abc import Sequence
from dataclasses import replace

from waystate.errors import BadInput, CallFailure, ContextOverflow
from waystate.model import prices, records, wire
from waystate.model.dialect import Dialect, Question, Request
from waystate.model.records import Reply
from waystate.model.refusals import Kind, Refusal
from waystate.model.retrying import RETRIES, Persistence, Unanswered
from waystate.model.server import CURE, Server
from waystate.v1.origin_pb2 import ChatMessage, ModelCall
from waystate.v1.world_pb2 import Tool

_BRIEF, _OK = ChatMessage(role="system", content="Be brief."), ChatMessage(role="user", content="Say OK.")
TRIVIAL = Question([_OK], 0, 16)
ASKED_AGAIN = "a tool call that the server could not read was asked for again"
_LEAST_TOKENS, _MOST_TOKENS = 2048, 262_144
_GROWTH = 1.05


class _NoRoom(Exception):
    """The server refuses the larger limit that was asked for."""


class Exchange:
    def __init__(self, server: Server, dialect: Dialect, question: Question) -> None:
        self._server, self._dialect, self._settings = server, dialect, dialect.settings
        if self._settings.record_tokens and not dialect.can.token_ids:
            raise BadInput(f"{server.url} returns no token ids; use vLLM, or unset model.record_tokens")
        self._question = question
        self._refused_room = 2 * _MOST_TOKENS
        self._thinks = False
        if dialect.can.thinks or dialect.card.id in server.thinkers:
            self._let_think()

    async def reply(self) -> Reply:
        """The last reply, even if it was cut off, or the model never got past its thinking."""
        try:
            return await self._reply()
        except Unanswered:
            # A stream would have shown the model writing, and a thinker fills a small limit in any case.
            is_limited = self._question.max_tokens or self._settings.max_tokens
            if is_limited or self._thinks or self._server.transport.has_streamed:
                raise
            # If the same prompt fills a small limit at once, the server is well, and the model just does not stop.
            self._question = replace(self._question, room=TRIVIAL.max_tokens)
            with contextlib.suppress(_NoRoom):
                if (reply := (await self._attempt())[0]).call.finish_reason == "length":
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
        prices.add(reply.call, discarded)
        return reply

    async def _attempt(self) -> tuple[Reply, bool]:
        """A reply, and whether it has just shown that the model needs room to think."""
        with self._server.calling(self._settings, self._dialect.card.id) as tries:
            completion, request = await self._complete(tries)
        reply, thinks = records.read(completion, request, self._question, self._dialect)
        prices.charge(
            call := reply.call, completion, self._dialect.provider, self._server.url, self._settings.price
        )
        stopped = "stop" in request.body and not (call.reply or call.tool_calls)
        cut = stopped or (call.finish_reason == "length" and bool(self._question.max_tokens))
        if tries.malformed:
            call.adjustments.append(ASKED_AGAIN)
        if not thinks or self._thinks:
            return reply, False
        self._let_think()
        return reply, cut and self._thinks

    def _let_think(self) -> None:
        self._server.thinkers.add(self._dialect.card.id)
        if not (self._settings.max_tokens or self._settings.record_tokens):
            self._thinks, self._question = True, replace(self._question, max_tokens=None)

    def _makes_room(self, reply: Reply, earlier: Sequence[ModelCall]) -> bool:
        """A server may have a small limit of its own for a request that gives none.

        Twice that is asked for, or half of the way to a limit that the server has refused.
        """
        length, is_fixed = _length(reply.call), self._question.max_tokens or self._settings.max_tokens
        most = self._dialect.card.max_tokens or _MOST_TOKENS
        if reply.call.finish_reason != "length" or is_fixed or reply.fills_context or length >= most:
            return False
        if earlier and length < _GROWTH * _length(earlier[-1]):
            return False
        room = min(max(2 * length, _LEAST_TOKENS), most, (length + self._refused_room) // 2)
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

    async def _complete(self, tries: Persistence) -> tuple[wire.Completion, Request]:
        request = self._request(self._question, streams=self._server.streams)
        try:
            return await tries.send(functools.partial(self._send, request)), request
        except Refusal as refusal:
            if refusal.kind == Kind.INVALID and self._question.room:
                raise _NoRoom from None
            cause = refusal
        return await self._settle(tries, request, cause)

    async def _settle(
        self, tries: Persistence, request: Request, cause: Refusal
    ) -> tuple[wire.Completion, Request]:
        if cause.kind not in (Kind.INVALID, Kind.BROKEN, Kind.SILENT):
            raise cause
        send = functools.partial(self._send, request)
        try:
            return await tries.settle(cause, send, lambda: self._send(self._request(TRIVIAL))), request
        except CallFailure as failure:
            if isinstance(failure, Unanswered) or request.shape in self._server.answered:
                raise
            return await self._first_of_its_kind(tries, request, failure)

    async def _first_of_its_kind(
        self, tries: Persistence, request: Request, failure: CallFailure
    ) -> tuple[wire.Completion, Request]:
        """The server answers a trivial prompt, but has never taken a request like this one."""
        if "stream" in request.shape and not any("stream" in shape for shape in self._server.answered):
            with contextlib.suppress(Refusal):
                whole = self._request(self._question)
                completion = await tries.send(functools.partial(self._send, whole))
                self._server.streams = False
                return completion, whole
        # If it fails with a trivial prompt too, it would fail in every episode, so that refusal stops the run.
        chat = [_BRIEF, _OK, _BRIEF] if "aside" in request.shape else [_BRIEF, _OK]
        tools = [Tool(name="wait", description="Wait.")] if self._question.tools else []
        alike = replace(
            TRIVIAL, messages=chat, tools=tools, stop=self._question.stop, logprobs=self._question.logprobs
        )
        await tries.send(functools.partial(self._send, self._request(alike)))
        raise CallFailure(f"{failure}; {CURE}") if request.shape & {"image", "attachment"} else failure

    def _request(self, question: Question, *, streams: bool = False) -> Request:
        return self._dialect.request(question, thinks=self._thinks, streams=streams)

    async def _send(self, request: Request) -> wire.Completion:
        return await self._server.complete(self._dialect, request)


def _length(call: ModelCall) -> int:
    """In tokens. Some servers do not count them."""
    written = len(call.reply) + len(call.thinking) + sum(len(each.arguments) for each in call.tool_calls)
    return call.completion_tokens or written // 4
