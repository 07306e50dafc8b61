"""What an operator is given, and the class that a user's own operator extends."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

from waystate.agent.requests import Request
from waystate.errors import ContextOverflow
from waystate.model import prompts, shortening, tool_use
from waystate.model.client import ModelClient
from waystate.model.records import Reply
from waystate.spec import Spec, stored_spec
from waystate.spec.sections import ModelSpec, OperatorSpec
from waystate.v1.origin_pb2 import ChatMessage, Controls, Origin
from waystate.v1.world_pb2 import Tool

T = TypeVar("T")
_READINGS = 3
_RETRY_TEMPERATURE = 0.7


class Operator:
    """One implementation of one service in operators.proto.

    Give it an async method for each call, named in lower case, from the request message to the response
    message. Install it under the entry point group `waystate.operators` as "<operator>.<implementation>".
    """

    templates: ClassVar[Sequence[str]] = ()
    """The names of the .jinja files beside the class, which a spec may replace."""

    def __init__(self, models: ModelClient) -> None:
        self.models = models

    @classmethod
    def check(cls, spec: Spec) -> None:
        """Raise `BadInput` for a spec that cannot work. The embedded mode calls it before anything starts."""

    def consult(self, request: Request, operator: str) -> "Consultation":
        return Consultation(self, request, operator)


def source_of(kind: type[Operator], name: str, settings: OperatorSpec) -> str:
    return settings.prompts.get(name) or prompts.packaged(kind.__module__.rpartition(".")[0], name)


class Consultation:
    """The model calls that go into one answer. `origin` lists them."""

    def __init__(self, owner: Operator, request: Request, operator: str) -> None:
        self.spec = stored_spec(request.call.spec)
        self.model = self.spec.model_of(operator)
        self.seed, self.policy = request.call.seed, request.call.policy
        self.origin = Origin()
        self._owner = owner
        self._operator = operator
        self._replies: list[Reply] = []
        self._request = request
        self._settings: OperatorSpec = getattr(self.spec, operator)

    @property
    def answering(self) -> ModelSpec:
        """`model` or, in training, the policy's weights."""
        if not self.policy.model:
            return self.model
        trained = self.model.temperature > 0
        return self.model.model_copy(update={"name": self.policy.model, "record_tokens": trained})

    def prompt(
        self, name: str, examples: Iterable[Mapping[str, Any]] = (), **values: Any
    ) -> list[ChatMessage]:
        """Render a template with the fields of the request, and `values`.

        If it leaves out the task's instructions, they come first.
        """
        messages = self._render(name, examples, values)
        instructions = getattr(self._request, "instructions", "").strip()
        if not instructions or any(instructions in message.content for message in messages):
            return messages
        own = messages.pop(0).content if messages[0].role == "system" else ""
        return [ChatMessage(role="system", content=f"{instructions}\n\n{own}".rstrip()), *messages]

    def text(self, name: str, **values: Any) -> str:
        """Render a template that is only a part of a prompt."""
        return self._render(name, (), values)[-1].content

    def _render(
        self, name: str, examples: Iterable[Mapping[str, Any]], values: Mapping[str, Any]
    ) -> list[ChatMessage]:
        source = source_of(type(self._owner), name, self._settings)
        names = [field.name for field in self._request.DESCRIPTOR.fields if field.name != "call"]
        fields = {name: getattr(self._request, name) for name in names}
        if "tools" in fields:
            fields["signatures"] = [tool_use.signature(tool) for tool in fields["tools"]]
        fields |= {"reasoning": self._request.call.reasoning, "aided": self.spec.is_aided}
        return prompts.render(source, {**fields, **values}, examples)

    async def ask_to_fit(
        self, messages: Sequence[ChatMessage], read: Callable[[Reply], T | None], **options: Any
    ) -> T | None:
        """As `ask`. A question that does not fit the model's context loses its middle."""
        is_cut = False
        while True:
            try:
                result = await self.ask(messages, read, **options)
            except ContextOverflow:
                if not (shorter := shortening.question(messages)):
                    raise
                messages, is_cut = shorter, True
                continue
            if is_cut:
                self.note(f"the middle of a question to the {self._operator} was removed to fit the context")
            return result

    def note(self, adjustment: str) -> None:
        """Have the run say how the last call differed from what it should have been."""
        self._replies[-1].call.adjustments.append(adjustment)
        self.origin.calls[-1].adjustments.append(adjustment)

    async def ask(
        self,
        messages: Sequence[ChatMessage],
        read: Callable[[Reply], T | None],
        *,
        max_tokens: int | None,
        choices: Sequence[str] = (),
        stop: Sequence[str] = (),
        logprobs: bool = False,
        draw: int = 0,
        tools: Sequence[Tool] = (),
        converses: bool = False,
        lasting: Sequence[int] = (),
        controls: Controls | None = None,
    ) -> T | None:
        """What `read` makes of the model's reply; None if it can make nothing of three replies.

        Calls that differ in `draw` are sampled independently. So that a provider can cache it, say that the
        next prompt goes on from this one (`converses`), or at which offsets it repeats the last message (`lasting`).
        """
        settings = self.answering
        for attempt in range(_READINGS):
            reply = await self._owner.models.chat(
                settings,
                messages,
                seed=(self.seed + _READINGS * draw + attempt) % 2**31,
                max_tokens=max_tokens,
                choices=choices,
                stop=stop,
                logprobs=logprobs,
                tools=tools,
                converses=converses,
                lasting=lasting,
                controls=controls,
            )
            if reply.call.HasField("tokens"):
                reply.call.tokens.policy_version = self.policy.version
            result = read(reply)  # It may mark the call.
            self.origin.calls.add().CopyFrom(reply.call)
            self._replies.append(reply)
            if result is not None:
                return result
            # A greedy model would only say the same again.
            settings = settings.model_copy(
                update={"temperature": max(settings.temperature, _RETRY_TEMPERATURE)}
            )
        return None
