"""Bringing somebody's own agent back to where it was: it is started again, and told what it was told before.

Calls are matched by what they ask, and not by their order, since those of several threads come as they please.
"""

import json
import os
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence

from waystate.agent import offering, threads
from waystate.agent.threads import Call, Question, Threads
from waystate.calls import arguments_of
from waystate.errors import one_line
from waystate.kernel import conversing
from waystate.v1.origin_pb2 import Answered, ToolCall
from waystate.v1.trajectory_pb2 import ACTION_KIND_ANSWER, Acted, Event
from waystate.v1.world_pb2 import Tool

_LEAST_SECONDS, _SLOWER = 5, 5
_BEFORE, _AFTER = 40, 80
_CURE = "if that is only a date or an id, name it with --set \"agent_options.ignore=['REGEX']\""


class Replay:
    """Of the calls since the agent last answered the user."""

    def __init__(self, journal: Iterable[Event], known: Threads, ignored: Sequence[str]) -> None:
        self.tools: tuple[Tool, ...] = ()
        """The environment's, as far as the replay has come."""
        self.patience: float = _LEAST_SECONDS
        """The seconds of silence after which a call that is left is not going to be asked for."""
        self._ignored = ignored
        self._calls = defaultdict[str, deque[Call]](deque)
        self._actions = defaultdict[str, deque[Acted]](deque)
        step, calls = 0, list[Call]()
        now: tuple[Tool, ...] = ()
        for event in journal:
            acted = event.acted
            now = conversing.tools_after(now, (event.reset if event.HasField("reset") else acted).observation)
            self.patience = max(self.patience, _SLOWER * (event.called.waited or event.realized.waited))
            if event.HasField("reset") or acted.kind == ACTION_KIND_ANSWER:
                self.tools, self.patience, calls = now, _LEAST_SECONDS, []
                self._actions.clear()
            elif event.HasField("called"):
                calls.append(known.calls[step])
                step += 1
            elif event.HasField("acted") and not acted.elsewhere:
                self._actions[self._text(offering.call_for(acted))].append(acted)
        for call in sorted(calls, key=lambda call: call.event.draw):
            self._calls[known.keys[call.step - 1]].append(call)
        self.left = len(calls) + sum(map(len, self._actions.values()))

    def answer(self, question: Question) -> Answered | None:
        if not (stored := self._calls.get(question.key)):
            return None
        self.left -= 1
        return stored.popleft().event.answered

    def result(self, call: ToolCall) -> Acted | None:
        if not (stored := self._actions.get(self._text(call))):
            return None
        self.left -= 1
        self.tools = conversing.tools_after(self.tools, stored[0].observation)
        return stored.popleft()

    def difference(self, asked: Question | ToolCall | None) -> str:
        """Between what the agent now asks, if anything, and the nearest of what is left."""
        calls = sorted((call for alike in self._calls.values() for call in alike), key=lambda call: call.step)
        actions = [text for text, alike in self._actions.items() if alike]
        if isinstance(asked, Question) and calls:
            return self._between_prompts(asked, calls)
        if isinstance(asked, ToolCall) and actions:
            now = self._text(asked)
            was = max(actions, key=lambda text: _alike(text, now))
            return f"started again, the agent called a tool in another way: {_contrast(was, now)}; {_CURE}"
        missing = (
            f"the model call of step {calls[0].step}" if calls else f"the call {one_line(actions[0], 200)}"
        )
        did = "ended" if asked is None else "asked for something else"
        return f"started again, the agent {did} before it had made {missing}"

    def _between_prompts(self, asked: Question, calls: Sequence[Call]) -> str:
        """Only the first call that is left of each thread can be the one that was meant."""
        found, end = [], ("the end", "")
        for call in {call.event.thread: call for call in reversed(calls)}.values():
            pairs = zip(
                [*Question(call.asked, self._ignored).parts(), end], [*asked.parts(), end], strict=False
            )
            same, ((place, was), (other, now)) = next(
                each for each in enumerate(pairs) if each[1][0] != each[1][1]
            )
            found.append((same, _alike(was, now), -call.step, other if place == end[0] else place, was, now))
        *_, step, place, was, now = max(found)
        where = f"at step {-step}, in {place}"
        return f"started again, the agent asked something else {where}: {_contrast(was, now)}; {_CURE}"

    def _text(self, call: ToolCall) -> str:
        arguments = json.dumps(arguments_of(call), sort_keys=True, ensure_ascii=False)
        return threads.masked(f"{call.name}({arguments})", self._ignored)


def _alike(one: str, other: str) -> int:
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071  # They are no paths.


def _contrast(was: str, now: str) -> str:
    start, end = max(_alike(was, now) - _BEFORE, 0), _alike(was, now) + _AFTER
    before, after = (
        repr("…" * bool(start) + text[start:end] + "…" * (len(text) > end)) if text else "nothing"
        for text in (was, now)
    )
    return f"it was {before}, and is now {after}"
