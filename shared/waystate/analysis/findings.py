"""Every analysis of one episode, from one pass over its events."""

import operator
from collections.abc import Mapping, Sequence

from pydantic import BaseModel, Field

from waystate.agent import State, moments
from waystate.analysis.audit import Audit, Confusion, claims
from waystate.analysis.credit import Credit, CreditCounter
from waystate.analysis.replies import Replies
from waystate.calls import written
from waystate.journal.summarizing import summarize
from waystate.journal.summary import Episode, Outcome
from waystate.v1.trajectory_pb2 import Event


class Cost(BaseModel):
    calls: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0
    seconds: float = 0
    """Waiting for the model, summed over calls that may have overlapped."""
    cost: float = Field(default=0, exclude_if=operator.not_)
    """In the currency of `model.price`. Left out of the JSON without one."""

    def add(self, other: "Cost") -> None:
        for name, value in other:
            setattr(self, name, getattr(self, name) + value)

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens


class Failure(BaseModel):
    """Where a lost episode went wrong."""

    first: str
    """The first target that spent its attempts, or else the open one. With no plan, the goal."""
    cause: str
    step: int
    """At which that happened."""
    open: str | None
    """The target that was open at the end."""
    exhausted: list[str]
    """Each target that spent its attempts."""
    falsely_certified: list[str]
    """Those that gold, or for the goal the environment, says did not hold."""
    actions: list[str]
    """Those taken on the way to `first`."""


class Findings(BaseModel):
    episode: str
    outcome: Outcome
    credit: list[Credit]
    failure: Failure | None
    progress: float | None
    cascades: dict[int, int]
    """For each k, the actions whose verdict it was."""
    audit: Audit
    cost: dict[str, Cost]
    """By operator."""


def examine(events: Sequence[Event]) -> tuple[Findings, State]:
    """Also gives the state at the end."""
    state, counter, audit, replies = State(), CreditCounter(), Audit(), Replies()
    cascades: dict[int, int] = {}
    false: dict[str, int] = {}
    for before, event, state in moments(events):
        counter.see(before, event, state, step := replies.see(before, event))
        if event.HasField("validated"):
            if before.planning.judges_action:
                cascades[event.validated.k] = cascades.get(event.validated.k, 0) + 1
            for claim in claims(before, event.validated):
                if claim.true is not None:
                    counts = audit.predicates.setdefault(claim.predicate, Confusion())
                    counts.count(said=claim.certified, so=claim.true)
                    if claim.certified and not claim.true:
                        false.setdefault(claim.predicate, step)
        if state.planning.false_claims:
            false.setdefault(state.goal, step)
    summary = summarize(state, events, 0)
    if state.planning.plan is not None and summary.success is not None:
        audit.goal.false_yes = state.planning.false_claims
        if not state.planning.plan or summary.success or not state.planning.false_claims:
            audit.goal.count(said=not state.planning.plan, so=summary.success)
        if not state.planning.plan and not summary.success:
            false.setdefault(state.goal, state.steps)
    taken = [written(event.acted) for event in events if event.HasField("acted")]
    findings = Findings(
        episode=state.id,
        outcome=summary.outcome,
        credit=counter.credits,
        failure=_localise(state, summary, counter.credits, false, taken)
        if summary.outcome == "lost"
        else None,
        progress=state.planning.progress,
        cascades=dict(sorted(cascades.items())),
        audit=audit,
        cost=_cost(events),
    )
    return findings, state


def _localise(
    state: State, summary: Episode, credits: Sequence[Credit], false: Mapping[str, int], taken: Sequence[str]
) -> Failure:
    """`false` has the step at which each predicate was first certified falsely."""
    exhausted = [credit for credit in credits if credit.exhausted]
    if exhausted:
        cause, step, actions = "spent its attempts", exhausted[0].exhausted[0], exhausted[0].actions
    else:
        ended = "certified falsely" if state.first_failed in false else "open at the end"
        cause, step = f"{ended} ({summary.stop_reason})", false.get(state.first_failed, state.steps)
        aimed = zip(taken, state.planning.trajectory, strict=True)
        actions = [action for action, attempt in aimed if attempt.target in ("", state.first_failed)]
    return Failure(
        first=state.first_failed,
        cause=cause,
        step=step,
        open=state.planning.plan[0] if state.planning.plan else None,
        exhausted=list(dict.fromkeys(credit.predicate for credit in exhausted)),
        falsely_certified=list(false),
        actions=actions,
    )


def _cost(events: Sequence[Event]) -> dict[str, Cost]:
    costs: dict[str, Cost] = {}
    for event in events:
        for call in event.origin.calls:
            spent = {name: getattr(call, name) for name in Cost.model_fields if name != "calls"}
            costs.setdefault(event.origin.operator, Cost()).add(Cost(calls=1, **spent))
    return costs
