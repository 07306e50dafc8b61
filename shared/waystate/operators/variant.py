"""One variant of an operator: the caller's spec, with the settings that this replica was started with on top."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from waystate.agent.answers import Response
from waystate.agent.requests import Request
from waystate.errors import BadInput, DeadlineExceeded
from waystate.operators.dispatch import Operators
from waystate.spec import NOT_FOR_THE_USER, Spec, confinement, merged, stored_spec
from waystate.system import pauses

_MODEL_KEYS = {"validator": "nli_model", "strategist": "encoder"}
"""Those that name a model for the operator to load itself."""


class Variant:
    def __init__(
        self, operator: str, name: str, settings: Mapping[str, Any], inner: Operators, root: Path | None
    ) -> None:
        if stray := settings.keys() - {operator, "model"}:
            raise BadInput(
                f"a variant of the {operator} sets only {operator}.* and model.*, not {min(stray)}"
            )
        self.spec = Spec.of(settings)
        self._operator = operator
        self._name = name
        self._settings = settings
        self._inner = inner
        self._root = root
        self.adapted = functools.lru_cache(maxsize=256)(self._adapt)

    async def call(self, request: Request) -> Response:
        spec, seconds = self.adapted(request.call.spec)
        try:
            with pauses.deadline(seconds):
                response = await self._inner.call(request, spec)
        except TimeoutError:
            raise DeadlineExceeded(
                f"the {self._operator} gave no answer in time; check it, or raise operator_timeout"
            ) from None
        origin = response.origin
        origin.operator, origin.variant = self._operator, self._name
        return response

    def _adapt(self, text: str) -> tuple[str, float]:
        values, own = stored_spec(text).model_dump(), self._settings.get(self._operator, {})
        theirs = values[self._operator]
        if (key := _MODEL_KEYS.get(self._operator)) and key not in own:
            theirs[key] = confinement.model_name(theirs[key], self._root)
        spec = overridden(values, self._operator, self._settings)
        return spec.model_dump_json(), spec.operator_timeout


def overridden(values: dict[str, Any], operator: str, settings: Mapping[str, Any]) -> Spec:
    """A spec's values under `settings`. Another implementation loses what was meant for the first one alone."""
    theirs, changed = values[operator], "implementation" in settings.get(operator, {})
    if changed and getattr(Spec.of(settings), operator).implementation != theirs["implementation"]:
        kept = {
            name: value for name, value in theirs.items() if name not in ("prompts", "options", "threshold")
        }
        values = values | {operator: kept}
    if "model" in settings or "model" in settings.get(operator, {}):
        # The model that is given here goes before the one that the spec gives this operator.
        model = Spec.of(values).model_of(operator).under(Spec.of(settings).model)
        own = model.model_dump(include=set(NOT_FOR_THE_USER)) if operator == "user" else {}
        values = values | {"model": model.model_dump(), operator: values[operator] | {"model": own}}
    return Spec.of(merged(values, settings))
