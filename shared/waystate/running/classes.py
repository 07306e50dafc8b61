"""Classes that are passed from Python, where a spec has the name of an environment or an implementation."""

import os
from collections.abc import Mapping
from typing import Any

from waystate import plugins
from waystate.environments.interface import Environment
from waystate.errors import BadInput
from waystate.operators.base import Operator
from waystate.rpc import OPERATORS


class Classes:
    """Those of one call."""

    def __init__(self, server: str | None = None) -> None:
        self.found: dict[tuple[str, str], type] = {}
        """As `plugins.given` takes them."""
        self.server = server

    def named(self, value: Any, key: str = "") -> Any:
        """Settings, or lists of settings to vary, with a name in the place of each class and each `Path`."""
        if isinstance(value, Mapping):
            inside = "" if key in ("vary", "spec") else key  # Under these, a sweep has settings of its own.
            return {name: self.named(inner, f"{inside}.{name}".lstrip(".")) for name, inner in value.items()}
        if isinstance(value, list):
            return [self.named(inner, key) for inner in value]
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        return self._name(value, key) if isinstance(value, type) else value

    def _name(self, kind: type, key: str) -> str | dict[str, str]:
        name, operator = plugins.GIVEN + kind.__name__.lower(), key.removesuffix(".implementation")
        if key == "env" and issubclass(kind, Environment):
            place = ("environments", name)
        elif operator in OPERATORS and issubclass(kind, Operator):
            place = ("operators", f"{operator}.{name}")
        else:
            raise BadInput(
                f"{key} cannot be the class {kind.__name__}; give env a subclass of waystate.Environment, "
                "or an operator such as validator a subclass of waystate.Operator"
            )
        if self.server:
            raise BadInput(
                f"a class cannot be sent to the bus; install {kind.__name__} there, or leave out server"
            )
        if self.found.setdefault(place, kind) is not kind:
            raise BadInput(f"two classes for {key} are both named {kind.__name__}; rename one")
        return {"implementation": name} if key in OPERATORS else name
