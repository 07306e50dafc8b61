"""What a step adds to a conversation, and what it does to the tools."""

from collections.abc import Iterable, Sequence

from waystate import images
from waystate.calls import each_probe
from waystate.v1.origin_pb2 import ChatMessage, ToolCall
from waystate.v1.trajectory_pb2 import Acted, Probed, Realized
from waystate.v1.world_pb2 import Observation, Tool


def of_action(event: Acted, intended: Realized | None) -> list[ChatMessage]:
    seen = event.observation
    if event.calls:
        messages, reply = (
            _exchange(intended.thought if intended else "", event.calls, seen.results),
            seen.goal,
        )
        for each in seen.images:
            messages[1 + each.result].images.extend(images.named([each.image]))
    else:
        messages, reply = [ChatMessage(role="assistant", content=event.action)], seen.goal or seen.text
    if intended and intended.HasField("attachment"):
        messages[0].attachment.CopyFrom(intended.attachment)
    return [*messages, ChatMessage(role="user", content=reply)] if reply and not seen.done else messages


def of_probe(event: Probed) -> list[ChatMessage]:
    if not event.HasField("call"):
        return []
    made = each_probe(event)
    messages = _exchange("", [each.call for each in made], [each.result for each in made])
    for message, each in zip(messages[1:], made, strict=True):
        message.images.extend(images.named(each.images))
    return messages


def tools_after(tools: Iterable[Tool], seen: Observation) -> tuple[Tool, ...]:
    """A changed tool keeps its place, and a new one comes last."""
    found = {tool.name: tool for tool in (*tools, *seen.tools)}
    for name in seen.withdrawn_tools:
        found.pop(name, None)
    return tuple(found.values())


def _exchange(text: str, calls: Sequence[ToolCall], results: Sequence[str]) -> list[ChatMessage]:
    messages = [ChatMessage(role="assistant", content=text, tool_calls=calls)]
    for call, result in zip(calls, results, strict=True):
        messages.append(ChatMessage(role="tool", content=result, tool_call_id=call.id))
    return messages
