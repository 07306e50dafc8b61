"""The one way out of a sandbox for an agent that runs in it: to a single port on this machine's loopback."""

import asyncio
import contextlib
import inspect
import shlex
from collections.abc import AsyncIterator

from waystate.environments.sandbox import forwarder
from waystate.environments.sandbox.backend import Backend, Channel
from waystate.environments.sandbox.forwarder import CHUNK_BYTES, HEADER
from waystate.errors import BadInput, one_line

_MOST_CONNECTIONS = 64
_START_SECONDS = 30


@contextlib.asynccontextmanager
async def leading_to(port: int, backend: Backend) -> AsyncIterator[int]:
    """The port that stands for it in the sandbox."""
    channel = await backend.open(f"exec python3 -I -c {shlex.quote(inspect.getsource(forwarder))}", None)
    with contextlib.ExitStack() as stack:
        stack.callback(channel.close)
        async with asyncio.timeout(_START_SECONDS):
            said = await channel.reader.readline()
        if not said.strip().isdigit():
            raise BadInput(
                "an agent needs python3 in its sandbox in order to reach the gateway; add it to the image, or set "
                f"agent_options.sandbox=false: {one_line(said.decode(errors='replace'), 200)}"
            )
        stack.callback(asyncio.create_task(_serve(channel, port)).cancel)
        yield int(said)


async def _serve(channel: Channel, port: int) -> None:
    writers: dict[int, asyncio.StreamWriter] = {}
    tasks: set[asyncio.Task[None]] = set()

    async def pass_back(number: int, reader: asyncio.StreamReader) -> None:
        with contextlib.suppress(ConnectionError):
            while data := await reader.read(CHUNK_BYTES):
                await channel.write(HEADER.pack(number, len(data)) + data)
        with contextlib.suppress(ConnectionError):
            await channel.write(HEADER.pack(number, 0))

    try:
        with contextlib.suppress(asyncio.IncompleteReadError, OSError):
            while True:
                number, size = HEADER.unpack(await channel.reader.readexactly(HEADER.size))
                if (data := await channel.reader.readexactly(size)) and number not in writers:
                    if len(writers) >= _MOST_CONNECTIONS:
                        await channel.write(HEADER.pack(number, 0))
                        continue
                    reader, writers[number] = await asyncio.open_connection("127.0.0.1", port)
                    tasks.add(task := asyncio.create_task(pass_back(number, reader)))
                    task.add_done_callback(tasks.discard)
                if data:
                    with contextlib.suppress(ConnectionError):
                        writers[number].write(data)
                        await writers[number].drain()
                elif writer := writers.pop(number, None):
                    writer.close()
    finally:
        for writer in writers.values():
            writer.close()
        for task in tasks:
            task.cancel()
