"""What every episode has, whatever its agent: a task, a conversation, steps, a horizon, a score and a stop.

`next_command` says what to do, and `apply` records an event. Neither touches a clock, a socket or a model, so
running, resuming and showing an episode are the same fold over its events.

    reset -> settle -> over? -- yes -> close -> stop
               ^         | no
               |      prepare -> choose an action -> intercept -> act
               +----------------------------------------------------+

The kernel does none of `settle`, `close`, `prepare` and `intercept` itself. They are the places where a `Method`
may ask for something first.
"""

from waystate.kernel.commands import Command, Method, Methods, next_command
from waystate.kernel.recording import apply
from waystate.kernel.state import Core, episode_id

__all__ = ["Command", "Core", "Method", "Methods", "apply", "episode_id", "next_command"]
