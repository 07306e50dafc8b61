"""What the model calls of somebody's own agent have to teach. The prompt of each lesson is the agent's own."""

from collections.abc import Sequence

from waystate.agent import State, offering, requests, threads
from waystate.operators.dispatch import Operators
from waystate.spec import Spec
from waystate.training.distillation.student import Student, under
from waystate.v1.operators_pb2 import RelayResponse
from waystate.v1.origin_pb2 import Answered, ModelCall
from waystate.v1.trajectory_pb2 import Event


class OwnCalls:
    """Each method takes the state before a `called` event."""

    def __init__(self, events: Sequence[Event], student: Student) -> None:
        self._student, self._calls = student, threads.calls_of(events)
        self._refused: set[int] = set()
        """The steps of which the environment refused an action."""
        steps = {made.id: call.step for call in self._calls for made in call.reply.tool_calls}
        step = 0
        for event in events:
            step += event.HasField("called")
            if event.acted.observation.invalid:
                self._refused.add(steps.get(event.acted.calls[0].id, step) if event.acted.calls else step)

    async def as_made(self, state: State) -> list[ModelCall]:
        if not (call := self._trained(state)) or call.step in self._refused:
            return []
        return await self._lessons(state, call, call.event.answered)

    async def by_expert(self, state: State) -> list[ModelCall]:
        if not (call := self._trained(state)) or not (advice := state.advice.given):
            return []
        return await self._lessons(state, call, offering.experts_reply(state, advice.action, call.asked))

    async def by_teacher(self, state: State, teacher: Spec, operators: Operators) -> list[ModelCall]:
        if not (call := self._trained(state)):
            return []
        if state.spec.model == teacher.model and not state.spec.expert.share:
            return await self._lessons(state, call, call.event.answered)
        taught = under(teacher, state)
        response = await operators.call(
            requests.relay(taught, call.asked, str(call.step)), taught.started.spec
        )
        assert isinstance(response, RelayResponse)
        return await self._lessons(state, call, response.answered)

    def _trained(self, state: State) -> threads.Call | None:
        call, spec = self._calls[state.steps], self._student.spec
        is_wanted = spec.own_agent and threads.is_trained(call.asked, spec)
        return call if is_wanted and not call.event.answered.overflow else None

    async def _lessons(self, state: State, call: threads.Call, answer: Answered | None) -> list[ModelCall]:
        if not answer or answer.overflow or answer.finish_reason == "length":
            return []

        def asking(state: State) -> requests.Request:
            request = requests.relay(state, call.asked)
            request.strategy = request.strategy if state.spec.strategy.enabled else ""
            return request

        reply = ModelCall(reply=answer.reply.content, tool_calls=answer.reply.tool_calls)
        return await self._student.lessons(state, asking, reply)
