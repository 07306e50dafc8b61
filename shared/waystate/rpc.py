"""The calls that services answer, taken from the descriptors. The embedded mode, gRPC and NATS all use them."""

import re
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from waystate.errors import BadInput
from waystate.v1 import gateway_pb2, operators_pb2, training_pb2

DEFAULT_VARIANT = "default"


@dataclass(frozen=True)
class Method:
    operator: str
    """Or whichever other service answers it."""
    service: str
    """The full name of the gRPC service."""
    name: str
    request: Any
    response: Any


def _described(module: ModuleType) -> list[Method]:
    return [
        Method(
            operator=service.name.removesuffix("Service").lower(),
            service=service.full_name,
            name=method.name,
            request=getattr(module, method.input_type.name),
            response=getattr(module, method.output_type.name),
        )
        for service in module.DESCRIPTOR.services_by_name.values()
        for method in service.methods
    ]


_METHODS = {
    method.request: method
    for module in (operators_pb2, training_pb2, gateway_pb2)
    for method in _described(module)
}
OPERATORS = list(dict.fromkeys(method.operator for method in _described(operators_pb2)))


def method_of(request: object) -> Method:
    return _METHODS[type(request)]


def methods_of(operator: str) -> list[Method]:
    return [method for method in _METHODS.values() if method.operator == operator]


def variant_name(text: str) -> str:
    """It ends up in subjects and in the names of Kubernetes objects."""
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,30}[a-z0-9])?", name := text.strip().lower()):
        raise BadInput("a variant's name has up to 32 letters, digits and inner hyphens, such as nli-2")
    return name
