"""The spans of an episode, its tool calls and its verdicts, by OpenTelemetry's `gen_ai` conventions.

Phoenix fills its columns from `input.value` and `output.value` alone, so the spans have those too.

When a step makes several calls, each one's span lasts about as long as the whole step. A call to an own agent's own
tool is a span of no length. A command may hold a secret, so such an agent is named only `command`. An episode counts
as failed only if it has no score.
"""

import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from opentelemetry.trace import Span

from waystate.agent import State
from waystate.calls import each_probe, failures
from waystate.errors import one_line
from waystate.journal.summarizing import stop_reason_name
from waystate.kernel import commands
from waystate.spec import agent_names
from waystate.system import content, telemetry
from waystate.tracing import messages
from waystate.v1 import trajectory_pb2 as events
from waystate.v1.origin_pb2 import ChatMessage, ModelCall, ToolCall
from waystate.v1.world_pb2 import Observation

_RESULT = "gen_ai.evaluation.result"


def attempt(state: Callable[[], State], number: int) -> contextlib.AbstractContextManager[None]:
    """One trace. `state` gives the episode as it then stands."""
    return (
        _attempt(state, number)
        if telemetry.is_tracing() and not state().stopped
        else contextlib.nullcontext()
    )


async def in_environment(
    command: commands.Command, state: State, work: Awaitable[events.Event]
) -> events.Event:
    """The environment makes a step's calls together, out of our sight, so each call's span lasts to the step's end."""
    calls = list(command.action.calls) if isinstance(command, commands.Act) else []
    with telemetry.span(f"environment.{type(command).__name__}") as span:
        began = time.time_ns()
        try:
            event = await work
        except BaseException as error:
            for call, start in zip(calls, _starts(began, len(calls)), strict=True):
                with _tool_span(state, call, start) as tool:
                    telemetry.fail(tool, type(error).__name__, error)
            raise
        seen = event.acted.observation
        if event.probed.HasField("call"):
            made = each_probe(event.probed)
            calls, seen = [each.call for each in made], Observation(results=[each.result for each in made])
        starts = _starts(began, len(calls))
        for call, start, result, failed in zip(calls, starts, seen.results, failures(seen), strict=False):
            with _tool_span(state, call, start) as tool:
                tool.set_attributes(telemetry.known({"gen_ai.tool.call.result": content.shown(result)}))
                if failed:
                    telemetry.fail(tool, "tool_error", result)
        if event.HasField("acted"):
            texts = {} if calls else _texts(event.acted.action, seen.text)
            span.set_attributes(
                {"waystate.step": state.step_of(event), "waystate.invalid": seen.invalid, **texts}
            )
        return event


def verdicts(state: State, event: events.Event) -> None:
    """`state` is the one before the event. An own agent's tools show only in their results, so they take no time."""
    match event.WhichOneof("kind"):
        case "acted" if event.acted.elsewhere:
            for call, result in zip(event.acted.calls, event.acted.observation.results, strict=False):
                with _tool_span(state, call, time.time_ns()) as tool:
                    tool.set_attributes(telemetry.known({"gen_ai.tool.call.result": content.shown(result)}))
        case "validated":
            said, plan = event.validated, state.planning.plan or ()
            for predicate, evidence in zip(plan, said.evidence, strict=False):
                _verdict(state, "predicate", "certified", 1, predicate, evidence)
            # The predicates after the first that fails have no verdict.
            for predicate in plan[said.k : said.asked][:1]:
                label, value = ("unreadable", None) if said.unreadable else ("not_certified", 0)
                _verdict(state, "predicate", label, value, predicate, said.thought)
        case "revoked":
            for position in event.revoked.states:
                _verdict(state, "predicate", "revoked", 0, state.planning.certified[position].predicate)
        case "judged":
            flagged = ", ".join(map(str, event.judged.flagged))
            why = f"The judge flagged the actions {flagged}." if flagged else ""
            _verdict(state, "actions", "flagged" if flagged else "not_flagged", None, "", why)


@contextlib.contextmanager
def _attempt(state: Callable[[], State], number: int) -> Iterator[None]:
    now = state()
    agent = agent_names.harmless(now.spec.agent)
    attributes = {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": agent,
        "gen_ai.conversation.id": now.id,
        "waystate.run": now.started.run_id,
        "waystate.attempt": number,
        # The rest of `env` can be a command or a URL, which may hold a key.
        "waystate.env": now.spec.env_name,
    }
    with telemetry.root_span(f"invoke_agent {agent}", attributes) as span:
        try:
            yield
        finally:
            if span.is_recording():
                _describe_task(span, state())
                _describe_end(span, state())


def _describe_task(span: Span, state: State) -> None:
    if not (task := state.task):
        return
    name = task.instance or str(state.started.seed)
    attributes = {
        "waystate.task.id": name,
        "waystate.task.type": task.type or None,
        "waystate.task.split": task.split or None,
        "gen_ai.input.messages": messages.inputs([ChatMessage(role="user", content=task.goal)]),
        "input.value": content.shown(task.goal) or f"task {name} of {state.spec.env_name}",
    }
    span.set_attributes(telemetry.known(attributes))


def _describe_end(span: Span, state: State) -> None:
    """An episode that has not stopped was cancelled, or goes on under another runner."""
    reason = state.stopped.reason if state.stopped else events.STOP_REASON_INTERRUPTED
    name, seen, is_scored = stop_reason_name(reason), state.observation, reason < events.STOP_REASON_CANCELLED
    outcome = ("won" if seen.success else "lost") if is_scored else "unscored"
    last = state.conversation[-1] if state.converses else ChatMessage()
    has_answered = last.role == "assistant" and not last.tool_calls
    attributes = {
        "waystate.outcome": outcome,
        "waystate.score": seen.score if is_scored else None,
        "waystate.stop_reason": name,
        "waystate.steps": state.steps,
        "gen_ai.output.messages": (
            messages.output(ModelCall(reply=last.content, finish_reason="stop")) if has_answered else None
        ),
        "output.value": f"{outcome}, score {seen.score:g} ({name})" if is_scored else f"{outcome} ({name})",
    }
    span.set_attributes(telemetry.known(attributes))
    detail = state.stopped.detail if state.stopped else ""
    if not is_scored:
        telemetry.fail(span, name, detail)
        return
    span.add_event(_RESULT, _evaluation("score", outcome, seen.score, seen.explanation or detail))
    for metric, value in sorted(seen.metrics.items()):
        span.add_event(_RESULT, _evaluation(metric, None, value))


def _starts(began: int, count: int) -> list[int]:
    """Up to a millisecond apart, since a viewer orders spans by their starts."""
    gap = min(10**6, (time.time_ns() - began) // (count or 1))
    return [began + place * gap for place in range(count)]


def _tool_span(state: State, call: ToolCall, start: int) -> contextlib.AbstractContextManager[Span]:
    tool = next((tool for tool in (*state.tools, *state.own_tools) if tool.name == call.name), None)
    # A name that no tool has is the model's own text.
    name = tool.name if tool else one_line(content.shown(call.name) or "unknown", 80)
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": call.id or None,
        "gen_ai.tool.description": content.shown(tool.description) if tool else None,
        "gen_ai.tool.call.arguments": (arguments := content.shown(call.arguments)),
        "input.value": arguments,
    }
    return telemetry.span(f"execute_tool {name}", attributes, start=start)


def _verdict(state: State, name: str, label: str, value: float | None, subject: str, why: str = "") -> None:
    """A span as well as an event, since viewers show spans, and one span keeps only its last 128 events."""
    result = _evaluation(name, label, value, why)
    attributes = result | _texts(subject, "") | {"output.value": label, "waystate.step": state.steps}
    with telemetry.span(f"verdict {label}", attributes | {"openinference.span.kind": "EVALUATOR"}) as span:
        span.add_event(_RESULT, result)


def _evaluation(name: str, label: str | None, value: float | None, why: str = "") -> dict[str, Any]:
    attributes = {
        "gen_ai.evaluation.name": name,
        "gen_ai.evaluation.score.label": label,
        "gen_ai.evaluation.score.value": None if value is None else float(value),
        "gen_ai.evaluation.explanation": content.shown(why) or None,
    }
    return telemetry.known(attributes)


def _texts(given: str, returned: str) -> dict[str, Any]:
    return telemetry.known(
        {"input.value": content.shown(given) or None, "output.value": content.shown(returned) or None}
    )
