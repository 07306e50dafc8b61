"""Finding out which services are on the bus: each replica answers a broadcast with a description of itself.

The bus also remembers each service that has been up, so that one which stops answering can be missed.
"""

import asyncio
import contextlib
import contextvars
import json
import math
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Set
from importlib import metadata

import nats.errors
from nats.aio.msg import Msg
from pydantic import BaseModel, ValidationError

from waystate.bus.connection import Bus
from waystate.bus.layout import ROUTES
from waystate.errors import WaystateError
from waystate.rpc import DEFAULT_VARIANT
from waystate.system.stalls import Stall

METRICS = contextvars.ContextVar("metrics", default="")
"""The address at which this process serves its metrics."""

_SUBJECT = "waystate.roll"
_MODEL_SUBJECT = "waystate.model_names"
_NAMING_SECONDS = 5
_ASK_EVERY = 0.25
_REMEMBER_SECONDS = 3


class Replica(BaseModel):
    service: str
    variant: str = DEFAULT_VARIANT
    host: str = socket.gethostname()
    pid: int = os.getpid()
    version: str = metadata.version("waystate")
    address: str = ""
    """Of its gRPC port, if it has one."""
    healthy: bool = True
    busy: int = 0
    """Calls, episodes or training runs in hand."""
    calls: int = 0
    errors: int = 0
    """Both since it started. A runner counts episodes, and those of them that failed."""
    recent_seconds: list[float] = []
    """What its last calls took."""
    metrics: str = ""
    stalls: list[Stall] = []
    """Of the runs that it has in hand."""

    @property
    def key(self) -> tuple[str, str, str, int]:
        return self.service, self.variant, self.host, self.pid


@contextlib.asynccontextmanager
async def announced(
    bus: Bus, describe: Callable[[], Replica], *, remember: bool = True
) -> AsyncIterator[None]:
    metrics = {"metrics": METRICS.get()}

    async def answer(message: Msg) -> None:
        await message.respond(describe().model_copy(update=metrics).model_dump_json().encode())

    subscription = await bus.nats.subscribe(_SUBJECT, cb=answer)
    await bus.nats.flush()
    if remember and (replica := describe()).variant == DEFAULT_VARIANT:
        with contextlib.suppress(WaystateError, nats.errors.Error, TimeoutError):  # The store may be full.
            await asyncio.wait_for(bus.put(ROUTES, f"expected.{replica.service}", b"1"), _REMEMBER_SECONDS)
    try:
        yield
    finally:
        with contextlib.suppress(nats.errors.Error):
            await subscription.unsubscribe()


@contextlib.asynccontextmanager
async def naming(bus: Bus, variant: str, names: Callable[[str], Awaitable[list[str]]]) -> AsyncIterator[None]:
    """A realizer tells which model it would use for a spec. Whoever submits a run may not be able to reach that."""

    async def answer(message: Msg) -> None:
        found = []
        with contextlib.suppress(WaystateError, TimeoutError):  # The run's episodes will report it.
            found = await asyncio.wait_for(names(message.data.decode(errors="replace")), _NAMING_SECONDS)
        await message.respond(json.dumps(found).encode())

    subscription = await bus.nats.subscribe(f"{_MODEL_SUBJECT}.{variant}", "realizer", answer)
    try:
        yield
    finally:
        with contextlib.suppress(nats.errors.Error):
            await subscription.unsubscribe()


async def model_names(bus: Bus, variant: str, spec: str) -> list[str]:
    try:
        reply = await bus.nats.request(f"{_MODEL_SUBJECT}.{variant}", spec.encode(), 2 * _NAMING_SECONDS)
    except nats.errors.Error:
        return []
    return list(json.loads(reply.data))


async def remembered(bus: Bus) -> list[str]:
    return [key.removeprefix("expected.") async for key in bus.keys(ROUTES, "expected.*")]


async def forget(bus: Bus, service: str = "*") -> None:
    await bus.purge(f"KV_{ROUTES}", f"$KV.{ROUTES}.expected.{service}")


def healthy(replicas: Iterable[Replica]) -> set[tuple[str, str]]:
    """Each service and variant that has a healthy replica."""
    return {(replica.service, replica.variant) for replica in replicas if replica.healthy}


async def replicas(
    bus: Bus, seconds: float = 0.5, until: Set[tuple[str, str]] = frozenset()
) -> list[Replica]:
    """The replicas that answer within `seconds`, or as soon as all of `until` are `healthy`."""
    found: dict[tuple[str, str, str, int], Replica] = {}
    complete = asyncio.Event()

    async def note(message: Msg) -> None:
        with contextlib.suppress(ValidationError):  # With nobody there, NATS itself answers.
            replica = Replica.model_validate_json(message.data)
            found[replica.key] = replica
        if until and until <= healthy(found.values()):
            complete.set()

    subscription = await bus.nats.subscribe(inbox := bus.nats.new_inbox(), cb=note)
    for _ in range(math.ceil(seconds / _ASK_EVERY)):  # Again and again, for those that are reconnecting.
        await bus.nats.publish(_SUBJECT, reply=inbox)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(complete.wait(), _ASK_EVERY)
            break
    await subscription.unsubscribe()
    return [found[key] for key in sorted(found)]


async def is_up(bus: Bus, service: str) -> bool:
    wanted = {(service, DEFAULT_VARIANT)}
    return wanted <= healthy(await replicas(bus, 1, wanted))
