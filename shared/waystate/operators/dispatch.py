"""From a request message to the installed operator that answers it. The embedded mode, gRPC and NATS all end here."""

import functools
from collections.abc import Awaitable
from typing import NamedTuple, Protocol

from waystate import images, plugins
from waystate.agent.answers import Response
from waystate.agent.requests import Request
from waystate.errors import BadInput, WaystateError, one_line
from waystate.model import prompts
from waystate.model.client import ModelClient, recorded
from waystate.operators.base import Operator, source_of
from waystate.rpc import Method, method_of
from waystate.spec import Spec, stored_spec
from waystate.spec.sections import OperatorSpec
from waystate.system import telemetry
from waystate.v1.operators_pb2 import StrategizeResponse
from waystate.v1.origin_pb2 import ModelCall, Origin


class Operators(Protocol):
    def call(self, request: Request, spec: str) -> Awaitable[Response]:
        """The operator finds `spec` in `request.call.spec`, whatever was there."""


def check_operators(spec: Spec) -> None:
    """Refuse an implementation that is not installed here, or a prompt that it cannot use."""
    for operator in spec.operators:
        check_operator(operator, spec)


def check_operator(operator: str, spec: Spec) -> None:
    settings = getattr(spec, operator)
    kind = _installed(operator, settings.implementation)
    kind.check(spec)
    _check_prompts(operator, kind, settings)


def template(operator: str, name: str, spec: Spec) -> str:
    """The text of one of an operator's prompts, under this spec."""
    settings: OperatorSpec = getattr(spec, operator)
    _require_template(operator, kind := _installed(operator, settings.implementation), name)
    return source_of(kind, name, settings)


def _check_prompts(operator: str, kind: type[Operator], settings: OperatorSpec) -> None:
    for name, source in settings.prompts.items():
        _require_template(operator, kind, name)
        prompts.compiled(source)


def _require_template(operator: str, kind: type[Operator], name: str) -> None:
    if name not in kind.templates:
        raise plugins.unknown(f"prompt of the {operator}", name, list(kind.templates))


class _Choice(NamedTuple):
    kind: type[Operator]
    implementation: str
    version: str
    span_attributes: telemetry.Attributes


def _choice(operator: str, spec: str) -> _Choice:
    settings = getattr(stored_spec(spec), operator)
    kind = _installed(operator, name := settings.implementation)
    _check_prompts(operator, kind, settings)
    version = plugins.version("operators", f"{operator}.{name}")
    return _Choice(kind, name, version, telemetry.STEP | {"waystate.implementation": name})


class Dispatcher:
    def __init__(self, models: ModelClient) -> None:
        self._models = models
        self._instances: dict[type[Operator], Operator] = {}
        self._choice = functools.lru_cache(maxsize=256)(_choice)

    async def call(self, request: Request, spec: str | None = None) -> Response:
        """Without `spec`, the request has its own."""
        method = method_of(request)
        request.call.spec = spec = request.call.spec if spec is None else spec
        kind, implementation, version, attributes = self._choice(method.operator, spec)
        given = {image.sha256: image for image in request.call.images}
        if given:
            images.fill(request, given)
        with telemetry.span(f"{method.operator}.{method.name}", attributes), recorded() as calls:
            try:
                response = await self._answer(kind, method, request)
            except WaystateError as error:
                error.spent = _spent(method.operator, calls)
                raise
        if calls:
            _complete_origin(response, calls)
        if given:
            images.strip(response, given)
        origin = response.origin
        origin.operator, origin.implementation, origin.version = method.operator, implementation, version
        return response

    async def _answer(self, kind: type[Operator], method: Method, request: Request) -> Response:
        if not hasattr(kind, method.name.lower()):
            raise BadInput(f"{kind.__name__} has no method {method.name.lower()}, which this agent needs")
        try:
            if kind not in self._instances:
                self._instances[kind] = kind(self._models)
            response: Response = await getattr(self._instances[kind], method.name.lower())(request)
            if type(response).__name__ != method.response.__name__:
                raise TypeError(f"it must return a {method.response.__name__}")
        except WaystateError:
            raise
        except Exception as error:
            telemetry.log.exception("operator failed", call=request.call.id)
            said = f"{type(error).__name__}: {one_line(error)}"
            raise WaystateError(f"the {method.operator} {kind.__name__} failed: {said}") from error
        return response


def _complete_origin(response: Response, made: list[ModelCall]) -> None:
    """The calls that were made are journalled, whether or not the operator reports them."""
    if isinstance(response, StrategizeResponse) and any(s.HasField("call") for s in response.strategies):
        return  # Each goes to the episodes that are given its strategy.
    if (reported := list(response.origin.calls)) != made:
        origin = Origin(calls=[*made, *(call for call in reported if call not in made)])
        del response.origin.calls[:]
        response.origin.calls.extend(origin.calls)


def _spent(operator: str, calls: list[ModelCall]) -> bytes:
    """Without their text, so that it fits in a header on the bus."""
    origin = Origin(operator=operator, calls=calls)
    for call in origin.calls:
        for name in ("messages", "reply", "thinking", "tokens", "tools", "tool_calls", "attachment"):
            call.ClearField(name)
    return origin.SerializeToString() if calls else b""


def _installed(operator: str, implementation: str) -> type[Operator]:
    entries = plugins.installed("operators")
    if f"{operator}.{implementation}" not in entries and not plugins.is_given(implementation):
        known = [name.partition(".")[2] for name in entries if name.startswith(f"{operator}.")]
        raise plugins.unknown(f"{operator} implementation", implementation, known)
    kind: type[Operator] = plugins.given_or_installed("operators", f"{operator}.{implementation}")
    return kind
