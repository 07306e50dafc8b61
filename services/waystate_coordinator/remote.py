"""Training on the bus: runners play the episodes, a learner makes the versions, and couriers deliver them."""

import asyncio
import time
from collections.abc import Mapping, Sequence

from waystate.bus import discovery, payloads
from waystate.bus.calls import Caller
from waystate.bus.connection import Bus
from waystate.bus.layout import SERVING
from waystate.bus.routing import Routed, Router
from waystate.errors import BadInput, Unavailable
from waystate.model import addresses, swapping
from waystate.operators.dispatch import Operators
from waystate.running.stages import StreamStage
from waystate.training import courier, metrics
from waystate.training.store import Entry, TrainingStore
from waystate.v1 import training_pb2 as messages
from waystate.v1.origin_pb2 import ModelCall, TokenRecord
from waystate.v1.trajectory_pb2 import Reset, Started

PATIENCE = 1800
"""Seconds for which a learner or a model server may be away. Either can take minutes to start."""

_POLL_SECONDS = 0.05
_CHECK_SECONDS = 5
_COURIER_SECONDS = 2


class BusStage(StreamStage):
    def __init__(self, bus: Bus, caller: Caller, router: Router) -> None:
        super().__init__(bus)
        self._caller = caller
        self._router = router

    def pin(self, started: Started) -> Operators:
        started.pins.CopyFrom(self._router.table.pins(f"{started.run_id}/{started.seed}"))
        return Routed(self._router, started)

    async def preview(self, started: Started) -> Reset:
        reset: Reset = (await self._caller.call(messages.PreviewRequest(started=started))).reset
        return reset


class BusWeights:
    def __init__(self, bus: Bus, caller: Caller, run_store: TrainingStore, entry: Entry) -> None:
        self._bus = bus
        self._caller = caller
        self._run_store = run_store
        self._kind = swapping.FULL * (entry.training.train.learner.weights == "full")
        self._serving = courier.Serving(base=entry.base, adapters={})
        self.frozen = entry.base
        if folder := entry.start if entry.frozen is None else entry.frozen:
            self.frozen = f"{courier.PREFIX}{run_store.id}-start"
            self._serving.adapters[self.frozen] = folder

    def name(self, version: int) -> str:
        return f"{courier.PREFIX}{self._run_store.id}-{self._kind}v{version}"

    async def update(self, batch: messages.Batch) -> Mapping[str, float]:
        if (size := batch.ByteSize()) > payloads.INLINE_BYTES:
            raise BadInput(
                f"one update has too many episodes to send to the learner "
                f"(their ids take {size:,} bytes); lower train.tasks"
            )
        fed, learner_seen = 0.0, time.monotonic()
        while not (stored := await self._run_store.version(batch.version)):
            if (now := time.monotonic()) - fed > _CHECK_SECONDS:
                # Again and again, which does nothing for as long as the first is not acknowledged.
                await self._bus.append(
                    f"waystate.feed.{self._run_store.id}.{batch.version}", batch.SerializeToString()
                )
                fed, learner_seen = now, now if await discovery.is_up(self._bus, "learner") else learner_seen
            if now - learner_seen > PATIENCE:
                raise Unavailable(
                    f"no learner has answered for {PATIENCE} s; start one with `waystate serve learner`, "
                    f"and then run `waystate train --resume {self._run_store.id} --server {self._bus.address}`"
                )
            await asyncio.sleep(_POLL_SECONDS)
        return stored.figures

    async def logprobs(
        self, version: int, samples: Sequence[TokenRecord], strength: float
    ) -> Sequence[float]:
        request = messages.LogprobsRequest(
            training=self._run_store.id, version=version, samples=samples, strength=strength
        )
        return list((await self._caller.call(request, patience=PATIENCE)).logprobs)

    async def publish(self, version: int, example: ModelCall, strength: float = 1) -> list[TokenRecord]:
        stored = await self._run_store.version(version)
        assert stored
        self._serving.adapters[self.name(version)] = stored.folder
        if stored.files:
            self._serving.files[self.name(version)] = addresses.to_serve(stored.files)
        await self._announce()
        request = messages.DeliverRequest(
            base=self._serving.base,
            adapter=self.name(version),
            messages=example.messages,
            choices=example.tokens.choices,
            strength=strength,
        )
        # At the very start, no server is more likely a mistake than an outage.
        give_up = time.monotonic() + (PATIENCE if version else _CHECK_SECONDS)
        while True:
            couriers = [
                replica
                for replica in await discovery.replicas(self._bus, 0.25)
                if replica.service == "courier"
            ]
            answers = await asyncio.gather(*(self._deliver(request, replica.variant) for replica in couriers))
            if samples := [sample for answer in answers for sample in answer]:
                return samples
            if time.monotonic() > give_up:
                raise Unavailable(
                    f"no model server on {self._bus.address} has {self._serving.base}; start `waystate serve model` "
                    "with that --model and this --server, or `waystate serve courier` beside each vLLM"
                )

    async def retire(self, below: int) -> None:
        self._serving.adapters.pop(self.name(below - 1), None)
        self._serving.files.pop(self.name(below - 1), None)
        await self._announce()
        await self._run_store.prune(below - 1)

    async def note(self, version: int, figures: Mapping[str, float]) -> None:
        metrics.record(figures)
        await self._run_store.note(version, figures)

    async def clear(self) -> None:
        await self._bus.purge(f"KV_{SERVING}", f"$KV.{SERVING}.{self._run_store.id}")

    async def _announce(self) -> None:
        await self._bus.put(SERVING, self._run_store.id, self._serving.model_dump_json().encode())

    async def _deliver(self, request: messages.DeliverRequest, courier_name: str) -> list[TokenRecord]:
        try:
            return list((await self._caller.call(request, courier_name, _COURIER_SECONDS)).samples)
        except Unavailable:  # It has gone since it answered.
            return []
