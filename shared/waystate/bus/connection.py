"""A connection that outlasts the server, and reads and writes of its stores that do too."""

import asyncio
import contextlib
import itertools
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import api
from nats.js.errors import APIError, BucketNotFoundError, NoStreamResponseError
from prometheus_client import Gauge
from pydantic_core import from_json

from waystate.bus import access, ending, layout
from waystate.bus.replies import NO_RESPONDERS, Replies
from waystate.errors import JournalFailure, Unavailable, one_line
from waystate.system import disk, pauses, telemetry

T = TypeVar("T")

EXPECTED = "Nats-Expected-Last-Subject-Sequence"
MAKE_ROOM = "run `waystate prune --days N`, or give NATS a larger disk and limit"

_CONNECTED = Gauge("waystate_nats_connected", "1 while this service has a connection to NATS.")
_CONNECT_SECONDS = 3
_REQUEST_SECONDS = 3
_ELECTION_SECONDS = 20
_READ_BATCH = 200  # Of the largest messages, that is less than a server lets wait for one client.
_CONSUMER_NOT_FOUND, _NO_MESSAGE, _STREAM_NOT_FOUND = 10014, 10037, 10059
_WRONG_LAST_SEQUENCE = 10071
_IN_FLIGHT = (10158, 10164)
"""From 2.11 on: a cluster has not yet agreed on a write that has the same id, or the same subject."""
_FULL, _NOT_STORED = (10002, 10023, 10047), 10077
_TRY_LATER = (429, 503)
_LEADERLESS = (10009, 10118, 10119)
"""The node has just ceased to lead, or the stream's or the consumer's nodes are out of its reach."""
_CUT_OFF_SECONDS = 12
"""Longer than an election, during which no node can use JetStream."""


class StoreFull(JournalFailure):
    pass


class Bus:
    def __init__(self, address: str, patience: float) -> None:
        self.address = address
        self.patience = patience
        """Seconds for which NATS may be away before a read or write of the stores fails."""
        self.waits_for_room = False
        """Whether a full store is waited out too."""
        self.nats = Client()
        self.js = self.nats.jetstream(timeout=_REQUEST_SECONDS)
        self.replies = Replies(self.nats)
        self._store: disk.Tree | None = None

    @property
    def clustered(self) -> bool:
        return "cluster" in self.nats._server_info

    @property
    def replicas(self) -> int:
        return 3 if self.clustered else 1

    async def provision(self) -> None:
        await layout.provision(self.js, self.replicas)

    async def sync(self) -> None:
        """Put on disk whatever JetStream has acknowledged, if this is the bus of `waystate up`.

        A single server acknowledges a message once it has written it to a file, so syncing its files is enough.
        Any other bus must have `sync_interval: always`. That syncs every write, and nats-server 2.9 lacks it.
        """
        if self._store:
            await self._store.sync()

    def find_store(self) -> None:
        """At each connection, since the next `up` on this port may have another home."""
        token = access.local_token(self.address)
        self._store = disk.Tree(Path(token.store)) if token else self._store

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
                if _is_full(error):
                    await self._await_room(error, give_up)
                    continue
                if not (lost_store or error.code in _TRY_LATER or error.err_code in _LEADERLESS):
                    raise
            except (nats.errors.Error, TimeoutError) as error:
                lost_store = isinstance(error, NoStreamResponseError | BucketNotFoundError)
            if time.monotonic() > give_up or self.nats.is_closed:
                raise JournalFailure(f"NATS at {self.address} has not answered for {self.patience:g} s")
            await asyncio.sleep(0.1)

    async def _await_room(self, error: APIError, give_up: float) -> None:
        full = f"the store at {self.address} is full ({error.description}); {MAKE_ROOM}"
        if not self.waits_for_room or time.monotonic() > give_up:
            raise StoreFull(full) from None
        (pause := pauses.Pause()).set(full)
        try:
            await asyncio.sleep(1)
        finally:
            pause.end()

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

    async def ahead(self, stream: str, subject: str, after: int, most: int) -> list[api.RawStreamMsg]:
        """The first messages of `scan`, in one round trip. Where other subjects lie between them, fewer than `most`."""
        firsts = [anext(self.scan(stream, subject, after + skipped), None) for skipped in range(most)]
        found = itertools.takewhile(bool, await asyncio.gather(*firsts))
        return list({message.seq: message for message in found if message}.values())

    async def read(
        self, stream: str, subject: str, limit: int | None = None, *, headers_only: bool = False
    ) -> list[Msg]:
        """As `scan`, but far quicker where there are many.

        It needs a consumer, which a cluster may place on a node that is down. That costs seconds.
        """

        async def attempt() -> list[Msg]:
            async with self._consumer(stream, subject, headers_only) as info:
                found: list[Msg] = []
                subscription = await self.js.pull_subscribe_bind(info.name, stream)
                try:
                    wanted = min(stored := info.num_pending or 0, limit or stored)
                    while len(found) < wanted:
                        found += await subscription.fetch(min(_READ_BATCH, wanted - len(found)), 1)
                finally:
                    await subscription.unsubscribe()
                return found

        return await self.persist(attempt)

    async def subjects(self, stream: str, pattern: str) -> AsyncIterator[str]:
        """Those that hold a message. The server gives them in pages of 100,000."""
        offset, total = 0, 1
        while offset < total:
            page = await self._page_of_subjects(stream, pattern, offset)
            if not (found := page["state"].get("subjects")):
                return
            offset, total = offset + len(found), page["total"]
            for subject in found:
                yield subject

    async def keys(self, bucket: str, pattern: str) -> AsyncIterator[str]:
        async for subject in self.subjects(f"KV_{bucket}", f"$KV.{bucket}.{pattern}"):
            yield subject.removeprefix(f"$KV.{bucket}.")

    async def count_keys(self, bucket: str, pattern: str) -> int:
        """It asks for a page of them past the last, which has the total and nothing else."""
        return int((await self._page_of_subjects(f"KV_{bucket}", f"$KV.{bucket}.{pattern}", 2**40))["total"])

    async def _page_of_subjects(self, stream: str, pattern: str, offset: int) -> dict[str, Any]:
        request = json.dumps({"subjects_filter": pattern, "offset": offset}).encode()
        return await self.persist(lambda: self.js._api_request(f"$JS.API.STREAM.INFO.{stream}", request))

    async def publish(self, subject: str, data: bytes, headers: dict[str, str]) -> int:
        """As `js.publish`, with the same errors, at less cost. Returns the sequence number."""
        reply, _ = await self.replies.to(subject, data, headers)
        if reply is None:
            raise nats.errors.TimeoutError
        if reply.headers and NO_RESPONDERS in reply.headers:
            raise NoStreamResponseError
        if "error" in (acknowledgement := from_json(reply.data)):
            raise APIError.from_error(acknowledgement["error"])
        return int(acknowledgement["seq"])

    async def append(self, subject: str, data: bytes, after: int = 0) -> bool:
        return bool(await self.write(subject, data, after))

    async def write(
        self, subject: str, data: bytes, after: int, headers: Mapping[str, str] | None = None
    ) -> int | None:
        """Store it only if the subject's last message is `after`; for 0, only if it has none.

        Returns its sequence number. None may also mean that this very write was stored, and its acknowledgement lost.
        """
        expecting = {**(headers or {}), EXPECTED: str(after)}

        async def attempt() -> int | None:
            try:
                return await self.publish(subject, data, expecting)
            except APIError as error:
                if error.err_code == _WRONG_LAST_SEQUENCE:
                    return None
                if error.err_code not in _IN_FLIGHT:
                    raise
            last = await self.last(await self.js.find_stream_name_by_subject(subject), subject)
            if last and last.seq != after:
                return None
            raise TimeoutError  # The write that is in flight may yet fail.

        return await self.persist(attempt)

    async def remove(self, stream: str, sequence: int) -> None:
        """Prefer it to `purge`, after which nats-server 2.9 still counts the bytes, and its consumers skip entries."""
        request = json.dumps({"seq": sequence, "no_erase": True}).encode()
        try:
            await self.persist(lambda: self.js._api_request(f"$JS.API.STREAM.MSG.DELETE.{stream}", request))
        except APIError:  # Servers have several ways to say that it was gone already.
            with _ignoring(_NO_MESSAGE):
                await self.persist(lambda: self.js.get_msg(stream, sequence))
                raise

    async def purge(self, stream: str, subject: str, keep: int | None = None) -> None:
        await self.persist(lambda: self.js.purge_stream(stream, subject=subject, keep=keep))

    async def put(self, bucket: str, key: str, value: bytes) -> None:
        await self.persist(lambda: self.js.publish(f"$KV.{bucket}.{key}", value))

    async def get(self, bucket: str, key: str) -> bytes | None:
        entry = await self.last(f"KV_{bucket}", f"$KV.{bucket}.{key}")
        return entry.data if entry else None

    async def change(self, bucket: str, key: str, edit: Callable[[bytes | None], bytes]) -> bytes:
        """Replace a value by what `edit` makes of it, with no other writer in between. Returns the result."""
        subject, written = f"$KV.{bucket}.{key}", None
        while True:
            entry = await self.last(f"KV_{bucket}", subject)
            old, revision = (entry.data, entry.seq or 0) if entry else (None, 0)
            if old is not None and old == written:
                return old
            written = edit(old)
            if written == old or await self.append(subject, written, revision):
                return written

    def entries(self, bucket: str, keys: str, after: int = 0) -> AsyncIterator[api.RawStreamMsg]:
        return self.scan(f"KV_{bucket}", f"$KV.{bucket}.{keys}", after)

    @contextlib.asynccontextmanager
    async def _consumer(
        self, stream: str, subject: str, headers_only: bool
    ) -> AsyncIterator[api.ConsumerInfo]:
        config = api.ConsumerConfig(
            filter_subject=subject,
            ack_policy=api.AckPolicy.NONE,
            headers_only=headers_only,
            inactive_threshold=10,
            mem_storage=True,
            num_replicas=1,
        )
        info = await self.js.add_consumer(stream, config)
        yield info
        await self.js.delete_consumer(stream, info.name)


@contextlib.asynccontextmanager
async def connect(url: str, name: str, patience: float = 60) -> AsyncIterator[Bus]:
    """`url` may list the servers of a cluster, with commas between them, or name a Helm release."""
    async with access.way_to(url) as (address, options):
        await _open(bus := Bus(address, patience), name, options)
        watching = [asyncio.create_task(_leave_cut_off_node(bus))] if bus.clustered else []
        try:
            await _prepare(bus)
            async with bus.replies.listening():
                yield bus
        finally:
            await ending.end(watching)
            with contextlib.suppress(OSError, nats.errors.Error):
                await asyncio.wait_for(bus.nats.close(), _REQUEST_SECONDS)


async def _open(bus: Bus, name: str, options: dict[str, Any]) -> None:
    async def note(error: Exception) -> None:
        telemetry.log.debug("nats error", error=one_line(error))

    async def lost() -> None:
        if not bus.nats.is_closed:
            telemetry.log.info("lost nats", server=bus.address)

    async def back() -> None:
        bus.find_store()

    urls = options["servers"]
    bus.find_store()
    try:
        async with asyncio.timeout(_CONNECT_SECONDS * len(urls)):
            await bus.nats.connect(
                name=f"waystate-{name}",
                error_cb=note,
                disconnected_cb=lost,
                reconnected_cb=back,
                allow_reconnect=len(urls) > 1,
                max_reconnect_attempts=1,  # Or nats-py would retry a wrong address for ever.
                reconnect_time_wait=0.2,  # type: ignore[arg-type]
                ping_interval=5,
                **options,
            )
    except (OSError, nats.errors.Error, ValueError) as error:
        cause = access.explain(bus.nats.last_error or error, bus.nats._server_info)
        raise Unavailable(f"cannot reach NATS at {bus.address}: {cause}") from None
    bus.nats.options.update(allow_reconnect=True, max_reconnect_attempts=-1)
    _CONNECTED.set_function(lambda: bus.nats.is_connected)


async def _prepare(bus: Bus) -> None:
    give_up = time.monotonic() + (_ELECTION_SECONDS if bus.clustered else 1)
    while True:
        try:
            return await bus.provision()
        except (nats.errors.Error, TimeoutError) as error:
            if isinstance(error, APIError) and _is_full(error):
                raise StoreFull(
                    f"NATS at {bus.address} has no room for waystate's streams ({error.description}); "
                    "give it a larger disk and limit"
                ) from None
            if time.monotonic() > give_up:
                cure = "a cluster needs three nodes" if bus.clustered else "start nats-server with -js"
                raise Unavailable(
                    f"JetStream at {bus.address} is not working ({one_line(error, 100)}); {cure}"
                ) from None
        await asyncio.sleep(0.2)


async def _leave_cut_off_node(bus: Bus) -> None:
    """A node that has lost the others keeps its clients, though it can do nothing for them."""
    worked = time.monotonic()
    while True:
        await asyncio.sleep(_REQUEST_SECONDS)
        with contextlib.suppress(nats.errors.Error, TimeoutError):
            await bus.js._api_request("$JS.API.STREAM.NAMES", b'{"subject": "waystate.queue.*.*"}')
            worked = time.monotonic()
        if time.monotonic() - worked > _CUT_OFF_SECONDS:
            telemetry.log.info("trying another node", server=bus.address)
            await bus.nats.force_reconnect()
            worked = time.monotonic()


def _is_full(error: APIError) -> bool:
    """A store that is shutting down also fails to store."""
    return error.err_code in _FULL or (
        error.err_code == _NOT_STORED and "closed" not in (error.description or "")
    )


@contextlib.contextmanager
def _ignoring(code: int) -> Iterator[None]:
    try:
        yield
    except APIError as error:
        if error.err_code != code:
            raise
