"""An environment as somebody's own agent meets it: a request, and tools. One that has none is given the tool `act`."""

import json
from collections.abc import Sequence

from waystate import images
from waystate.agent import answers
from waystate.agent.state import State
from waystate.calls import arguments_of, call_of, calls_in
from waystate.v1.gateway_pb2 import CallToolResponse, RunAgentRequest
from waystate.v1.origin_pb2 import Answered, Asked, ChatMessage, ToolCall
from waystate.v1.trajectory_pb2 import Acted, Realized
from waystate.v1.world_pb2 import Observation, Tool

ACT = Tool(
    name="act",
    description="Take one action in the environment, and see what comes of it.",
    parameters=json.dumps(
        {"type": "object", "properties": {"action": {"type": "string"}}, "required": ["action"]}
    ),
)
NO_ACTION = CallToolResponse(text='Error: the only tool is act, and it takes the text "action".', failed=True)


def assignment(state: State, first: Observation) -> RunAgentRequest:
    """`first` is what the environment showed at the start."""
    assert state.task
    request = RunAgentRequest(goal=state.request, instructions=state.task.instructions)
    request.has_tools = bool(state.tools) or not state.converses
    if state.converses:
        request.earlier.extend(
            ChatMessage(role=message.role, content=message.content)
            for message in state.conversation
            if message.role == "user" or (message.role == "assistant" and not message.tool_calls)
        )
        if request.earlier[-1].role == "user":
            request.goal = request.earlier.pop().content
        request.images.extend(state.conversation[0].images)
        request.call.images.extend(state.images[name] for name in {each.sha256 for each in request.images})
    opening = first.text if state.converses else _with_actions(first)
    request.opening = "" if opening == state.task.goal else opening
    return request


def as_stored(state: State, call: ToolCall) -> ToolCall | None:
    """As `call_for` will give it. None for a call that is no action of a text environment."""
    if state.converses:
        return call
    arguments = arguments_of(call)
    text = arguments.get("action") if call.name == ACT.name and isinstance(arguments, dict) else None
    return call_for(Acted(action=text.strip())) if isinstance(text, str) and text.strip() else None


def action_for(state: State, call: ToolCall) -> Realized:
    if state.converses:
        return Realized(kind="ACTION_KIND_CALLS", calls=[call])
    return answers.from_text(state, arguments_of(call)["action"])


def call_for(acted: Acted) -> ToolCall:
    return acted.calls[0] if acted.calls else call_of(ACT.name, {"action": acted.action})


def result_of(state: State, acted: Acted) -> CallToolResponse:
    seen = acted.observation
    if not acted.calls:
        return CallToolResponse(text=_with_actions(seen))
    result = CallToolResponse(text=seen.results[0], failed=seen.invalid, images=images.within(seen))
    images.fill(result, state.images)
    return result


def as_reply(state: State, action: str, asked: Asked) -> Answered:
    """An expert's or a fork's action, as the model would have had to write it for this agent."""
    typed = answers.from_text(state, action)
    calls = list(typed.calls) if state.converses else calls_in(action)
    offered = {tool.name for tool in asked.tools}
    if not state.converses and not (calls and all(call.name in offered for call in calls)):
        calls = [call_for(Acted(action=action))]
    for call in calls:
        call.id, call.name = "", _known_as(call.name, asked.tools)
    reply = ChatMessage(role="assistant", content="" if calls else action, tool_calls=calls)
    return Answered(model=asked.model, reply=reply, finish_reason="tool_calls" if calls else "stop")


def experts_reply(state: State, action: str, asked: Asked) -> Answered | None:
    """None if the expert has no action, or if it needs a tool that this call does not offer."""
    answered, offered = as_reply(state, action, asked), {tool.name for tool in asked.tools}
    return answered if action and all(call.name in offered for call in answered.reply.tool_calls) else None


def _known_as(name: str, tools: Sequence[Tool]) -> str:
    """Frameworks put a server's name before those of its tools."""
    return min((tool.name for tool in tools if tool.name.endswith(name)), key=len, default=name)


def _with_actions(seen: Observation) -> str:
    return "\n".join([seen.text, *(["", "Possible actions:", *seen.actions] if seen.actions else [])])
