"""The `optimize` section of a spec."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field

from waystate.errors import BadInput
from waystate.spec import Spec
from waystate.spec.checking import checked
from waystate.spec.sections import AnyCase, ModelSpec, Section

_NOT_INHERITED = {"temperature": 1.0, "top_p": 1.0, "max_tokens": None, "frozen": True}
"""At temperature 0, a rewrite that did not help would be written again."""


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


class OptimizeSpec(Section):
    rewrite: Annotated[list[Annotated[str, AnyCase]], BeforeValidator(_as_list)] = []  # noqa: RUF012
    """`instructions`, or OPERATOR.prompts.NAME. Unset: the instructions if there are tools, else the acting prompt."""
    model: ModelSpec = ModelSpec()
    """The rewriting model. Only the keys that are set count, and they replace those of the run's model."""
    episodes: int = Field(default=300, ge=20, le=1_000_000)
    """The most that the search plays, forks included. The held-out episodes come on top."""
    cost: float | None = Field(default=None, gt=0)
    """For everything together, in the currency of `model.price`."""
    batch: int = Field(default=4, ge=1, le=100)
    """The tasks that are played for one rewrite."""
    forks: int = Field(default=16, ge=0)
    """The most that `blame` plays for one loss."""


@dataclass(frozen=True)
class Optimizing:
    values: Mapping[str, Any]
    """The user's own settings, without the section `optimize`."""
    spec: Spec
    settings: OptimizeSpec

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        settings = checked(OptimizeSpec, values.get("optimize") or {}, "optimize.")
        spec = Spec.of(own := {key: value for key, value in values.items() if key != "optimize"})
        if not spec.acting_model:
            raise BadInput(f"the agent {spec.agent} calls no model, so it has no prompt to improve")
        if spec.limits.run_tokens or spec.limits.run_cost or spec.limits.run_seconds:
            raise BadInput("optimize takes no limits.run_*; set optimize.episodes or optimize.cost")
        return cls(own, spec, settings)

    @property
    def rewriter(self) -> ModelSpec:
        return self.spec.model.model_copy(update=_NOT_INHERITED).under(self.settings.model)
