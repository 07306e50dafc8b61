"""The episode as a pure state machine.

`next_command(state)` says what to do, and `apply(state, event)` gives the next state. Neither touches a
clock, a socket or a model, so running, resuming and showing an episode are the same fold over its events.

    start   beliefs from the first observation -> propose a chain that ends in the goal -> validate
    step    realize -> probe or act?
              act     update beliefs -> validate
                        k >= 1   certify k predicates
                        k = 0    a failed attempt, unless the step taught something new;
                                 replan when the attempts are spent
              probe   write the answer into the belief table
                        confirmed      keep the intended action
                        contradicted   realize again

A certified state rests on the beliefs that its action used or changed. When one of them is contradicted by
a change that the agent did not cause, the state is revoked and the agent replans from the last one that
stands. A goal certified while the environment says otherwise is revoked in the same way, as a false claim.
"""

from waystate.core.answers import event_for
from waystate.core.commands import Command, next_command
from waystate.core.state import State
from waystate.core.transitions import apply, fold, moments

__all__ = ["Command", "State", "apply", "event_for", "fold", "moments", "next_command"]
