"""A shadow gets a copy of each call. Its answer is stored beside the one that was used, and nobody waits for it."""

import asyncio
import contextlib
from collections import Counter as Tally
from collections.abc import Iterator

import nats.errors
from prometheus_client import Counter
from pydantic import BaseModel

from waystate.agent.answers import Response
from waystate.agent.requests import Request
from waystate.bus import payloads
from waystate.bus.abridging import Thread
from waystate.bus.calls import Caller
from waystate.bus.connection import Bus
from waystate.bus.layout import SHADOWS
from waystate.errors import WaystateError, one_line
from waystate.rpc import method_of
from waystate.spec import stored_spec
from waystate.system import pauses
from waystate.v1.operators_pb2 import StrategizeResponse, ValidateResponse

_CALLS = Counter("waystate_shadow_calls", "Copies of calls, by outcome.", ["operator", "variant", "outcome"])
_MAX_IN_FLIGHT = 256
_PATIENCE = 1


class Comparison(BaseModel):
    call: str
    """The episode's id, and after a slash the number of the event that holds the answer in use."""
    used: str
    shadow: str
    """The gist of each answer; for a shadow that failed, the error."""
    variant: str = ""
    """The shadow."""
    used_variant: str = ""


class Agreement(BaseModel):
    operator: str
    variant: str
    agreed: int = 0
    differed: int = 0
    failed: int = 0


class Shadows:
    def __init__(self, bus: Bus, caller: Caller) -> None:
        self._bus = bus
        self._caller = caller
        self._running: set[asyncio.Task[None]] = set()

    @contextlib.contextmanager
    def beside(
        self, request: Request, thread: Thread, variant: str, run_id: str
    ) -> Iterator[asyncio.Future[Response]]:
        """Set the future to the answer that is used."""
        used: asyncio.Future[Response] = asyncio.Future()
        if len(self._running) < _MAX_IN_FLIGHT:
            task = asyncio.create_task(self._compare(request, thread, variant, run_id, used))
            self._running.add(task)
            task.add_done_callback(self._running.discard)
        else:
            _CALLS.labels(method_of(request).operator, variant, "skipped").inc()
        try:
            yield used
        finally:
            used.cancel()

    def close(self) -> None:
        for task in self._running:
            task.cancel()

    async def _compare(
        self, request: Request, thread: Thread, variant: str, run_id: str, used: asyncio.Future[Response]
    ) -> None:
        try:
            with pauses.deadline(stored_spec(thread.spec).operator_timeout, alone=True):
                said, outcome = gist(await self._caller.call(request, variant, _PATIENCE, thread)), ""
        except (WaystateError, TimeoutError) as error:
            said, outcome = one_line(error) or "no answer in time", "failed"
        answer = await asyncio.shield(used)
        comparison = Comparison(
            call=request.call.id, used=gist(answer), shadow=said, used_variant=answer.origin.variant
        )
        operator, outcome = (
            method_of(request).operator,
            outcome or ("agreed" if said == comparison.used else "differed"),
        )
        if len(data := comparison.model_dump_json().encode()) > payloads.INLINE_BYTES:
            comparison.used = comparison.shadow = "(too long)"
            data = comparison.model_dump_json().encode()
        try:
            await self._bus.js.publish(f"waystate.shadow.{operator}.{variant}.{run_id}.{outcome}", data)
        except (nats.errors.Error, TimeoutError):
            outcome = "skipped"
        _CALLS.labels(operator, variant, outcome).inc()


def gist(response: Response) -> str:
    """The part of an answer that decides what the episode does next."""
    if isinstance(response, ValidateResponse):
        return f"k = {response.k}" if response.HasField("k") else "unreadable"
    if isinstance(response, StrategizeResponse):
        return "; ".join(strategy.text for strategy in response.strategies)
    values = [value for field, value in response.ListFields() if field.name != "origin"]
    return "; ".join(" ".join(str(value).split()) for value in values)


async def agreement(bus: Bus, run_id: str = "*") -> list[Agreement]:
    subjects = f"waystate.shadow.*.*.{run_id}.*"
    counts = (await bus.persist(lambda: bus.js.stream_info(SHADOWS, subjects))).state.subjects or {}
    tallies: dict[tuple[str, str], Tally[str]] = {}
    for subject, count in sorted(counts.items()):
        operator, variant, _, outcome = subject.split(".")[2:]
        tallies.setdefault((operator, variant), Tally())[outcome] += count
    return [Agreement(operator=name, variant=variant, **tally) for (name, variant), tally in tallies.items()]


async def differences(bus: Bus, operator: str, variant: str, limit: int) -> list[Comparison]:
    messages = await bus.read(SHADOWS, f"waystate.shadow.{operator}.{variant}.*.differed", limit)
    return [Comparison.model_validate_json(m.data).model_copy(update={"variant": variant}) for m in messages]
