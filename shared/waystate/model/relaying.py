"""One call of somebody's own agent. Its reply stands, however short or odd."""

import copy
import functools
import itertools
import time
from collections.abc import Collection
from dataclasses import replace

from waystate.model import prices, records, refusals, wire
from waystate.model.controls import Fitted
from waystate.model.dialect import Dialect, Question, Request
from waystate.model.exchange import ASKED_AGAIN, Exchange
from waystate.model.records import Reply
from waystate.model.refusals import Kind, Refusal
from waystate.model.retrying import Persistence
from waystate.model.server import Server
from waystate.v1.origin_pb2 import Controls


class Relaying(Exchange):
    def __init__(self, server: Server, dialect: Dialect, question: Question, controls: Controls) -> None:
        if dialect.provider.name == "waystate":  # It describes the tools itself, and can then enforce a call.
            dialect = copy.copy(dialect)
            dialect.card = dialect.card.model_copy(update={"native_tools": True})
        super().__init__(server, dialect, question)
        self._controls = controls
        self._fitted = self._without(())

    async def reply(self) -> Reply:
        began = time.monotonic()
        reply, again = await self._attempt()
        if again:
            self._fitted, discarded = self._without(()), reply.call
            reply, _ = await self._attempt()
            prices.add(reply.call, [discarded])
            reply.call.adjustments.append("a stop string ended the model's thinking, so it was asked again")
        call = reply.call
        if ends := [call.reply.index(stop) for stop in self._question.stop if stop in call.reply]:
            call.reply, call.finish_reason = call.reply[: min(ends)], "stop"
            call.ClearField("tool_calls")  # They came after it.
            call.ClearField("attachment")  # It may hold the whole text.
        call.seconds = time.monotonic() - began
        return reply

    async def _attempt(self) -> tuple[Reply, bool]:
        """A reply, and whether a stop string ended the thinking of a model that was not known to think."""
        server, dialect = self._server, self._dialect
        with server.calling(self._settings, dialect.card.id) as tries:
            completion, request = await self._complete(tries)
        asked = replace(self._fitted.question, messages=self._question.messages)
        reply = records.read(completion, request, asked, dialect)[0]
        prices.charge(call := reply.call, completion, dialect.provider, server.url, self._settings.price)
        if tries.malformed:
            call.adjustments.append(ASKED_AGAIN)
        if call.thinking or call.thinking_tokens:
            self._let_think()
        is_stopped = "stop" in request.body and call.finish_reason == "stop"
        return reply, self._thinks and is_stopped and not (call.reply or call.tool_calls)

    def _let_think(self) -> None:
        """The agent's limit stays. Tokens that are recorded must not go on past a stop string."""
        self._server.thinkers.add(self._dialect.card.id)
        self._thinks = not self._settings.record_tokens

    def _without(self, refused: Collection[str]) -> Fitted:
        return Fitted(self._dialect, self._question, self._controls, refused, self._thinks)

    async def _complete(self, tries: Persistence) -> tuple[wire.Completion, Request]:
        """Leaves out as few of the doubtful things as the server will accept."""
        doubts = self._fitted.doubts
        for refused in (c for n in range(len(doubts) + 1) for c in itertools.combinations(doubts, n)):
            self._fitted = self._without(refused) if refused else self._fitted
            request = self._fitted.request(streams=self._server.streams)
            try:
                return await tries.send(functools.partial(self._send, request)), request
            except Refusal as refusal:
                cause = refusal
            if refusals.is_cut_off(cause):
                usage = wire.Usage(completion_tokens=self._fitted.question.max_tokens)
                return wire.Completion(choices=[wire.Choice(finish_reason="length")], usage=usage), request
            # Some servers count the limit into the prompt.
            may_fit = cause.kind == Kind.OVERFLOW and "limit" in doubts and "limit" not in refused
            if not (may_fit or cause.kind == Kind.INVALID):
                break
        return await self._settle(tries, request, cause)

    def _request(self, question: Question, *, streams: bool = False) -> Request:
        if question is self._question:
            return self._fitted.request(streams=streams)
        return super()._request(question, streams=streams)
