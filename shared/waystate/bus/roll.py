"""Who is on the bus."""

import asyncio
import contextlib
import math
import os
import socket
from collections.abc import AsyncIterator, Callable
from importlib import metadata

import nats.errors
from nats.aio.msg import Msg
from pydantic import BaseModel, ValidationError

from waystate.bus.connection import Bus

_SUBJECT = "waystate.roll"
_ASK_EVERY = 0.25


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
    replicas: dict[tuple[str, str, int], Replica] = {}
    complete = asyncio.Event()

    async def note(message: Msg) -> None:
        with contextlib.suppress(ValidationError):  # With nobody there, NATS itself answers.
            replica = Replica.model_validate_json(message.data)
            replicas[replica.service, replica.host, replica.pid] = replica
        if until and until <= {service for service, _, _ in replicas}:
            complete.set()

    subscription = await bus.nats.subscribe(inbox := bus.nats.new_inbox(), cb=note)
    for _ in range(math.ceil(seconds / _ASK_EVERY)):  # Again and again, for those that are reconnecting.
        await bus.nats.publish(_SUBJECT, reply=inbox)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(complete.wait(), _ASK_EVERY)
            break
    await subscription.unsubscribe()
    return [replicas[key] for key in sorted(replicas)]
