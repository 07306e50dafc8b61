"""A server is called silent only while it sends nothing to anybody."""

import asyncio

from harness.support import eventually
from waystate.model.silence import Silence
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
    silent = "the model server at http://host/v1 is silent, as it was for 0.5 s before that"
    assert told == [silent, "", silent, ""]
