"""The answering side of a call over NATS."""

import asyncio
import base64
import contextlib
import functools
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from urllib.parse import quote

import nats.errors
from nats.aio.msg import Msg

from waystate.bus import album, calls, discovery, payloads
from waystate.bus.abridging import FORGOTTEN, Forgotten, Heard, Recall
from waystate.bus.connection import Bus
from waystate.bus.layout import CALL_PAYLOADS
from waystate.bus.replies import DELAYED, HEARTBEAT_SECONDS, STATUS, WORKING
from waystate.errors import WaystateError
from waystate.serving.servicer import Servicer
from waystate.system import pauses
from waystate.system.stalls import Stall

_Form = Callable[[str, bytes, Mapping[str, str]], Heard]
"""From the subject, body and headers of a message to the call that it stands for."""
_UNSENT = contextlib.suppress(nats.errors.Error)
"""The caller takes silence as a reason to ask again."""


class _Answerer:
    def __init__(self, bus: Bus, servicer: Servicer) -> None:
        self._bus = bus
        self._servicer = servicer
        self.recall = Recall()
        self._images = album.Receiver(bus)
        self.running: dict[str, asyncio.Task[None]] = {}
        self._paused: dict[str, str] = {}
        self._held_up: dict[str, str] = {}
        """By a pause or by a delay."""

    async def accept(self, form: _Form, message: Msg) -> None:
        # nats-py runs a subscription's callbacks one at a time, so this one only starts the work.
        if message.reply:
            self.running[message.reply] = asyncio.create_task(self._answer(form, message))

    async def abort(self, message: Msg) -> None:
        if task := self.running.pop(message.data.decode(errors="replace"), None):
            task.cancel()

    async def beat(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            self.recall.drop_old()
            self._images.drop_old()
            for inbox in list(self.running):
                paused, held_up = self._paused.get(inbox, ""), self._held_up.get(inbox, "")
                delayed = {DELAYED: quote(held_up)} if held_up != paused else {}
                await self.send(inbox, paused.encode(), {STATUS: WORKING} | delayed)

    async def send(self, inbox: str, body: bytes, headers: dict[str, str]) -> None:
        with _UNSENT:
            await self._bus.nats.publish(inbox, body, headers=headers or None)

    async def _answer(self, form: _Form, message: Msg) -> None:
        headers = message.headers or {}
        try:
            body = await payloads.unpack(self._bus, CALL_PAYLOADS, message.data, headers)
            heard = form(message.subject, body, headers)
            with (
                pauses.watched(functools.partial(self._paused.__setitem__, message.reply)),
                pauses.watched(functools.partial(self._held_up.__setitem__, message.reply), delays=True),
            ):
                response = await self._servicer.answer(
                    heard.method, heard.prefix + heard.request, headers, self._images.fetch
                )
            body, extra = self.recall.reply(heard, response)
            body, where = await payloads.pack(self._bus, CALL_PAYLOADS, body)
        except Forgotten:
            await self.send(message.reply, b"", {STATUS: FORGOTTEN})
        except album.Lost:
            await self.send(message.reply, b"", {STATUS: album.LOST})
        except WaystateError as error:
            spent = {calls.SPENT: base64.b64encode(error.spent).decode()} if error.spent else {}
            await self.send(message.reply, str(error).encode(), {STATUS: error.status} | spent)
        else:
            await self.send(message.reply, body, extra | where)
        finally:
            self.running.pop(message.reply, None)
            self._paused.pop(message.reply, None)
            self._held_up.pop(message.reply, None)


def described(servicer: Servicer, address: str = "", stalls: Iterable[Stall] = ()) -> discovery.Replica:
    return discovery.Replica(
        service=servicer.operator,
        variant=servicer.variant,
        address=address,
        busy=servicer.busy,
        calls=servicer.calls,
        errors=servicer.errors,
        recent_seconds=[round(seconds, 5) for seconds in servicer.recent_seconds],
        stalls=list(stalls),
    )


@contextlib.asynccontextmanager
async def answering(bus: Bus, servicer: Servicer, drain: float, address: str = "") -> AsyncIterator[None]:
    """Leaving stops taking calls, and gives those in hand `drain` seconds.

    With an `address`, which callers give in place of a variant, it answers only the calls that are meant for it.
    """
    answerer = _Answerer(bus, servicer)
    await bus.nats.subscribe(calls.abort_subject(servicer.operator), cb=answerer.abort)
    forms: dict[str, _Form] = {answerer.recall.subjects: answerer.recall.follow_up}
    for method in servicer.methods:
        subject = calls.call_subject(method, address or servicer.variant)
        forms[subject] = functools.partial(answerer.recall.whole, method)
        forms[f"{subject}.*"] = functools.partial(answerer.recall.named, method)
    subscriptions = [
        await bus.nats.subscribe(subject, servicer.operator, functools.partial(answerer.accept, form))
        for subject, form in forms.items()
    ]
    await bus.nats.flush()
    heart = asyncio.create_task(answerer.beat())
    try:
        yield
    finally:
        with contextlib.suppress(nats.errors.Error, TimeoutError):
            async with asyncio.timeout(2):
                await asyncio.gather(*(subscription.drain() for subscription in subscriptions))
        if answerer.running:
            await asyncio.wait(answerer.running.values(), timeout=drain)
        heart.cancel()
        for inbox, task in list(answerer.running.items()):
            task.cancel()
            await answerer.send(inbox, b"", {STATUS: "UNAVAILABLE"})
