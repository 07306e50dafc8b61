"""A validator's verdicts, and how they stand against the truth."""

from collections.abc import Iterator
from typing import NamedTuple

from pydantic import BaseModel, computed_field

from waystate.agent import State
from waystate.journal.averages import ratio
from waystate.v1.trajectory_pb2 import TRUTH_HOLDS, Validated


class Claim(NamedTuple):
    predicate: str
    certified: bool
    true: bool | None
    """By gold. None where there is none, or it cannot tell."""


class Confusion(BaseModel):
    """Verdicts counted by what was said and what was so."""

    true_yes: int = 0
    false_yes: int = 0
    false_no: int = 0
    true_no: int = 0

    def count(self, *, said: bool, so: bool) -> None:
        name = f"{'true' if said == so else 'false'}_{'yes' if said else 'no'}"
        setattr(self, name, getattr(self, name) + 1)

    def add(self, other: "Confusion") -> None:
        for name in Confusion.model_fields:
            setattr(self, name, getattr(self, name) + getattr(other, name))

    @property
    def total(self) -> int:
        return self.true_yes + self.false_yes + self.false_no + self.true_no

    @computed_field  # type: ignore[prop-decorator]
    @property
    def precision(self) -> float | None:
        return ratio(self.true_yes, self.true_yes + self.false_yes)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def recall(self) -> float | None:
        return ratio(self.true_yes, self.true_yes + self.false_no)


class Audit(BaseModel):
    goal: Confusion = Confusion()
    """Each false claim of the goal, and how each episode ended, against the environment's success."""
    predicates: dict[str, Confusion] = {}
    """Verdicts, against gold."""


def truth(verdict: Validated, position: int) -> bool | None:
    known = verdict.truths[position : position + 1]
    return known[0] == TRUTH_HOLDS if known and known[0] else None


def claims(before: State, verdict: Validated) -> Iterator[Claim]:
    """k says yes of the first k targets and no of the next. Of those after that it says nothing."""
    asked = () if verdict.unreadable else (before.planning.plan or ())[: verdict.asked]
    for position, target in enumerate(asked[: verdict.k + 1]):
        yield Claim(target, position < verdict.k, truth(verdict, position))
