"""The streams and buckets that waystate keeps on JetStream.

WAYSTATE_JOURNAL        records, on the subject waystate.journal.RUN.INDEX
WAYSTATE_BACKLOG        episodes that wait for their run's turn
WAYSTATE_QUEUE          episodes that are running, or are about to
WAYSTATE_SHADOWS        the answers of shadow variants, for a week and up to 256 MiB
WAYSTATE_TRAININGS      training runs
WAYSTATE_FEED           the episode ids of each training update
waystate-runs           each run's spec and starts, and whether it was cancelled or stopped
waystate-keys           the run that belongs to each --key, and whether runners have read the backlog
waystate-summaries      each episode's summary
waystate-routes         the routing table's last 64 revisions, each canary's counts, and the expected services
waystate-training       each training run's state and figures
waystate-serving        the adapters that model servers should have loaded
waystate-payloads       records larger than 256 KiB, by hash
waystate-call-payloads  large calls, and the images of calls, for an hour
waystate-weights        the newest checkpoints of each training run
"""

import contextlib
import json

from nats.js import JetStreamContext, api
from nats.js.errors import APIError, NotFoundError

JOURNAL = "WAYSTATE_JOURNAL"
SHADOWS = "WAYSTATE_SHADOWS"

QUEUE = "WAYSTATE_QUEUE"
TRAININGS = "WAYSTATE_TRAININGS"
FEED = "WAYSTATE_FEED"
WORKERS = "workers"
"""The consumer of each of those three."""
BACKLOG = "WAYSTATE_BACKLOG"
WAITING = "waiting"
"""The backlog's consumer. Nothing is taken from it, so that it counts the backlog for an autoscaler."""

RUNS = "waystate-runs"
KEYS = "waystate-keys"
SUMMARIES = "waystate-summaries"
ROUTES = "waystate-routes"
TRAINING_STATES = "waystate-training"
SERVING = "waystate-serving"

KEPT_PAYLOADS = "waystate-payloads"
CALL_PAYLOADS = "waystate-call-payloads"
WEIGHTS = "waystate-weights"

LEASE_SECONDS = {QUEUE: 2, TRAININGS: 5, FEED: 5}
"""How long work stays with a service that has gone silent."""
MAX_QUEUED = 100_000

_NO_ROOM = (10005, 10023, 10047)
_SMALLEST_BYTES = 2**16
_HOUR = 3600
_WORK = api.RetentionPolicy.WORK_QUEUE
_STREAMS = [
    # Writes are told apart by the sequence that they expect, so the server need not remember ids for long.
    api.StreamConfig(JOURNAL, subjects=["waystate.journal.*.*"], duplicate_window=1),
    api.StreamConfig(SHADOWS, subjects=["waystate.shadow.>"], max_age=7 * 24 * _HOUR, max_bytes=2**28),
    api.StreamConfig(BACKLOG, subjects=["waystate.backlog.*.*"], retention=_WORK),
    api.StreamConfig(QUEUE, subjects=["waystate.queue.*.*"], retention=_WORK),
    api.StreamConfig(TRAININGS, subjects=["waystate.training.*.*"], retention=_WORK),
    api.StreamConfig(FEED, subjects=["waystate.feed.*.*"], retention=_WORK),
]
_HISTORY = {RUNS: 1, KEYS: 1, SUMMARIES: 1, ROUTES: 64, TRAINING_STATES: 1, SERVING: 1}
_LIFETIMES = {KEPT_PAYLOADS: None, CALL_PAYLOADS: _HOUR, WEIGHTS: None}


async def provision(js: JetStreamContext, replicas: int) -> None:
    """Create what is missing. What exists is left as its administrator has set it."""
    found = await _stream_names(js)
    for config in _STREAMS:
        if config.name not in found:
            await _add_stream(js, config.evolve(num_replicas=replicas))
    for bucket, history in _HISTORY.items():
        if f"KV_{bucket}" not in found:
            await js.create_key_value(bucket=bucket, history=history, replicas=replicas)
    for bucket, ttl in _LIFETIMES.items():
        if f"OBJ_{bucket}" not in found:
            await js.create_object_store(bucket, ttl=ttl, replicas=replicas)
    for stream in (*LEASE_SECONDS, BACKLOG):
        name = WAITING if stream == BACKLOG else WORKERS
        with contextlib.suppress(NotFoundError):
            await js.consumer_info(stream, name)
            continue
        await js.add_consumer(
            stream,
            durable_name=name,
            ack_wait=LEASE_SECONDS.get(stream),
            max_ack_pending=MAX_QUEUED,
            max_waiting=65_536,
        )


def label(stream: str) -> str:
    """A queue's name in metrics."""
    return stream.removeprefix("WAYSTATE_").lower()


async def _stream_names(js: JetStreamContext) -> list[str]:
    """They come in pages. Unlike a listing of their details, this does not wait for a node that is down."""
    names: list[str] = []
    while True:
        request = json.dumps({"offset": len(names)}).encode()
        page = await js._api_request("$JS.API.STREAM.NAMES", request)
        names += page["streams"] or ()
        if not page["streams"] or len(names) >= page["total"]:
            return names


async def _add_stream(js: JetStreamContext, config: api.StreamConfig) -> None:
    """NATS sets a stream's `max_bytes` aside when it is made, so a small store gets a smaller stream."""
    try:
        await js.add_stream(config)
    except APIError as error:
        short_of_room = error.err_code in _NO_ROOM and "insufficient" in (error.description or "")
        if not short_of_room or not config.max_bytes or config.max_bytes <= _SMALLEST_BYTES:
            raise
        await _add_stream(js, config.evolve(max_bytes=config.max_bytes // 10))
