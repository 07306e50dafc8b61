"""Where an episode stands. Nothing here is ever changed in place, protobuf messages included."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from waystate.core.beliefs import Table
from waystate.core.notes import Heard
from waystate.core.tool_calls import calls_in
from waystate.spec import Spec, stored_spec
from waystate.v1 import trajectory_pb2 as events
from waystate.v1.operators_pb2 import (
    REPLAN_CAUSE_ATTEMPTS,
    REPLAN_CAUSE_UNSPECIFIED,
    Attempt,
    CertifiedState,
    ReplanCause,
    Turn,
)
from waystate.v1.trajectory_pb2 import Started
from waystate.v1.world_pb2 import Observation, Task, Tool

_DEFAULT_HORIZON = 30
_BLANK = re.compile(r"<[^\W\d][^<>]*>|\b(?:its|his|her|their)\b")


class Certified(NamedTuple):
    predicate: str
    evidence: str
    step: int
    rests_on: frozenset[str]
    """The fields that its action used or changed, and those just seen that it names."""


class State(NamedTuple):
    started: events.Started = events.Started()
    spec: Spec = stored_spec("")
    task: Task | None = None
    features: events.Features = events.Features()
    stopped: events.Stopped | None = None
    event_count: int = 0

    # The world, as the agent knows it.
    observation: Observation = Observation()
    request: str = ""
    """The user's latest, if it has replaced the task's goal."""
    tools: tuple[Tool, ...] = ()
    history: tuple[Turn, ...] = ()
    beliefs: Table = {}  # noqa: RUF012
    reads_text: bool = False
    """Whether beliefs come from a model's reading, not from a structured view."""
    ever_believed: frozenset[tuple[str, str]] = frozenset()
    drift: Mapping[str, tuple[int, int]] = {}
    """For each kind of field: changes found, and steps of exposure."""
    tried: Mapping[frozenset[tuple[str, str]], frozenset[str]] = {}
    forgotten: int = 0
    """Beliefs that were dropped to make room."""
    actions: int = 0
    probes: int = 0
    useful_probes: int = 0
    """Probes whose answer changed the belief."""

    # The plan.
    strategy: str = ""
    strategy_for: int = -1
    """The number of plans that had been made when it was written."""
    opening: str = ""
    """The first certified state: a description of the initial beliefs."""
    draft: tuple[str, ...] = ()
    plan: tuple[str, ...] | None = None
    """The predicates still to certify; None until they are proposed."""
    certified: tuple[Certified, ...] = ()
    revoked: frozenset[int] = frozenset()
    supports: Mapping[str, frozenset[int]] = {}
    """For each field, the certified states that rest on its present value."""
    trajectory: tuple[Attempt, ...] = ()
    failed_attempts: int = 0
    failed_plans: tuple[tuple[str, ...], ...] = ()
    replans: int = 0
    false_claims: int = 0

    # The step in hand.
    advice: events.Advised | None = None
    strayed: bool = False
    """Whether any action so far was other than the expert advised."""
    intended: events.Realized | None = None
    decided: events.Decided | None = None
    touched: frozenset[str] = frozenset()
    """The fields that the action used or changed."""
    sighted: frozenset[str] = frozenset()
    """The fields whose belief changed, for whatever reason."""
    learned: bool = False

    # What is due before the next step.
    unread: bool = False
    unnoted: tuple[Heard, ...] = ()
    unscored: bool = False
    unvalidated: bool = False
    awaits_verdict: bool = False
    """Whether the validation that is due judges an action, not merely a new plan."""
    unnamed: bool = False
    """Whether the target that has just come to the head has a blank, which the beliefs may now fill."""
    contradicted: frozenset[str] = frozenset()
    replan_cause: ReplanCause = REPLAN_CAUSE_UNSPECIFIED
    judged: bool = False

    @property
    def id(self) -> str:
        return episode_id(self.started.run_id, self.started.index)

    @property
    def goal(self) -> str:
        return self.request or (self.task.goal if self.task else "")

    def reasons(self, operator: str) -> bool:
        """A small validator's thought repeats the claim as a fact, and its verdict then follows the thought."""
        by_default = bool(self.tools) and operator != "validator"
        return by_default if self.spec.reasoning is None else self.spec.reasoning

    @property
    def shown_beliefs(self) -> Table:
        """Under `beliefs: none` a view is still kept, for the action mask and for scoring, but no model sees it."""
        if self.spec.beliefs == "none":
            return {}
        if not self.tools:
            return self.beliefs
        names = {tool.name for tool in self.tools}  # A call that can be probed has its note as well.
        return {name: belief for name, belief in self.beliefs.items() if belief.field.kind not in names}

    @property
    def awaits_advice(self) -> bool:
        can_advise = self.features.expert_recovers or not self.strayed
        return self.spec.expert.advises and self.advice is None and can_advise and not self.observation.done

    @property
    def checks_plans(self) -> bool:
        """Whether a new plan is held against the last observation. A tool's result shows only its own call."""
        return self.spec.sdp.check and not self.tools

    @property
    def answered(self) -> bool:
        """Whether the last action was an answer to the user, as opposed to calls of tools."""
        return bool(self.tools and self.actions) and not calls_in(self.history[-1].action)

    @property
    def steps(self) -> int:
        return self.actions + self.probes

    @property
    def horizon(self) -> int:
        return self.spec.horizon or (self.task.horizon if self.task else 0) or _DEFAULT_HORIZON

    @property
    def probe_budget(self) -> int:
        return self.horizon // 4 if self.features.probes and self.spec.probe.policy != "none" else 0

    @property
    def standing(self) -> list[Certified]:
        return [state for index, state in enumerate(self.certified) if index not in self.revoked]

    @property
    def attempt_at_stake(self) -> bool:
        """Whether k = 0 would now be a failed attempt: an action was taken, and taught nothing new."""
        return self.awaits_verdict and not self.learned

    @property
    def out_of_patience(self) -> bool:
        """Whether the head has had all its actions. The goal has no such limit."""
        limit, plan = self.spec.sdp.patience, self.plan or ()
        if not limit or len(plan) < 2:
            return False
        return [attempt.target for attempt in self.trajectory[-limit:]] == [plan[0]] * limit

    @property
    def drops_head(self) -> bool:
        return self.replan_cause == REPLAN_CAUSE_ATTEMPTS and self.out_of_patience

    @property
    def progress(self) -> float | None:
        """Certified, over certified and remaining in the last plan. None for an agent with no plan."""
        return None if self.plan is None else (done := len(self.standing)) / (done + len(self.plan))

    @property
    def first_failed(self) -> str:
        """The first target that spent its attempts, or else the one that is open."""
        return next((plan[0] for plan in (*self.failed_plans, self.plan) if plan), self.goal)

    @property
    def current(self) -> CertifiedState:
        """The last certified state that still holds."""
        if standing := self.standing:
            return CertifiedState(predicate=standing[-1].predicate, evidence=standing[-1].evidence)
        return CertifiedState(predicate=self.opening)

    def has_blank(self, target: str) -> bool:
        """Whether it stands for something that was not known when it was planned, such as "<the owner>" or "its owner".

        The validator sees no history, so it cannot tell who that is.
        """
        return self.spec.sdp.mode != "strict" and not self.tools and bool(_BLANK.search(target))

    def opens_with_blank(self, plan: Sequence[str]) -> bool:
        return len(plan) > 1 and self.has_blank(plan[0])

    def step_of(self, event: events.Event) -> int:
        """The step that the next event belongs to. All that comes before the first is step 0."""
        return self.steps + (event.WhichOneof("kind") in ("realized", "decided", "acted", "probed"))


def episode_id(run_id: str, index: int) -> str:
    return f"{run_id}-{index}"


def episodes_of(spec: Spec, run_id: str) -> Iterator[Started]:
    stored = spec.model_dump_json()
    for index in range(spec.episodes):
        yield Started(run_id=run_id, index=index, seed=spec.seed + index, spec=stored)
