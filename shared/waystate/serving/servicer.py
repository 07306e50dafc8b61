"""One service's methods, from bytes to bytes. gRPC and NATS both serve this class, and so behave alike."""

import contextlib
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from google.protobuf.message import DecodeError, Message
from prometheus_client import Counter, Gauge, Histogram

from waystate.errors import BadInput, Overloaded, WaystateError, one_line
from waystate.rpc import DEFAULT_VARIANT, Method, methods_of
from waystate.system import telemetry

_LABELS = ["operator", "variant", "method"]
_CALLS = Counter("waystate_operator_calls", "Calls, by gRPC status.", [*_LABELS, "status"])
_SECONDS = Histogram(
    "waystate_operator_call_seconds", "Calls.", _LABELS, buckets=(0.001, 0.01, 0.1, 0.3, 1, 3, 10, 30, 100)
)
_BUSY = Gauge("waystate_operator_busy", "Calls in hand.", ["operator", "variant"])
_RECENT_CALLS = 200
_Complete = Callable[[Mapping[str, str], Any], Awaitable[None]]
"""Given its headers, puts into a request what has travelled beside it."""
_UNTRACED = ("gateway", "episode")
"""These only pass on what an own agent asks, with a pulse each second. The runner traces what comes of it."""


class Servicer:
    def __init__(
        self,
        operator: str,
        call: Callable[[Any], Awaitable[Message]],
        limit: int,
        variant: str = DEFAULT_VARIANT,
    ) -> None:
        self.operator = operator
        self.variant = variant
        self.methods = methods_of(operator)
        self.busy = self.calls = self.errors = 0
        self.recent_seconds: deque[float] = deque(maxlen=_RECENT_CALLS)
        self._call = call
        self._limit = limit
        _BUSY.labels(operator, variant).set_function(lambda: self.busy)
        self._answered = {
            m.name: (
                _CALLS.labels(operator, variant, m.name, "OK"),
                _SECONDS.labels(operator, variant, m.name),
            )
            for m in self.methods
        }

    async def answer(
        self, method: Method, data: bytes, headers: Mapping[str, str], complete: _Complete | None = None
    ) -> bytes:
        """The caller keeps the deadline, and cancels."""
        if self.busy >= self._limit:
            _CALLS.labels(self.operator, self.variant, method.name, Overloaded.status).inc()
            raise Overloaded(f"this {self.operator} is already running {self._limit} calls")
        self.busy += 1
        began = time.monotonic()
        try:
            name, is_traced = f"{method.service}/{method.name}", self.operator not in _UNTRACED
            with telemetry.served(name, headers) if is_traced else contextlib.nullcontext():
                request = _parsed(method, data)
                if complete:
                    await complete(headers, request)
                response = await self._explained(method, request)
        except BaseException as error:
            self.errors += isinstance(error, WaystateError)
            _CALLS.labels(
                self.operator, self.variant, method.name, getattr(error, "status", "CANCELLED")
            ).inc()
            raise
        finally:
            self.busy -= 1
            self.calls += 1
        self.recent_seconds.append(seconds := time.monotonic() - began)
        count, histogram = self._answered[method.name]
        count.inc()
        histogram.observe(seconds)
        return response.SerializeToString()

    async def _explained(self, method: Method, request: Message) -> Message:
        try:
            return await self._call(request)
        except WaystateError:
            raise
        except Exception as error:
            telemetry.log.exception("call failed", method=method.name)
            raise WaystateError(
                f"the {self.operator} failed: {type(error).__name__}: {one_line(error)}"
            ) from error


def _parsed(method: Method, data: bytes) -> Any:
    try:
        return method.request.FromString(data)
    except DecodeError:
        raise BadInput(f"the request is not a {method.request.__name__}") from None
