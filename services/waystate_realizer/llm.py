from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from waystate.model import replies, tool_use
from waystate.model.client import Reply
from waystate.operators import Consultation, Operator
from waystate.spec import Spec
from waystate.v1.operators_pb2 import ReactRequest, ReactResponse, RealizeRequest, RealizeResponse, Turn
from waystate.v1.origin_pb2 import ChatMessage
from waystate.v1.world_pb2 import Example
from waystate_realizer import conversation, listing

_FREE_TEXT_TOKENS = 512
_CALL_TOKENS = 1024
_THOUGHT_TOKENS = 192


class _Decision(NamedTuple):
    action: str = ""
    thought: str = ""
    actions_cut: int = 0


class LlmRealizer(Operator):
    templates = ("realize", "react", "compact", "call", "milestone", "go_on")

    async def realize(self, request: RealizeRequest) -> RealizeResponse:
        model = self.consult(request, "realizer")
        decision = await (_call(model, request) if request.tools else _choose(model, "realize", request))
        return RealizeResponse(origin=model.origin, **decision._asdict())

    async def react(self, request: ReactRequest) -> ReactResponse:
        model = self.consult(request, "realizer")
        decision = await (_call(model, request) if request.tools else _choose(model, "react", request))
        return ReactResponse(origin=model.origin, **decision._asdict())


async def _choose(model: Consultation, template: str, request: RealizeRequest | ReactRequest) -> _Decision:
    if len(request.actions) == 1 and not (request.call.policy.model or model.spec.model.record_tokens):
        return _Decision(request.actions[0])
    aim = request.target if isinstance(request, RealizeRequest) else request.goal
    if model.spec.compact:
        template, listed, cut = "compact", [], 0
    elif model.spec.focus:
        listed, cut = listing.focused(request.actions, request.beliefs), 0
    else:
        listed = listing.shortlist(request.actions, aim)
        cut = len(request.actions) - len(listed)
    examples = [_shown(example, request, model.spec) for example in request.aids.examples if example.action]

    def read(text: str, reply: Reply) -> str | None:
        if request.actions:
            return replies.choice(text, request.actions)
        return (
            None if reply.call.finish_reason == "length" else replies.action(text)
        )  # Half of one could do harm.

    decision = await _decide(
        model,
        model.prompt(template, examples, actions=listed, unlisted=cut),
        read,
        think=request.call.reasoning,
        max_tokens=max([64, *map(len, request.actions)]) if request.actions else _FREE_TEXT_TOKENS,
        choices=listing.choices(request.actions),
    )
    return decision._replace(actions_cut=cut)


def _shown(example: Example, request: RealizeRequest | ReactRequest, spec: Spec) -> dict[str, Any]:
    """An example, with the same parts as the question that follows it."""
    seen = example.observation if spec.focus else ""
    actions = listing.focused(example.actions, example.beliefs) if spec.focus else example.actions
    return {
        "goal": example.goal,
        "target": example.target,
        "state": None,
        "observation": seen,
        "history": [Turn(observation=seen)] if seen else [],
        "tried": [],
        "beliefs": example.beliefs if request.beliefs else [],
        "actions": actions if request.actions else [],
        "unlisted": 0,
        "reasoning": request.call.reasoning and bool(example.thought),
        "thought": example.thought,
        "action": example.action,
    }


async def _call(model: Consultation, request: RealizeRequest | ReactRequest) -> _Decision:
    def read(text: str, reply: Reply) -> str | None:
        if reply.call.tool_calls:
            return tool_use.action_of(reply.call.tool_calls)
        if text and reply.call.finish_reason == "length":
            reply.call.adjustments.append("a reply reached its limit of tokens; raise model.max_tokens")
        return None if tool_use.is_unfinished(text) else text

    messages = conversation.of(model, request)
    return await _decide(
        model, messages, read, think=request.call.reasoning, max_tokens=_CALL_TOKENS, tools=request.tools
    )


async def _decide(
    model: Consultation,
    messages: Sequence[ChatMessage],
    read: Callable[[str, Reply], str | None],
    *,
    think: bool,
    max_tokens: int,
    choices: Sequence[str] = (),
    **options: Any,
) -> _Decision:
    """A thought and its action are asked for together. If only the thought comes, a second call asks for the action."""

    def decision(reply: Reply, asked_again: bool = False) -> _Decision:
        said = reply.call.reply
        thought, text = ("", said) if said in choices else replies.parted(said)
        if reply.call.tool_calls:
            thought = thought or text
        elif asked_again and not text:  # What follows the thought's line has no label.
            thought, _, rest = thought.partition("\n")
            text = replies.parted(rest)[1]  # It may be one more thought.
        return _Decision(read(text.strip(), reply) or "", thought.strip())

    def first_decision(reply: Reply) -> _Decision:
        found = decision(reply)
        reply.call.thought_only = bool(found.thought and not found.action)
        return found

    first = _Decision()
    if think:
        # A small model that goes straight on makes up the result of the call or the action that it has in mind.
        stop = ["Answer:"] if "tools" in options else ["\nObservation:", "\nThought:"]
        limit = max_tokens + _THOUGHT_TOKENS
        first = await model.ask(messages, first_decision, max_tokens=limit, stop=stop, **options) or first
        if first.action:
            return first
        if first.thought:
            thought = ChatMessage(role="assistant", content=f"Thought: {first.thought}")
            messages = [*messages, thought, *model.prompt("go_on")]
            if "tools" in options:  # One that thinks on after its answer makes calls that nobody asked for.
                options["stop"] = ["\nThought:"]
    last = await model.ask(
        messages,
        lambda reply: found if (found := decision(reply, think)).action else None,
        max_tokens=max_tokens,
        choices=choices,
        **options,
    )
    return _Decision(last.action if last else "", first.thought or (last.thought if last else ""))
