"""The failures that waystate explains. Each message is one line that names the cause and, if known, the cure."""

from typing import ClassVar


class WaystateError(Exception):
    """Infrastructure failed, unless a subclass says otherwise."""

    status: ClassVar[str] = "INTERNAL"
    """The name of the gRPC status that carries this error between services."""
    stop_reason: ClassVar[str] = "operator_failure"
    exit_status: ClassVar[int] = 1
    ends_run: ClassVar[bool] = False
    """Whether it would hit every other episode too."""
    spent = b""
    """If an operator failed after model calls that were paid for, an `Origin` message that counts them."""


class BadInput(WaystateError):
    """What the user asked for cannot work, however often it is tried."""

    status = "INVALID_ARGUMENT"
    stop_reason = "bad_input"
    exit_status = 2
    ends_run = True


class ModelFailure(WaystateError):
    """The model server gave no answer. Unless a subclass says otherwise, it would give none to any episode."""

    status = "FAILED_PRECONDITION"
    stop_reason = "model_failure"
    ends_run = True


class CallFailure(ModelFailure):
    """One prompt was refused, or its reply was unusable. The other episodes can go on."""

    status = "DATA_LOSS"
    stop_reason = "call_failure"
    ends_run = False


ONLY_THIS_PROMPT = "answers other prompts, but for this one it"
"""In a `CallFailure`, before what the server did."""


class ModelOutage(ModelFailure):
    """The server was down, or limited the rate, for longer than `model.patience`. A shorter spell is waited out."""


class ContextOverflow(WaystateError):
    """A prompt is longer than the model's context."""

    status = "OUT_OF_RANGE"
    stop_reason = "context_overflow"


class ReplyLimit(WaystateError):
    """A model never finished its reply: it thought until its tokens ran out, or kept breaking off in a call."""

    status = "ALREADY_EXISTS"  # Any status that gRPC does not raise by itself would do.
    stop_reason = "reply_limit"


class Unavailable(WaystateError):
    """NATS or an operator cannot be reached."""

    status = "UNAVAILABLE"
    ends_run = True


class Overloaded(WaystateError):
    """A replica or the queue already holds as much as it may."""

    status = "RESOURCE_EXHAUSTED"


class DeadlineExceeded(WaystateError):
    status = "DEADLINE_EXCEEDED"


class EnvironmentFailure(WaystateError):
    status = "ABORTED"
    stop_reason = "environment_failure"


class Exhausted(EnvironmentFailure):
    """This process has run out of open files or of processes, which all its episodes share."""

    ends_run = True


class EnvironmentCrash(EnvironmentFailure):
    """The environment failed without saying whose fault it was. If the agent's action led to that, it is a loss."""


class EnvironmentTimeout(EnvironmentCrash):
    stop_reason = "environment_timeout"


class ActionFailure(WaystateError):
    stop_reason = "action_failure"


class ActionTimeout(ActionFailure):
    stop_reason = "action_timeout"


class ScorerError(ActionFailure):
    """The scorer could not take the agent's answer."""

    stop_reason = "scorer_error"


class ReplayMismatch(EnvironmentFailure):
    """Replaying an episode's actions did not lead to the recorded observations."""

    stop_reason = "replay_mismatch"


class InternalError(WaystateError):
    """A bug in waystate."""

    stop_reason = "internal_error"


class TimeLimit(WaystateError):
    """An episode has used `limits.episode_seconds`."""

    stop_reason = "time_limit"


class StalledOut(TimeLimit):
    """One call to an operator took most of that time, which a slow server may be to blame for."""

    stop_reason = "unscored_time_limit"


class JournalFailure(WaystateError):
    """The journal cannot be read or written."""


class Fenced(WaystateError):
    """A runner must let go of an episode that another has claimed, or a gateway of an agent that is not wanted."""

    status = "CANCELLED"


def from_status(status: str, message: str) -> WaystateError:
    """The error that a remote operator raised."""
    carried = (
        BadInput,
        ModelFailure,
        CallFailure,
        ContextOverflow,
        ReplyLimit,
        Unavailable,
        Overloaded,
        DeadlineExceeded,
        EnvironmentFailure,
    )
    return next((kind for kind in carried if kind.status == status), WaystateError)(message)


class RemovedSetting(UserWarning):
    """A spec or a checkpoint has a setting that no longer does anything."""


def one_line(text: object, limit: int = 400) -> str:
    """Someone else's message, made fit to quote in ours."""
    try:
        line = " ".join(str(text).split())
    except Exception:  # An exception's own __str__ can fail.
        line = f"<unprintable {type(text).__name__}>"
    line = line.encode(errors="backslashreplace").decode()  # Half of a surrogate pair cannot be stored.
    return line if len(line) <= limit else line[: limit - 1] + "…"


class Missing(BadInput):
    """It was never stored, or has been removed."""


def not_found(what: str, where: object) -> Missing:
    return Missing(f"there is no {what} in {where}; `waystate runs` lists the runs")
