"""One operator's methods, from bytes to bytes. gRPC and NATS both serve this class, and so behave alike."""

import asyncio
from collections.abc import Mapping

from google.protobuf.message import DecodeError

from waystate import telemetry
from waystate.dispatch import METHODS, Method, Operators
from waystate.errors import BadInput, DeadlineExceeded, Overloaded
from waystate.spec import Spec

_DEFAULT_SECONDS = Spec().operator_timeout


class Servicer:
    def __init__(self, operator: str, operators: Operators, limit: int) -> None:
        self.operator = operator
        self.methods = [method for method in METHODS.values() if method.operator == operator]
        self.busy = 0
        self._operators = operators
        self._limit = limit

    async def answer(
        self, method: Method, data: bytes, headers: Mapping[str, str], seconds: float | None
    ) -> bytes:
        if self.busy >= self._limit:
            raise Overloaded(f"this {self.operator} is already running {self._limit} calls")
        self.busy += 1
        try:
            with telemetry.served(f"{method.service}/{method.name}", headers):
                async with asyncio.timeout(seconds or _DEFAULT_SECONDS):
                    return (await self._operators.call(method.request.FromString(data))).SerializeToString()
        except DecodeError:
            raise BadInput(f"the request is not a {method.request.__name__}") from None
        except TimeoutError:
            raise DeadlineExceeded(
                f"the {self.operator} gave no answer in time; check it, or raise operator_timeout"
            ) from None
        finally:
            self.busy -= 1
