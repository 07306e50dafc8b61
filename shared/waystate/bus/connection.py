"""A connection that outlasts the server, and the streams and buckets that waystate keeps on it."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import TypeVar
from urllib.parse import urlsplit

import nats.errors
from nats.aio.client import Client
from nats.js import api
from nats.js.errors import APIError, BucketNotFoundError, NoStreamResponseError, NotFoundError

from waystate import telemetry
from waystate.errors import BadInput, JournalFailure, Unavailable, one_line

T = TypeVar("T")

JOURNAL = "WAYSTATE_JOURNAL"
QUEUE = "WAYSTATE_QUEUE"
RUNNERS = "runners"
RUNS = "waystate-runs"
SUMMARIES = "waystate-summaries"
KEPT_PAYLOADS = "waystate-payloads"
CALL_PAYLOADS = "waystate-call-payloads"

LEASE_SECONDS = 5
"""How long an episode stays with a runner that has gone silent."""

_CONNECT_SECONDS = 3
_REQUEST_SECONDS = 3
_CALL_PAYLOAD_SECONDS = 3600
_CONSUMER_NOT_FOUND, _NO_MESSAGE, _NAME_IN_USE, _STREAM_NOT_FOUND = 10014, 10037, 10058, 10059
_FULL = (10023, 10077)


class Bus:
    def __init__(self, url: str, patience: float) -> None:
        self.address = _without_credentials(url)
        self.patience = patience
        """Seconds for which NATS may be away before a read or write of the stores fails."""
        self.nats = Client()
        self.js = self.nats.jetstream(timeout=_REQUEST_SECONDS)

    async def provision(self) -> None:
        """Create what is missing. What exists is left as its administrator has set it."""
        work = api.RetentionPolicy.WORK_QUEUE
        with _ignoring(_NAME_IN_USE):
            await self.js.add_stream(name=JOURNAL, subjects=["waystate.journal.*.*"])
        with _ignoring(_NAME_IN_USE):
            await self.js.add_stream(name=QUEUE, subjects=["waystate.queue.*"], retention=work)
        try:
            await self.js.consumer_info(QUEUE, RUNNERS)
        except NotFoundError:
            await self.js.add_consumer(
                QUEUE, durable_name=RUNNERS, ack_wait=LEASE_SECONDS, max_ack_pending=100_000
            )
        for bucket in (RUNS, SUMMARIES):
            with _ignoring(_NAME_IN_USE):
                await self.js.create_key_value(bucket=bucket)
        for bucket, ttl in ((KEPT_PAYLOADS, None), (CALL_PAYLOADS, _CALL_PAYLOAD_SECONDS)):
            with _ignoring(_NAME_IN_USE):
                await self.js.create_object_store(bucket, ttl=ttl)

    async def persist(self, request: Callable[[], Awaitable[T]]) -> T:
        """Make a JetStream request, and make it again for as long as the server is away or has lost its store."""
        give_up, lost_store = time.monotonic() + self.patience, False
        while True:
            try:
                if self.nats.is_connected:
                    if lost_store:
                        await self.provision()
                    return await request()
            except APIError as error:
                lost_store = error.err_code in (_STREAM_NOT_FOUND, _CONSUMER_NOT_FOUND)
                if not lost_store and (error.code != 503 or error.err_code in _FULL):
                    raise
            except (nats.errors.Error, TimeoutError) as error:
                lost_store = isinstance(error, NoStreamResponseError | BucketNotFoundError)
            if time.monotonic() > give_up or self.nats.is_closed:
                raise JournalFailure(f"NATS at {self.address} has not answered for {self.patience:g} s")
            await asyncio.sleep(0.1)

    async def last(self, stream: str, subject: str) -> api.RawStreamMsg | None:
        with _ignoring(_NO_MESSAGE):
            return await self.persist(lambda: self.js.get_msg(stream, subject=subject))
        return None

    async def scan(self, stream: str, subject: str, after: int = 0) -> AsyncIterator[api.RawStreamMsg]:
        """The messages stored so far. It needs no consumer, so a restart of the server cannot disturb it."""

        async def following() -> api.RawStreamMsg:
            return await self.js.get_msg(stream, seq=after + 1, subject=subject, next=True)

        with _ignoring(_NO_MESSAGE):
            while True:
                message = await self.persist(following)
                after = message.seq or 0
                yield message

    async def put(self, bucket: str, key: str, value: bytes) -> None:
        await self.persist(lambda: self.js.publish(f"$KV.{bucket}.{key}", value))

    async def get(self, bucket: str, key: str) -> bytes | None:
        entry = await self.last(f"KV_{bucket}", f"$KV.{bucket}.{key}")
        return entry.data if entry else None

    def entries(self, bucket: str, keys: str, after: int = 0) -> AsyncIterator[api.RawStreamMsg]:
        return self.scan(f"KV_{bucket}", f"$KV.{bucket}.{keys}", after)


@contextlib.asynccontextmanager
async def connect(url: str, name: str, patience: float = 60) -> AsyncIterator[Bus]:
    bus = Bus(url, patience)

    async def note(error: Exception) -> None:
        telemetry.log.debug("nats error", error=one_line(error))

    async def lost() -> None:
        if not bus.nats.is_closed:
            telemetry.log.info("lost nats", server=bus.address)

    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            await bus.nats.connect(
                url,
                name=f"waystate-{name}",
                error_cb=note,
                disconnected_cb=lost,
                allow_reconnect=False,  # Or nats-py would retry a wrong address for ever.
                max_reconnect_attempts=1,
                reconnect_time_wait=0.2,  # type: ignore[arg-type]
                ping_interval=5,
            )
    except (OSError, nats.errors.Error, ValueError) as error:
        cause = "it refused the credentials" if "uthorization" in str(error) else "nothing like it answers"
        raise Unavailable(
            f"cannot reach NATS at {bus.address}: {cause}; start it with `waystate up`, or fix --server"
        ) from None
    bus.nats.options.update(allow_reconnect=True, max_reconnect_attempts=-1)
    try:
        try:
            await bus.provision()
        except (nats.errors.Error, TimeoutError) as error:
            raise Unavailable(
                f"JetStream at {bus.address} is not working ({one_line(error, 100)}); start nats-server with -js"
            ) from None
        yield bus
    finally:
        with contextlib.suppress(OSError, nats.errors.Error):
            await asyncio.wait_for(bus.nats.close(), _REQUEST_SECONDS)


def _without_credentials(url: str) -> str:
    try:
        parts = urlsplit(url if "://" in url else f"nats://{url}")
        if parts.scheme in ("nats", "tls") and parts.hostname and parts.port != 0:
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    except ValueError:
        pass
    raise BadInput("--server must be a NATS URL, such as nats://127.0.0.1:4222")


@contextlib.contextmanager
def _ignoring(code: int) -> Iterator[None]:
    try:
        yield
    except APIError as error:
        if error.err_code != code:
            raise
