"""The kernel's state, with that of each method beside it.

No aid takes part in recording an event, so tuning one cannot change how a stored episode reads.
"""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from waystate import kernel
from waystate.methods import advice, beliefs, planning, probing, strategy
from waystate.methods.advice import Advice
from waystate.methods.beliefs import Memory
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
    core = kernel.apply(state, event)
    memory, sightings = beliefs.after(
        state.memory, core, event, state.intended.uses if state.intended else ()
    )
    return replace(
        core,
        memory=memory,
        planning=planning.after(state.planning, core, event, memory, sightings),
        probing=probing.after(state.probing, core, event, sightings),
        strategy=strategy.after(state.strategy, event, state.plans_made),
        advice=advice.after(state.advice, event),
    )


def fold(journal: Iterable[Event]) -> State:
    return functools.reduce(apply, journal, State())


def moments(journal: Iterable[Event]) -> Iterator[tuple[State, Event, State]]:
    """Each event, between the states before and after it."""
    state = State()
    for event in journal:
        yield state, event, (state := apply(state, event))
