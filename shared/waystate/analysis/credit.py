"""Credit per predicate: what was spent and earned on the way to each target."""

from typing import Literal

from pydantic import BaseModel

from waystate.agent import State
from waystate.calls import written
from waystate.v1.trajectory_pb2 import Event


class Credit(BaseModel):
    """One stretch of work on one target. A predicate that a later plan takes up again has another."""

    predicate: str
    ending: Literal["direct", "cascade", "already", "abandoned", "open"] = "open"
    """Certified by an action aimed at it, by one aimed at an earlier target, or with none; or not certified."""
    first_step: int
    last_step: int
    actions: list[str] = []
    refused: int = 0
    """Actions that the environment did not accept."""
    probes: int = 0
    failed_attempts: int = 0
    exhausted: list[int] = []
    """The steps at which it had spent its budget of attempts."""
    tokens: int = 0
    """Of all the agent's operators, the planning that led to it included."""
    reward: float = 0
    revoked: bool = False

    @property
    def certified(self) -> bool:
        return self.ending not in ("abandoned", "open")


class CreditCounter:
    """Shown an episode's events in order, it books each to the target at the head of the plan."""

    def __init__(self) -> None:
        self.credits: list[Credit] = []
        self._open: Credit | None = None
        self._certified: list[Credit] = []
        self._unbooked = 0

    def see(self, before: State, event: Event, after: State, step: int) -> None:
        """`step` is the one that the event is part of."""
        if not event.HasField("replied"):
            self._unbooked += sum(call.prompt_tokens + call.completion_tokens for call in event.origin.calls)
        if not event.HasField("validated"):
            self._follow(after)
        if credit := self._open:
            credit.tokens, self._unbooked = credit.tokens + self._unbooked, 0
            self._book(credit, before, event, after, step)
        for index in event.revoked.states:
            self._certified[index].revoked = True
        self._follow(after)

    def _follow(self, state: State) -> None:
        head = state.planning.plan[0] if state.planning.plan else None
        if self._open and self._open.predicate != head:
            self._open.ending = "abandoned"
            if not (
                self._open.actions or self._open.probes
            ):  # Such as the goal, between a false claim and a replan.
                self._unbooked += self.credits.pop().tokens
            self._open = None
        if head is not None and not self._open:
            self._open = Credit(predicate=head, first_step=state.steps, last_step=state.steps)
            self.credits.append(self._open)

    def _book(self, credit: Credit, before: State, event: Event, after: State, step: int) -> None:
        if after.steps > before.steps:
            if not (credit.actions or credit.probes):
                credit.first_step = after.steps
            credit.last_step = after.steps
        match event.WhichOneof("kind"):
            case "acted":
                credit.actions.append(written(event.acted))
                credit.refused += event.acted.observation.invalid
                credit.reward += event.acted.observation.reward
            case "probed":
                credit.probes += 1
            case "validated" if event.validated.k:
                credit.ending, self._open = "direct" if before.planning.judges_action else "already", None
                credit.first_step, credit.last_step = min(credit.first_step, step), step
                ending: Literal["cascade", "already"] = (
                    "cascade" if before.planning.judges_action else "already"
                )
                further = [
                    Credit(predicate=state.predicate, ending=ending, first_step=step, last_step=step)
                    for state in after.planning.certified[len(before.planning.certified) + 1 :]
                ]
                self.credits += further
                self._certified += [credit, *further]
            case "validated" if before.attempt_at_stake:
                credit.failed_attempts += 1
                if not after.planning.failed_attempts:
                    credit.exhausted.append(step)
