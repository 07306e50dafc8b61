"""Who is on the bus."""

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncIterator, Callable
from importlib import metadata

import nats.errors
from nats.aio.msg import Msg
from pydantic import BaseModel, ValidationError

from waystate.bus.connection import Bus

_SUBJECT = "waystate.roll"


class Replica(BaseModel):
    service: str
    host: str
    pid: int
    version: str
    address: str
    """Of its gRPC port, if it has one."""
    busy: int
    """Calls or episodes in hand."""


@contextlib.asynccontextmanager
async def present(bus: Bus, service: str, address: str, busy: Callable[[], int]) -> AsyncIterator[None]:
    version = metadata.version("waystate")

    async def answer(message: Msg) -> None:
        host, pid = socket.gethostname(), os.getpid()
        me = Replica(service=service, host=host, pid=pid, version=version, address=address, busy=busy())
        await message.respond(me.model_dump_json().encode())

    subscription = await bus.nats.subscribe(_SUBJECT, cb=answer)
    await bus.nats.flush()
    try:
        yield
    finally:
        with contextlib.suppress(nats.errors.Error):
            await subscription.unsubscribe()


async def call(bus: Bus, seconds: float = 0.5, until: frozenset[str] = frozenset()) -> list[Replica]:
    """The replicas that answer within `seconds`, or as soon as each service in `until` has."""
    replicas: list[Replica] = []
    subscription = await bus.nats.subscribe(inbox := bus.nats.new_inbox())
    try:
        await bus.nats.publish(_SUBJECT, reply=inbox)
        async with asyncio.timeout(seconds):
            async for message in subscription.messages:
                with contextlib.suppress(ValidationError):  # With nobody there, NATS itself answers.
                    replicas.append(Replica.model_validate_json(message.data))
                if until and until <= {replica.service for replica in replicas}:
                    break
    except TimeoutError:
        pass
    finally:
        await subscription.unsubscribe()
    return sorted(replicas, key=lambda replica: (replica.service, replica.host, replica.pid))
