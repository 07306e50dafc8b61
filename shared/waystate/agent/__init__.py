"""An agent: the kernel, the methods that its spec chooses, and what its operators are shown. All of it is pure."""

from waystate.agent.answers import event_for
from waystate.agent.policy import next_command, policy_of
from waystate.agent.state import State, apply, fold, moments

__all__ = ["State", "apply", "event_for", "fold", "moments", "next_command", "policy_of"]
