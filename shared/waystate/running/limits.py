"""When an episode or a run has had what its spec allows."""

import math
import time
from collections.abc import Iterable

from waystate.errors import BadInput, StalledOut, TimeLimit
from waystate.journal.attempts import Spent
from waystate.journal.summary import Episode
from waystate.kernel import commands
from waystate.spec import Spec
from waystate.spec.runs import RunEntry
from waystate.spec.sections import LimitSpec
from waystate.v1 import trajectory_pb2 as events

BROKEN_SCORER = "the scorer has failed on every answer"

_ERROR_SHARE, _ERRORS = 0.2, 20


class EpisodeLimits:
    """Its clock starts when the episode is taken up, and stands still during a pause."""

    def __init__(self, spec: Spec, inherited: Spent, journal: Iterable[events.Event]) -> None:
        self._limits = limits = spec.limits
        self._is_watched = spec.sdp.mode == "watch"
        self._spent = inherited.after(filter(self._is_the_agents, journal))
        self._end = time.monotonic() + (limits.episode_seconds or math.inf)
        self._paused_at: float | None = None

    @staticmethod
    def apply_to(limits: LimitSpec) -> bool:
        return bool(limits.episode_tokens or limits.episode_seconds or limits.episode_cost or limits.run_cost)

    @property
    def seconds_left(self) -> float:
        return self._end - (self._paused_at or time.monotonic())

    def put_back(self, seconds_left: float) -> None:
        """The time since there were that many was not the agent's."""
        if seconds_left > (now := self.seconds_left):
            self._end += seconds_left - now

    def paused(self, reason: str) -> None:
        if reason:
            self._paused_at = self._paused_at or time.monotonic()
        elif self._paused_at:
            self._end, self._paused_at = self._end + time.monotonic() - self._paused_at, None

    def count(self, event: events.Event) -> None:
        self._spent = self._spent.after(filter(self._is_the_agents, [event]))
        is_users = event.HasField("replied")
        if self._limits.run_cost or (self._limits.episode_cost and not is_users):
            for call in event.origin.calls:
                if call.prompt_tokens and not call.HasField("cost"):
                    key = "user." * is_users + "model.price"
                    raise BadInput(f"a limit on cost needs the price of {call.model}; set it under {key}")

    def before(self, command: commands.Command) -> events.Event | None:
        """The stop that takes the command's place. An action that has been paid for is still taken."""
        tokens, cost = self._limits.episode_tokens, self._limits.episode_cost
        if isinstance(command, commands.Ask):
            if tokens and self._spent.tokens >= tokens:
                return commands.stop(events.STOP_REASON_TOKEN_LIMIT, f"it used its {tokens:,} tokens")
            if cost and self._spent.cost >= cost:
                return commands.stop(events.STOP_REASON_COST_LIMIT, f"it used its budget of {cost:g}")
        if self.seconds_left <= 0 and not isinstance(command, commands.Note):
            raise out_of_time(self._limits)
        return None

    def _is_the_agents(self, event: events.Event) -> bool:
        kind = event.WhichOneof("kind")
        return kind != "replied" and not (self._is_watched and kind in ("proposed", "validated", "replanned"))


def out_of_time(limits: LimitSpec, last_call_seconds: float = 0) -> TimeLimit:
    kind = StalledOut if 2 * last_call_seconds > (limits.episode_seconds or 0) else TimeLimit
    return kind(f"it took more than the {limits.episode_seconds:g} s of limits.episode_seconds")


class RunLimits:
    def __init__(self, entry: RunEntry) -> None:
        self._spec = entry.settings
        self._began = entry.starts[-1].time if entry.starts else time.time()
        self._counted: dict[int, Spent] = {}
        self._tokens, self._cost = 0, 0.0
        self._scored: set[int] = set()
        self._failed: set[int] = set()
        self._last_fault = ""
        self._answered: list[Episode] = []
        """The first few."""

    @property
    def seconds_left(self) -> float:
        return self._began + (self._spec.limits.run_seconds or math.inf) - time.time()

    def count(self, episode: Episode, *, earlier: bool = False) -> None:
        """It replaces any other summary of that episode. A failure from before the last resume is forgiven."""
        was = self._counted.get(index := episode.index, Spent())
        self._counted[index] = now = Spent(
            episode.prompt_tokens
            + episode.completion_tokens
            + episode.other_tokens
            + episode.discarded_tokens,
            (episode.cost or 0) + episode.discarded_cost,
        )
        self._tokens, self._cost = self._tokens + now.tokens - was.tokens, self._cost + now.cost - was.cost
        is_first = len(self._answered) < _ERRORS and episode.stop_reason == "scorer_error"
        if is_first or episode.stop_reason == "environment_done":
            self._answered = [*self._answered[: _ERRORS - 1], episode]
        if episode.success is not None:
            self._scored.add(index)
        elif not earlier and episode.stop_reason != "cancelled":
            self._failed.add(index)
            self._last_fault = f"{episode.id}: {episode.detail}"

    def reached(self) -> str:
        """Why the run must stop, if it must. One that has nothing left to play need not."""
        limits, failed, scored = self._spec.limits, len(self._failed), len(self._scored)
        is_over = failed + scored >= self._spec.asked
        if (is_over or len(self._answered) >= _ERRORS) and (reason := broken_scorer(self._answered)):
            return reason
        if is_over:
            return ""
        if too_many_errors(self._spec, failed, scored):
            return (
                f"{failed:,} of {failed + scored:,} episodes failed, which is more than limits.errors allows; "
                f"the last was {self._last_fault}"
            )
        if limits.run_tokens and self._tokens >= limits.run_tokens:
            return f"it has used {self._tokens:,} tokens, and limits.run_tokens is {limits.run_tokens:,}"
        if limits.run_cost and self._cost >= limits.run_cost:
            return f"it has cost {self._cost:.4g}, and limits.run_cost is {limits.run_cost:g}"
        return self.out_of_time if self.seconds_left <= 0 else ""

    @property
    def out_of_time(self) -> str:
        return f"it has had the {self._spec.limits.run_seconds:g} s of limits.run_seconds"


def broken_scorer(episodes: Iterable[Episode]) -> str:
    """What to tell the user, if that is what these show. One answer proves nothing, and forks may share theirs."""
    answered = [e for e in episodes if e.stop_reason in ("environment_done", "scorer_error") and not e.parent]
    if len(answered) < 2 or any(episode.stop_reason != "scorer_error" for episode in answered):
        return ""
    return f"{BROKEN_SCORER}; mend it, and then run `waystate rescore`. The last time, {answered[-1].detail}"


def too_many_errors(spec: Spec, failed: int, scored: int) -> bool:
    """Failures end sooner than other episodes, so they are held against the whole run and not against those done."""
    if spec.limits.errors is not None:
        return failed > spec.limits.errors * spec.asked
    return failed > max(_ERRORS, _ERROR_SHARE * spec.asked if scored else spec.concurrency)
