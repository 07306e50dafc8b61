"""An episode as a story: a line for each thing that happened, and the plan being ticked off."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from waystate import images, journal
from waystate.agent import State, moments
from waystate.analysis.replies import Replies, Reply, spelled_call
from waystate.calls import call_text, each_probe, failures
from waystate.display.actions import with_calls
from waystate.display.terminal import run
from waystate.errors import one_line
from waystate.journal.summary import Episode
from waystate.spec import agent_names
from waystate.system.terminal import printable
from waystate.v1.operators_pb2 import ReplanCause
from waystate.v1.origin_pb2 import ToolCall
from waystate.v1.trajectory_pb2 import ACTION_KIND_ANSWER, Acted, Event, Realized, Record

_OBSERVATION_CHARS = 300


def whole(records: Sequence[Record], summary: Episode, *, calls: bool = False) -> Iterator[RenderableType]:
    """Piece by piece, since all the prompts of a long episode may not fit in memory."""
    state, story, held = State(), Story(calls=calls), list[Passage]()
    for before, event, state in moments((journal.each_event if calls else journal.outline_of)(records)):
        held += story.passages(before, event)
        if calls or not state.is_own:
            yield from story.told(held)
            held.clear()
    yield from story.told(story.by_thread([*held, *story.withheld()]))
    yield Group(story.checklist(state), run.outcome(summary))


class Passage(NamedTuple):
    step: int | None
    """None for what follows the last."""
    lines: list[RenderableType]


class Story:
    """It is shown an episode's events in order. Those of an own agent are told under the thread that they belong to."""

    def __init__(self, *, calls: bool = False) -> None:
        self._shows_calls = calls
        self._replies = Replies()
        self._named: dict[int, ToolCall] = {}
        """By step, the call that was told last, while its result is awaited."""
        self._unsaid: Reply | None = None
        """A reply with no call. The next event shows whether it is the agent's answer."""
        self._thread = 0
        self._introduced: set[int] = set()

    def passages(self, state: State, event: Event) -> Iterator[Passage]:
        """For `event`, which comes after `state`."""
        step, lines = self._replies.see(state, event), list(_calls(event)) if self._shows_calls else []
        reply, action = (
            self._replies.steps.get(step),
            event.acted if event.HasField("acted") else event.realized,
        )
        is_answer = action.kind == ACTION_KIND_ANSWER and action.action.strip() == self._unsaid_text
        if not is_answer:
            yield from self.withheld()
        if reply and event.HasField("acted"):
            lines += self._results(state, event.acted, reply, f"{step:>3} " if self._unsaid else "    ")
            self._unsaid = None
        else:
            lines += _narrated(state, event)
        if reply and event.HasField("called"):
            lines += self._reply(state, reply)
        if event.HasField("judged") and state.is_own and event.judged.flagged:
            steps = sorted({self._replies.action_steps[number - 1] for number in event.judged.flagged})
            lines.append(_line(f"the judge flags actions of steps {', '.join(map(str, steps))}", "yellow", 4))
        if event.HasField("stopped"):
            yield from self._unanswered(state)
        yield Passage(None if event.HasField("judged") else step, lines)

    def withheld(self) -> Iterator[Passage]:
        if reply := self._unsaid:
            said, self._unsaid = one_line(reply.call.reply.content, _OBSERVATION_CHARS), None
            yield Passage(reply.call.step, [_line(f"{reply.call.step:>3} reply: {said or '(empty)'}", "")])

    def by_thread(self, passages: Iterable[Passage]) -> list[Passage]:
        def place(passage: Passage) -> tuple[bool, int, int]:
            reply = self._replies.steps.get(passage.step or 0)
            return passage.step is None, reply.thread if reply else 0, passage.step or 0

        return sorted(passages, key=place)

    def told(self, passages: Iterable[Passage]) -> Iterator[RenderableType]:
        """Once there are several threads, a heading says which one goes on."""
        for step, lines in (passage for passage in passages if passage.lines):
            reply, openings = self._replies.steps.get(step or 0), self._replies.openings
            if reply and len(openings) > 1 and (reply.thread != self._thread or not self._introduced):
                opening = "" if reply.thread in self._introduced else f": {openings[reply.thread]}"
                self._thread = reply.thread
                self._introduced.add(reply.thread)
                yield _line(f"── thread {reply.thread}{opening}", "bold blue")
            yield Group(*lines)

    def checklist(self, state: State) -> RenderableType:
        return _checklist(state, self._replies.certified_steps)

    @property
    def _unsaid_text(self) -> str | None:
        return self._unsaid.call.reply.content.strip() if self._unsaid else None

    def _reply(self, state: State, reply: Reply) -> Iterator[RenderableType]:
        step, answered = reply.call.step, reply.call.event.answered
        if answered.overflow:
            yield _line(f"{step:>3} no reply: {one_line(answered.overflow, _OBSERVATION_CHARS)}", "yellow")
        elif reply.waiting:
            self._named[step] = reply.waiting[0]
            yield _line(f"{step:>3} {one_line(spelled_call(state, reply.waiting[0]), 200)}", "")
            if reply.thought:
                yield _line(f"thought: {one_line(reply.thought, _OBSERVATION_CHARS)}", "italic", 4)
        else:
            self._unsaid = reply
        if answered.finish_reason == "length":
            yield _line(f"the reply of step {step} was cut off at its limit of tokens", "yellow", 4)

    def _results(self, state: State, acted: Acted, reply: Reply, step: str) -> Iterator[RenderableType]:
        """A call is not told twice, unless the agent made it in another way than its model wrote it."""
        named = self._named.pop(reply.call.step, None)
        made = call_text(acted.calls[0]) if acted.calls else acted.action
        is_told = named and spelled_call(state, named).endswith(made) and acted.kind != ACTION_KIND_ANSWER
        yield from _acted(state, acted, step, is_told=bool(is_told))

    def _unanswered(self, state: State) -> Iterator[Passage]:
        for step, reply in self._replies.steps.items():
            texts = (one_line(spelled_call(state, call), 200) for call in reply.waiting)
            yield Passage(step, [_line(f"no result was seen of {text}", "dim", 4) for text in texts])


def _checklist(state: State, steps: Sequence[int]) -> RenderableType:
    if state.planning.plan is None:
        return Group()
    lines = [Text("\ncertified trajectory", "bold")]
    for index, certified in enumerate(state.planning.certified):
        mark, style = ("✗", "strike red") if index in state.planning.revoked else ("✓", "green")
        evidence = f", by “{certified.evidence}”" if certified.evidence else ""
        note = f"  step {steps[index]}{evidence}{', revoked' if index in state.planning.revoked else ''}"
        lines.append(
            Text.assemble((f"  {mark} {printable(certified.predicate)}", style), (printable(note), "dim"))
        )
    for index, target in enumerate(state.planning.plan):
        mark, style = ("▸", "bold") if index == 0 and not state.stopped else ("·", "dim")
        lines.append(Text(f"  {mark} {printable(target)}", style))
    return Group(*lines)


def _narrated(state: State, event: Event) -> Iterator[RenderableType]:
    """The lines for `event`, which comes after `state`."""
    step, origin, fork = f"{state.step_of(event):>3} ", event.origin, state.started.fork
    if fork.parent and state.steps == fork.step and state.counts(event):
        yield _line(f"── the fork goes its own way{', with the action given' * bool(fork.action)}", "blue")
    if origin.HasField("fallback"):
        lost = origin.fallback
        yield _line(
            f"{origin.operator} {origin.variant} stood in for {lost.variant} ({lost.cause})", "yellow", 4
        )
    match event.WhichOneof("kind"):
        case "reset":
            agent = agent_names.brief(state.spec.agent)
            yield _line(f"{state.id}  {event.reset.task.name}  seed {state.started.seed}  {agent}", "dim")
            if parent := state.started.fork.parent:
                yield _line(f"a fork of {parent}, which keeps {state.started.fork.step} of its steps", "dim")
            yield _line(images.mentioned(f"goal: {event.reset.task.goal}", event.reset.task.images), "bold")
            yield _line(one_line(event.reset.observation.text, _OBSERVATION_CHARS), "dim", 4)
            if tools := event.reset.observation.tools:
                yield _line(one_line(f"tools: {', '.join(tool.name for tool in tools)}"), "dim", 4)
            if state.strategy.text:
                yield _line(f"strategy: {state.strategy.text}", "cyan", 4)
        case "judged" if event.judged.flagged and not state.is_own:
            yield _line(f"the judge flags actions {', '.join(map(str, event.judged.flagged))}", "yellow", 4)
        case "strategized":
            yield _line(f"strategy: {event.strategized.strategy}", "cyan", 4)
        case "proposed" if event.proposed.complete:
            yield _line(f"plan: {' → '.join(event.proposed.targets)}", "cyan", 4)
        case "acted":
            yield from _acted(state, event.acted, step)
        case "probed":
            for position, probed in enumerate(each_probe(event.probed)):
                value, was = probed.value, state.memory.table[probed.field].value
                news = (
                    "not shown" if not value else "as believed" if value == was else f"was {was or 'unknown'}"
                )
                yield _line(
                    f"{'    ' if position else step}probe {probed.field}: {value} ({news})", "magenta"
                )
        case "realized" if event.realized.shortened:
            yield _line("the conversation was shortened to fit the model's context", "yellow", 4)
        case "validated" if event.validated.unreadable:
            yield _line("the verdict was unreadable, so nothing is certified", "yellow", 4)
        case "beliefs_read" if forgotten := event.beliefs_read.forgotten:
            yield _line(one_line(f"forgotten, to make room: {', '.join(forgotten)}"), "yellow", 4)
        case "validated":
            if thought := event.validated.thought:
                yield _line(f"the validator thinks: {one_line(thought, _OBSERVATION_CHARS)}", "dim italic", 4)
            for target in (state.planning.plan or ())[: event.validated.k]:
                yield _line(f"✓ {target}", "green", 4)
        case "revoked":
            fields = ", ".join(event.revoked.fields)
            why = f"it rested on: {fields}" if fields else "the environment says that the task is not done"
            for index in event.revoked.states:
                yield _line(f"✗ revoked: {state.planning.certified[index].predicate} ({why})", "red", 4)
        case "replanned":
            cause = ReplanCause.Name(event.replanned.cause).removeprefix("REPLAN_CAUSE_").lower()
            plan = "no new plan" if event.replanned.rejected else " → ".join(event.replanned.targets)
            yield _line(f"replan ({cause.replace('_', ' ')}): {plan}", "cyan", 4)


def _acted(state: State, acted: Acted, step: str, *, is_told: bool = False) -> Iterator[RenderableType]:
    """If it `is_told`, the first call is on the line above."""
    seen, intended = acted.observation, state.intended or Realized()
    calls = list(map(call_text, acted.calls))
    if len(calls) > 1 and len(calls) == len(seen.results):
        parts = list(zip(calls, seen.results, failures(seen), strict=True))
    else:
        parts = [("; ".join(calls) or "answer: " * state.converses + acted.action, seen.text, seen.invalid)]
    for position, (action, result, failed) in enumerate(parts):
        if position or not is_told:
            yield _line(f"{'    ' if position else step}{one_line(action, 200)}", "yellow" if failed else "")
        if intended.thought and not position:
            yield _line(f"thought: {one_line(intended.thought, _OBSERVATION_CHARS)}", "italic", 4)
        if result and result != seen.goal:
            yield _line(one_line(result, _OBSERVATION_CHARS), "yellow" if is_told and failed else "dim", 4)
    if seen.images:
        yield _line(f"with {len(seen.images)} image{'s' * bool(seen.images[1:])}", "dim", 4)
    if seen.tools:
        yield _line(
            one_line(f"new or changed tools: {', '.join(tool.name for tool in seen.tools)}"), "dim", 4
        )
    if seen.withdrawn_tools:
        yield _line(one_line(f"withdrawn tools: {', '.join(seen.withdrawn_tools)}"), "dim", 4)
    if intended.actions_cut:
        yield _line(f"the prompt had no room for {intended.actions_cut:,} of the actions", "yellow", 4)
    if seen.goal:
        yield _line(f"user: {seen.goal}", "bold")


def _calls(event: Event) -> Iterator[RenderableType]:
    for call in event.origin.calls:
        yield _line(f"{event.origin.operator} asks {call.model} ({call.seconds:.2f} s)", "blue", 4)
        for tool in call.tools:
            yield _line(f"[tool offered] {tool.name}: {tool.description} {tool.parameters}", "dim", 6)
        for message in call.messages:
            yield _line(f"[{message.role}] {with_calls(message.content, message.tool_calls)}", "dim", 6)
            for image in message.images:
                yield _line(f"[attached] {images.mention(image)}", "dim", 6)
        if call.thinking:
            yield _line(f"[thinking] {call.thinking}", "dim", 6)
        yield _line(f"[reply] {with_calls(call.reply, call.tool_calls)}", "blue", 6)


def _line(text: str, style: str, indent: int = 0) -> RenderableType:
    return Padding(Text(printable(text.replace("\r\n", "\n")), style), (0, 0, 0, indent), expand=False)
