"""SDP, the State-Centric Decision Process (arXiv 2605.12755).

    Propose    a chain of predicates that ends in the goal
    Realize    one action towards the head of the chain
    Validate   k, the number of predicates from the head that the observation satisfies
                 k >= 1   they are certified
                 k = 0    a failed attempt, unless the step taught something new
    Replan     the rest of the chain, once the head has spent its attempts

Revoking is ours. A certified state rests on some beliefs. When one of them is contradicted by a change that the agent
did not cause, the state is revoked, and the agent replans from the last one that stands. A goal that is certified
while the environment says otherwise is revoked in the same way, as a false claim.

These rules of the loop are ours too. A new plan is rejected if the same plan has already failed, and an agent that
has used all its replans keeps acting on the plan that it has. A verdict that is unreadable or out of range certifies
nothing. Where an environment's facts do not tell what caused a change, as in `twx` and `scienceworld`, only a probe
can revoke a state.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from waystate.kernel import Command, Core
from waystate.kernel.commands import Ask, Note
from waystate.methods import beliefs
from waystate.methods.beliefs import Memory, Sighting
from waystate.v1 import operators_pb2 as operators
from waystate.v1.operators_pb2 import Attempt, CertifiedState, ReplanCause
from waystate.v1.trajectory_pb2 import Acted, Event, Proposed, Replanned, Revoked, Validated
from waystate.v1.world_pb2 import Observation
from waystate.words import names_it


class Certified(NamedTuple):
    predicate: str
    evidence: str
    step: int
    rests_on: frozenset[str]


class Planning(NamedTuple):
    goal: str = ""
    """The predicate in which the plan ends."""
    plan: tuple[str, ...] | None = None
    """The predicates still to certify; None until they are proposed."""
    draft: tuple[str, ...] = ()
    opening: str = ""
    """The first certified state: a description of the initial beliefs."""
    certified: tuple[Certified, ...] = ()
    revoked: frozenset[int] = frozenset()
    supports: Mapping[str, frozenset[int]] = {}
    """For each field, the certified states that rest on its present value."""
    contradicted: frozenset[str] = frozenset()
    trajectory: tuple[Attempt, ...] = ()
    unjudged: Literal["plan", "action"] | None = None
    """What the validator has yet to hold against the last observation."""
    unchecked: tuple[Acted, ...] = ()
    """An own agent's actions since the last verdict. They are judged together, so that no tool waits for a model."""
    failed_attempts: int = 0
    failed_plans: tuple[tuple[str, ...], ...] = ()
    cause: ReplanCause = operators.REPLAN_CAUSE_UNSPECIFIED
    """Why a replan is wanted, if one is."""
    replans: int = 0
    earlier_replans: int = 0
    """Those from before the user last spoke, which no longer count against `sdp.replans`."""
    false_claims: int = 0

    @property
    def judges_action(self) -> bool:
        return self.unjudged == "action"

    @property
    def standing(self) -> list[Certified]:
        return [state for index, state in enumerate(self.certified) if index not in self.revoked]

    @property
    def current(self) -> CertifiedState:
        """The last certified state that still holds."""
        if self.certified and (standing := self.standing):
            return CertifiedState(predicate=standing[-1].predicate, evidence=standing[-1].evidence)
        return CertifiedState(predicate=self.opening)

    @property
    def progress(self) -> float | None:
        """Certified, over certified and remaining in the last plan. None for an agent with no plan."""
        return None if self.plan is None else (done := len(self.standing)) / (done + len(self.plan))


# The policy.


def revoke(own: Planning) -> Command | None:
    if not own.contradicted:
        return None
    resting = {index for field in own.contradicted for index in own.supports.get(field, ())}
    return Note(Event(revoked=Revoked(states=sorted(resting), fields=sorted(own.contradicted))))


def settle(own: Planning, core: Core, memory: Memory) -> Command | None:
    if own.plan is None:
        return Ask("propose")
    if not own.unjudged and own.plan:
        return None
    if own.unjudged and not checkable(own, core):
        # To answer the user is to claim the goal, and the environment's score checks that claim.
        k = int(not core.observation.results and own.plan == (own.goal,))
        return Note(Event(validated=Validated(k=k, evidence=[""] * k, rests_on=bases(own, memory, k))))
    if own.unjudged and core.spec.sdp.check:
        return Ask("validate")
    if own.unjudged:
        return Note(Event(validated=Validated(k=1, asked=1, evidence=[""], rests_on=bases(own, memory, 1))))
    if own.plan == () and core.features.reports_done and not core.observation.success:
        return Note(Event(revoked=Revoked(states=[len(own.certified) - 1])))
    return None


def observed(own: Planning, core: Core) -> Observation:
    """What the validator is to be shown."""
    if len(own.unchecked) < 2:
        return core.observation
    seen = [acted.observation for acted in own.unchecked]
    return Observation(
        text="\n".join(each.text for each in seen),
        results=[result for each in seen for result in each.results],
        images=[image for each in seen for image in each.images],
        invalid=any(each.invalid for each in seen),
    )


def checkable(own: Planning, core: Core) -> tuple[str, ...]:
    """With tools, only the environment can judge the goal, and only a call that works can reach anything."""
    plan, seen = own.plan or (), observed(own, core)
    if core.converses:
        failed = seen.invalid and len(seen.results) == 1 and core.spec.sdp.check
        plan = plan[:-1] if seen.results and not failed else ()
    return plan if core.spec.sdp.cascade else plan[:1]


def bases(own: Planning, memory: Memory, k: int) -> list[Validated.Basis]:
    """Each of the first k targets rests on the fields that the action used or changed, and those seen that it names."""
    found = []
    for predicate in (own.plan or ())[:k]:
        fields = memory.touched | {name for name in memory.sighted if names_it(predicate, name)}
        known = (name for name in fields if name in memory.table and memory.table[name].value)
        found.append(Validated.Basis(fields=sorted(known)))
    return found


def prepare(own: Planning, core: Core) -> Command | None:
    if not own.cause:
        return None
    if own.plan and _drops_head(own, core):
        return Note(Event(replanned=Replanned(cause=own.cause, targets=own.plan[1:])))
    return Ask("replan") if will_replan(own, core) else None


def will_replan(own: Planning, core: Core) -> bool:
    has_budget = own.replans - own.earlier_replans < core.spec.sdp.replans
    return bool(own.cause) and has_budget and not _drops_head(own, core)


def is_done(own: Planning, core: Core) -> bool:
    return own.plan == () and core.spec.is_guided


def attempt_at_stake(own: Planning, memory: Memory) -> bool:
    """Whether k = 0 would now be a failed attempt: an action was taken, and taught nothing new."""
    return own.judges_action and not memory.learned


def _is_out_of_actions(own: Planning, core: Core) -> bool:
    """Whether the head has had `sdp.max_actions`. The goal has no such limit."""
    limit, plan = core.spec.sdp.max_actions, own.plan or ()
    if not limit or len(plan) < 2:
        return False
    return [attempt.target for attempt in own.trajectory[-limit:]] == [plan[0]] * limit


def _drops_head(own: Planning, core: Core) -> bool:
    return own.cause == operators.REPLAN_CAUSE_ATTEMPTS and _is_out_of_actions(own, core)


# The record.


HEARS = frozenset({"acted", "proposed", "validated", "revoked", "replanned"})


def after(
    own: Planning, core: Core, event: Event, kind: str | None, memory: Memory, sightings: Sequence[Sighting]
) -> Planning:
    if sightings and (own.supports or core.converses):
        own = _sighted(own, core, beliefs.changes(sightings))
    own = _after(own, core, event, kind, memory)
    return _with_unchecked(own, event, kind) if core.is_own else own


def _with_unchecked(own: Planning, event: Event, kind: str | None) -> Planning:
    left = own.unchecked
    if kind == "acted" and not event.acted.observation.goal:
        left = (*left, event.acted)
    elif kind == "validated":
        left = left[max(len(left) - event.validated.late, 0) :]
    if own.plan == ():
        left = ()
    return own._replace(unchecked=left, unjudged="action" if left and own.plan else own.unjudged)


def _after(own: Planning, core: Core, event: Event, kind: str | None, memory: Memory) -> Planning:
    match kind:
        case "acted":
            return _acted(own, core)
        case "proposed":
            return _proposed(own, core, event.proposed, memory)
        case "validated" if event.validated.k:
            return _certified(own, core, event.validated)
        case "validated":
            return _refused(own, core, memory)
        case "revoked":
            return _revoked(own, event.revoked)
        case "replanned":
            return _replanned(own, core, event.replanned)
    return own


def _sighted(own: Planning, core: Core, changed: Mapping[str, Sighting]) -> Planning:
    """In a conversation the plan itself rests on what was read, since it may name a day or an amount."""
    rests = bool(core.converses and own.plan)
    contradicted = {name for name, s in changed.items() if s.contradicts and (rests or name in own.supports)}
    # The agent's own progress releases a state from the field; it was true, and has been built upon.
    released = changed.keys() - contradicted
    return own._replace(
        supports={name: states for name, states in own.supports.items() if name not in released},
        contradicted=own.contradicted | contradicted,
    )


def _acted(own: Planning, core: Core) -> Planning:
    turn = core.history[-1]
    attempt = Attempt(target=own.plan[0] if own.plan else "", action=turn.action, invalid=turn.invalid)
    trajectory = (*own.trajectory, attempt)
    if not turn.goal:
        return own._replace(trajectory=trajectory, unjudged="action" if own.plan else None)
    # The user has spoken, so what is left to do must be planned anew.
    kept = ("opening", "certified", "revoked", "supports", "contradicted", "replans", "false_claims")
    return Planning(trajectory=trajectory, earlier_replans=own.replans, **{n: getattr(own, n) for n in kept})


def _proposed(own: Planning, core: Core, event: Proposed, memory: Memory) -> Planning:
    opening = own.opening or beliefs.describe({} if core.spec.beliefs == "none" else memory.table)
    if not event.complete:
        return own._replace(opening=opening, draft=tuple(event.targets))
    own = own._replace(opening=opening, draft=(), goal=event.targets[-1])
    return _adopted(own, core, event.targets, may_hold=True)


def _adopted(own: Planning, core: Core, plan: Sequence[str], *, may_hold: bool) -> Planning:
    """The head of a new plan may hold already. A tool's result cannot tell, since it shows only its own call."""
    is_checked = may_hold and core.spec.sdp.check and not core.converses
    return own._replace(plan=tuple(plan), unjudged="plan" if is_checked else None)


def _certified(own: Planning, core: Core, event: Validated) -> Planning:
    assert own.plan
    fresh = [
        Certified(own.plan[i], event.evidence[i], core.steps, frozenset(event.rests_on[i].fields))
        for i in range(event.k)
    ]
    supports, trajectory = dict(own.supports), own.trajectory
    for position, certified in enumerate(fresh, len(own.certified)):
        supports |= {name: supports.get(name, frozenset()) | {position} for name in certified.rests_on}
    if own.judges_action:
        last = trajectory[-1]
        credited = Attempt(target=last.target, action=last.action, invalid=last.invalid, certified=event.k)
        trajectory = (*trajectory[:-1], credited)
    return own._replace(
        plan=own.plan[event.k :],
        certified=(*own.certified, *fresh),
        supports=supports,
        trajectory=trajectory,
        unjudged=None,
        failed_attempts=0,
    )


def _refused(own: Planning, core: Core, memory: Memory) -> Planning:
    assert own.plan
    failed = own.failed_attempts + attempt_at_stake(own, memory)
    if failed < core.spec.sdp.attempts and not _is_out_of_actions(own, core):
        return own._replace(unjudged=None, failed_attempts=failed)
    return own._replace(
        unjudged=None,
        failed_attempts=0,
        failed_plans=tuple(dict.fromkeys((*own.failed_plans, own.plan))),
        cause=operators.REPLAN_CAUSE_ATTEMPTS,
    )


def _revoked(own: Planning, event: Revoked) -> Planning:
    gone = frozenset(event.states)
    return own._replace(
        revoked=own.revoked | gone,
        supports={name: left for name, states in own.supports.items() if (left := states - gone)},
        contradicted=frozenset(),
        false_claims=own.false_claims + (not event.fields),
        plan=(own.goal,) if own.plan == () else own.plan,
        cause=operators.REPLAN_CAUSE_REVOKED if event.fields else operators.REPLAN_CAUSE_FALSE_CLAIM,
    )


def _replanned(own: Planning, core: Core, event: Replanned) -> Planning:
    drops = _drops_head(own, core)
    own = own._replace(replans=own.replans + (not drops), cause=operators.REPLAN_CAUSE_UNSPECIFIED)
    if event.rejected:
        return own
    # After a revocation, the last observation is what misled us.
    may_hold = event.cause == operators.REPLAN_CAUSE_ATTEMPTS
    return _adopted(
        own._replace(goal=event.targets[-1], failed_attempts=0), core, event.targets, may_hold=may_hold
    )
