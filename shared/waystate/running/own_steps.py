"""The calls that somebody's own agent makes for the first time. Each is in the journal before the agent hears of it."""

import asyncio
from collections.abc import Sequence

from waystate import copies
from waystate.agent import faults, offering, policy, requests, threads
from waystate.agent.threads import Question, Threads
from waystate.calls import arguments_of, identified
from waystate.environments.hosting.showing import NOT_TRAINED
from waystate.environments.tools import results
from waystate.errors import ONLY_THIS_PROMPT, BadInput, CallFailure, WaystateError
from waystate.kernel import commands
from waystate.running.limits import out_of_time
from waystate.running.stepping import Stepper
from waystate.v1 import trajectory_pb2 as events
from waystate.v1.operators_pb2 import RelayRequest, RelayResponse
from waystate.v1.origin_pb2 import Answered, ToolCall
from waystate.v1.world_pb2 import Image


class Over(Exception):
    """The episode has come to an end that is nobody's failure."""

    def __init__(self, stop: events.Event | None = None) -> None:
        self.stop = stop
        """None if the state shows it."""


class OwnSteps:
    """Model calls go on side by side, and the environment takes one action at a time."""

    def __init__(self, stepper: Stepper, known: Threads) -> None:
        self._stepper, self._log, self._known = stepper, stepper.log, known
        self._preparing, self._acting = asyncio.Lock(), asyncio.Lock()
        self._granted = self._log.state.steps
        """Steps, with those that are under way."""
        self._open = {call.id: call for each in known.calls for call in each.reply.tool_calls}
        """The calls that the model has made, and of whose results nothing is known."""
        for call in (call for event in self._log.events() for call in event.acted.calls):
            self._open.pop(call.id, None)

    async def ask_model(self, question: Question, shown: Sequence[Image], waited: float) -> Answered:
        stepper, draw = self._stepper, self._known.draw(question)
        if shown and self._log.state.started.policy.model:
            raise BadInput(f"the agent shows its model images, and {NOT_TRAINED}")
        async with self._preparing:
            await self._note_results(question)
            await self._prepare()
            state, before, self._granted = self._log.state, self._granted, self._granted + 1
        is_trained, fork = threads.is_trained(question.asked, state.spec), state.started.fork
        given: Answered | None = None
        if before == fork.step and fork.action:
            given = offering.as_reply(state, fork.action, question.asked)
        elif is_trained and (advised := policy.experts_action(state)):
            given = offering.experts_reply(state, advised, question.asked)
        if given:
            response = RelayResponse(answered=given)
        else:
            request = requests.relay(state, question.asked, f"{question.key}/{draw}", frozen=not is_trained)
            copies.extend(request.call.images, (image for image in shown if image.sha256 not in state.images))
            self._known.attach(request.asked)
            response = await self._relay(request)
        reward = 0.0
        if state.features.scores_replies and is_trained and not response.answered.overflow:
            try:
                reward = await stepper.session.reward(question.messages, response.answered.reply)
            except WaystateError as error:
                error.spent = response.origin.SerializeToString()
                raise
        called = (event := self._known.add(question, response.answered, draw, frozen=not is_trained)).called
        called.waited, called.reward = waited, reward
        copies.extend(called.images, (image for image in shown if image.sha256 not in self._log.state.images))
        if not given:
            event.origin.CopyFrom(response.origin)
        answered = self._known.calls[-1].event.answered
        self._open |= {call.id: call for call in answered.reply.tool_calls}
        stepper.note(event)
        await self._log.flush()
        return answered

    async def call_tool(self, call: ToolCall, waited: float) -> events.Acted:
        async with self._acting:
            state = self._log.state
            if state.observation.done:
                raise Over
            # Our own agent can take as many, so no agent wins by doing more between two model calls.
            if state.actions >= (most := state.horizon * (results.MAX_CALLS if state.converses else 1)):
                raise Over(commands.stop(events.STOP_REASON_HORIZON, f"it took {most:,} actions"))
            if self._stepper.seconds_left <= 0:
                raise out_of_time(state.spec.limits)
            action = offering.action_for(state, self._identified(call))
            action.waited = waited
            acted = await self.act(action)
        if acted.observation.done:
            raise Over
        return acted

    async def act(self, action: events.Realized) -> events.Acted:
        self._stepper.note(events.Event(realized=action))
        self._stepper.note(event := await self._stepper.carry_out(commands.Act(action)))
        await self._log.flush()
        return event.acted

    async def _relay(self, request: RelayRequest) -> RelayResponse:
        """An agent that trims its history badly does so in long episodes, so leaving them out would raise its score."""
        try:
            response = await self._stepper.call(request, self._stepper.seconds_left)
        except CallFailure as failure:
            is_refused = f"{ONLY_THIS_PROMPT} answered" in str(failure)
            if is_refused and (fault := faults.of(request.asked, self._log.state.tools)):
                detail = f"the agent sent a request in which {fault}; {failure}"
                raise Over(commands.stop(events.STOP_REASON_AGENT_FAILURE, detail)) from None
            raise
        assert isinstance(response, RelayResponse)
        return response

    async def _prepare(self) -> None:
        state, limits = self._log.state, self._stepper.limits
        if self._granted >= state.horizon:
            raise Over(commands.stop(events.STOP_REASON_HORIZON))
        if stop := (limits and limits.before(commands.Ask("relay"))) or await self._stepper.advance():
            raise Over(stop)

    async def _note_results(self, question: Question) -> None:
        """Those of the agent's own tools show only in what it next tells its model."""
        told = {m.tool_call_id: m.content for m in question.messages if m.tool_call_id in self._open}
        if not told or not self._log.state.converses:
            return
        calls = [self._open.pop(name) for name in told]
        seen = results.observation_of([results.Result(text) for text in told.values()])
        async with self._acting:
            if (state := self._log.state).observation.done:
                raise Over
            seen.score, seen.success = state.observation.score, state.observation.success
            acted = events.Acted(kind=events.ACTION_KIND_CALLS, calls=calls, observation=seen, elsewhere=True)
            await self._stepper.session.recall(acted, state)
            self._stepper.note(events.Event(acted=acted))

    def _identified(self, call: ToolCall) -> ToolCall:
        """MCP carries no id, so it is given that of the model's call which it seems to be."""
        arguments = arguments_of(call)
        named = [each for each in reversed(self._open.values()) if each.name.endswith(call.name)]
        if meant := min(named, key=lambda each: arguments_of(each) != arguments, default=None):
            return ToolCall(id=self._open.pop(meant.id).id, name=call.name, arguments=call.arguments)
        return identified([call], self._log.state.actions)[0]
