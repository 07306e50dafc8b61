"""The steps of somebody's own agent: each reply of its model, and the actions that came of it.

With several threads, another thread's step may come between a reply and its results. So an action is traced to the
reply that asked for it, and not to the last one before it. A verdict goes with the last action that it is about.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from waystate.agent import State, offering, threads
from waystate.agent.threads import Call, Question
from waystate.calls import arguments_of, as_json, call_text
from waystate.errors import one_line
from waystate.v1.origin_pb2 import ToolCall
from waystate.v1.trajectory_pb2 import Acted, Event, Realized

_OPENING_CHARS = 80


@dataclass
class Reply:
    call: Call
    waiting: list[ToolCall]
    """Its tool calls that have no result so far."""
    actions: list[Acted] = field(default_factory=list)

    @property
    def thread(self) -> int:
        return self.call.event.thread

    @property
    def thought(self) -> str:
        """What the model wrote beside its calls."""
        return self.call.reply.content if self.call.reply.tool_calls else ""


class Replies:
    """It is shown an episode's events in order."""

    def __init__(self) -> None:
        self.steps: dict[int, Reply] = {}
        self.openings: dict[int, str] = {}
        """By thread, what began it, in brief."""
        self.action_steps: list[int] = []
        """The step of each action. The judge knows an action only by its number."""
        self.certified_steps: list[int] = []
        """The step of each certified state."""
        self._cause = 0
        """The step of the last action or verdict, from which a revocation or a replan follows."""
        self._calls: list[Call] = []
        self._by_id: dict[str, Reply] = {}

    def see(self, before: State, event: Event) -> int:
        """The step that the event is part of. For waystate's agents, it is always `step_of`."""
        step = before.step_of(event)
        match event.WhichOneof("kind"):
            case "called":
                self._add(threads.whole(event.called, self._calls))
            case "realized" if self.steps:
                step = self._source(before, event.realized)[0].call.step
            case "acted":
                step = self._cause = self._settle(before, event.acted) if self.steps else step
                self.action_steps.append(step)
            case "validated":
                if self.steps and before.planning.judges_action:
                    step = self.action_steps[max(len(self.action_steps) - 1 - event.validated.late, 0)]
                self._cause = step
                self.certified_steps += [step] * event.validated.k
            case "revoked" | "replanned" if self.steps:
                step = self._cause
        return step

    def _add(self, call: Call) -> None:
        self._calls.append(call)
        reply = self.steps[call.step] = Reply(call, list(call.reply.tool_calls))
        self._by_id |= {each.id: reply for each in reply.waiting}
        if reply.thread not in self.openings:
            self.openings[reply.thread] = _opening(call)

    def _settle(self, state: State, acted: Acted) -> int:
        reply, ids = self._source(state, acted)
        reply.actions.append(acted)
        for name in ids:
            if asking := self._by_id.pop(name, None):
                asking.waiting = [each for each in asking.waiting if each.id != name]
        return reply.call.step

    def _source(self, state: State, action: Realized | Acted) -> tuple[Reply, list[str]]:
        """With the ids of the calls that it carries out. An action that no reply asked for goes with the last one."""
        ids = [call.id for call in action.calls if call.id in self._by_id]
        if not state.converses:
            waiting = (call for reply in reversed(self._by_id.values()) for call in reply.waiting)
            ids = next(([call.id] for call in waiting if text_action(state, call) == action.action), [])
        return self._by_id[ids[0]] if ids else self.steps[len(self.steps)], ids


def text_action(state: State, call: ToolCall) -> str:
    """The action, if the call is one to a text environment's tool. A framework may have put a prefix to its name."""
    if state.converses or not call.name.endswith(offering.ACT.name):
        return ""
    arguments = arguments_of(call)
    text = arguments.get("action") if isinstance(arguments, dict) else None
    return text.strip() if isinstance(text, str) else ""


def spelled_call(state: State, call: ToolCall) -> str:
    return text_action(state, call) or call_text(call)


def written(state: State, call: Call) -> str:
    """The reply, as a fork's `--action` takes it."""
    if not (calls := call.reply.tool_calls):
        return call.reply.content
    return (len(calls) == 1 and text_action(state, calls[0])) or as_json(calls)


def counterpart(call: Call, fork: Iterable[Event], ignored: Sequence[str]) -> Call | None:
    """The call that asks the same in a fork which kept the steps before it. Another thread may have got in first."""
    key, later = Question(call.asked, ignored).key, threads.calls_of(fork)[call.step - 1 :]
    alike = (each for each in later if each.event.draw == call.event.draw)
    return next((each for each in alike if Question(each.asked, ignored).key == key), None)


def _opening(call: Call) -> str:
    system = next((message.content for message in call.messages if message.role == "system"), "")
    request = next((message.content for message in reversed(call.messages) if message.role == "user"), "")
    return " · ".join(one_line(text, _OPENING_CHARS) for text in (system, request) if text)
