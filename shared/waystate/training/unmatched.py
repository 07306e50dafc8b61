"""Noticing that none of an own agent's calls would be trained, and saying why."""

from collections.abc import Iterable

from waystate.agent import threads
from waystate.errors import one_line
from waystate.journal.summary import Episode
from waystate.spec import Spec

_SHOWN = 4


class Calls:
    """Those that have been met so far."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self.is_matched = not spec.own_agent
        self._others: dict[str, None] = {}
        self._detail = ""

    def meet(self, episode: Episode, calls: Iterable[threads.Call]) -> None:
        self._detail = episode.detail or self._detail
        for call in () if self.is_matched else calls:
            self.is_matched |= threads.is_trained(call.asked, self._spec)
            system = next((message.content for message in call.messages if message.role == "system"), "")
            if len(self._others) < _SHOWN:
                self._others[f"model {one_line(call.asked.model, 60)!r}, system {one_line(system, 60)!r}"] = (
                    None
                )

    @property
    def problem(self) -> str:
        """Empty once one call has matched."""
        if self.is_matched:
            return ""
        if self._others:
            return (
                "agent_options.trained matches none of the agent's calls, so there is nothing to train; "
                f"some of them have: {'; '.join(self._others)}"
            )
        cause = self._detail or "they must be played by that agent, since only it knows its prompts"
        return f"these episodes have no model call of {one_line(self._spec.agent, 200)} to train on: {cause}"
