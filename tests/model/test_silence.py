"""A server is called silent only while it sends nothing to anybody."""

import asyncio
import contextlib
import threading
import time

from fakes.model import Events
from harness.support import eventually
from waystate.model.silence import Silence
from waystate.model.transport import Transport
from waystate.system import pauses


async def test_a_long_wait_is_no_silence_once_the_server_answers_another_request():
    silence, told = Silence("http://host/v1"), []

    async def answer_others():
        while True:
            silence.heard()
            await asyncio.sleep(0)

    with pauses.watched(told.append, delays=True), silence.awaited(timeout=2.5):
        await eventually(lambda: told)
        answering = asyncio.create_task(answer_others())
        await eventually(lambda: "" in told)
        answering.cancel()
        await eventually(lambda: told[-1])
    silent = "the model server at http://host/v1 is slow or has hung; a call has been out for over 0.5 s"
    assert told == [silent, "", silent, ""]


async def test_a_stream_is_silent_only_until_its_next_piece_comes(model):
    told, goes_on = [], threading.Event()

    class Halting(Events):
        def frames(self):
            goes_on.wait(60)
            while told[-1]:
                yield b": still here\n\n"
                time.sleep(0.05)
            yield from super().frames()

    piece = {"choices": [{"index": 0, "delta": {"content": "Hi"}, "finish_reason": "stop"}]}
    model.answer = lambda _: (200, Halting([piece, "data: [DONE]"]))
    async with contextlib.aclosing(Transport(model.url, [])) as transport:
        with pauses.watched(told.append, delays=True):
            sending = asyncio.create_task(
                transport.send("chat", {}, "chat/completions", {"stream": True}, 10)
            )
            await eventually(lambda: told)
            goes_on.set()
            assert "Hi" in str(await asyncio.wait_for(sending, 30))
