"""The kernel's state, with that of each method beside it.

No aid takes part in recording an event, so tuning one cannot change how a stored episode reads.
"""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from waystate import kernel
from waystate.methods import advice, beliefs, planning, probing, strategy
from waystate.methods.advice import Advice
from waystate.methods.beliefs import Memory, Sighting
from waystate.methods.planning import Planning
from waystate.methods.probing import Probing
from waystate.methods.strategy import Strategy
from waystate.v1.trajectory_pb2 import Event


@dataclass(frozen=True)
class State(kernel.Core):
    memory: Memory = field(default_factory=Memory)
    planning: Planning = field(default_factory=Planning)
    probing: Probing = field(default_factory=Probing)
    strategy: Strategy = field(default_factory=Strategy)
    advice: Advice = field(default_factory=Advice)

    @property
    def goal(self) -> str:
        return self.planning.goal or self.request

    @property
    def plans_made(self) -> int:
        return self.planning.replans + (self.planning.plan is not None)

    @property
    def attempt_at_stake(self) -> bool:
        return planning.attempt_at_stake(self.planning, self.memory)

    @property
    def first_failed(self) -> str:
        """The first target that spent its attempts, or else the one that is open."""
        return next(
            (plan[0] for plan in (*self.planning.failed_plans, self.planning.plan) if plan), self.goal
        )


def apply(state: State, event: Event) -> State:
    """Each method hears only of the kinds of event that it names."""
    kind = event.WhichOneof("kind")
    after = kernel.apply(state, event, kind)
    parts = after.__dict__  # Nobody else has seen this state yet, so it can be completed in place.
    sightings: Sequence[Sighting] = ()
    if kind in beliefs.HEARS:
        parts["memory"], sightings = beliefs.after(state.memory, after, event, kind, state.intended)
    if sightings or kind in planning.HEARS:
        parts["planning"] = planning.after(state.planning, after, event, kind, after.memory, sightings)
    if kind == "called" and after.own_tools and not (state.own_tools or state.tools):
        parts["planning"] = after.planning._replace(plan=None)  # It was made for an agent with no tools.
    if sightings or kind in probing.HEARS:
        parts["probing"] = probing.after(state.probing, after, event, kind, sightings, state.intended)
    if kind in strategy.HEARS:
        parts["strategy"] = strategy.after(state.strategy, event, kind, state.plans_made)
    if kind in advice.HEARS:
        parts["advice"] = advice.after(state.advice, after, event, kind)
    return after


def fold(journal: Iterable[Event]) -> State:
    return functools.reduce(apply, journal, State())


def moments(journal: Iterable[Event]) -> Iterator[tuple[State, Event, State]]:
    """Each event, between the states before and after it."""
    state = State()
    for event in journal:
        yield state, event, (state := apply(state, event))
