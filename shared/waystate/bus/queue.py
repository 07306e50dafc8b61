"""Runs on the bus, and the queue of their episodes.

A run has at most `concurrency` episodes queued or running: whoever finishes episode i queues episode
i + concurrency. So the queue stays short, runs share the runners fairly, and a run needs no client.
"""

import asyncio
import itertools

from pydantic import BaseModel

from waystate.bus.connection import RUNS, Bus
from waystate.core.state import episode_id
from waystate.progress import episodes_of
from waystate.spec import Spec, stored_spec
from waystate.v1.trajectory_pb2 import Started


class RunEntry(BaseModel):
    cancelled: bool = False


async def submit(bus: Bus, spec: Spec, run_id: str) -> None:
    await bus.put(RUNS, run_id, RunEntry().model_dump_json().encode())
    first = itertools.islice(episodes_of(spec, run_id), spec.concurrency)
    await asyncio.gather(*(_enqueue(bus, started) for started in first))


async def enqueue_successor(bus: Bus, finished: Started) -> None:
    spec = stored_spec(finished.spec)
    if (index := finished.index + spec.concurrency) < spec.episodes:
        await _enqueue(
            bus, Started(run_id=finished.run_id, index=index, seed=spec.seed + index, spec=finished.spec)
        )


async def cancel(bus: Bus, run_id: str) -> None:
    await bus.put(RUNS, run_id, RunEntry(cancelled=True).model_dump_json().encode())


def trouble_subject(run_id: str) -> str:
    """Where a runner says that it can neither run an episode nor journal why. It needs no store."""
    return f"waystate.trouble.{run_id}"


async def entry(bus: Bus, run_id: str) -> RunEntry | None:
    stored = await bus.get(RUNS, run_id)
    return RunEntry.model_validate_json(stored) if stored else None


async def _enqueue(bus: Bus, started: Started) -> None:
    subject, headers = (
        f"waystate.queue.{started.run_id}",
        {"Nats-Msg-Id": episode_id(started.run_id, started.index)},
    )
    await bus.persist(lambda: bus.js.publish(subject, started.SerializeToString(), headers=headers))
