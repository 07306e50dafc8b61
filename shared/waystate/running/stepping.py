"""Carrying out an agent's commands, and noting the events."""

import math

from waystate.agent import State, event_for, policy_of, requests
from waystate.agent.answers import Response
from waystate.calls import written
from waystate.environments.hosting.session import Session
from waystate.environments.tools import users
from waystate.environments.tools.effects import UNKNOWN_CALLS, has_lasting_tools
from waystate.errors import CallFailure, ContextOverflow, DeadlineExceeded, ReplyLimit
from waystate.kernel import commands
from waystate.operators.dispatch import Operators
from waystate.rpc import method_of
from waystate.running import episode_spans
from waystate.running.limits import EpisodeLimits, out_of_time
from waystate.running.log import Log
from waystate.system import pauses, telemetry
from waystate.v1 import trajectory_pb2 as events
from waystate.v1.operators_pb2 import DecideRequest
from waystate.v1.origin_pb2 import ChatMessage, Origin

_STEPS = (commands.Act, commands.Probe)


class Stepper:
    def __init__(
        self,
        log: Log,
        session: Session,
        operators: Operators,
        limits: EpisodeLimits | None,
        *,
        is_damaged: bool,
    ) -> None:
        """`is_damaged`: an earlier attempt was made, whose journal can no longer be read."""
        self.log, self.session, self.limits = log, session, limits
        self.spec = log.state.started.spec
        """Read once, since each reading of a message's text copies it."""
        self._operators = operators
        self._is_damaged = is_damaged
        self._next_command, self._is_traced = policy_of(log.state), telemetry.is_tracing()

    @property
    def seconds_left(self) -> float:
        return self.limits.seconds_left if self.limits else math.inf

    async def advance(self, ending: events.Event | None = None) -> events.Event | None:
        """As far as the stop, which is left to the caller to note, or until it is the turn of somebody's own agent."""
        log = self.log
        while not isinstance(command := self._next_command(log.state, ending), commands.Listen | None):
            # What is left to do once the environment has given its verdict is no reason to lose that. Nor may an
            # own agent lose an answer that it has paid for, so it meets its limits only when it calls its model.
            limits = (
                self.limits if self.limits and not (log.state.observation.done or log.state.is_own) else None
            )
            if limits and (stop := limits.before(command)):
                return stop
            if isinstance(command, commands.Ask):
                event = await self._ask(command, limits.seconds_left if limits else math.inf)
            elif isinstance(command, commands.Note):
                if (event := command.event).HasField("stopped"):
                    return event
            else:
                event = await self.carry_out(command)
            if (has := log.state.features).uses and event.realized.kind:
                event.realized.uses.extend(await self.session.uses(written(event.realized)))
            if has.truths and event.HasField("validated"):
                event.validated.truths.extend(await self.session.truths(log.state))
            if has.scores_replies and event.HasField("realized") and event.origin.calls:
                call = event.origin.calls[-1]
                reply = ChatMessage(role="assistant", content=call.reply, tool_calls=call.tool_calls)
                event.realized.reward = await self.session.reward(call.messages, reply)
            self.note(event)
            if self._is_damaged and has_lasting_tools(log.state):
                return commands.stop(events.STOP_REASON_INTERRUPTED, UNKNOWN_CALLS)
        return None

    def note(self, event: events.Event) -> None:
        if self._is_traced:
            episode_spans.verdicts(self.log.state, event)
        self.log.note(event)
        if self.limits:
            self.limits.count(event)

    async def carry_out(self, command: commands.Command) -> events.Event:
        if isinstance(command, _STEPS):
            await self.log.flush()
        state = self.log.state
        if isinstance(command, commands.Act) and not state.features.replay and command.action.calls:
            changes = {tool.name for tool in state.tools if not tool.read_only}
            if any(call.name in changes for call in command.action.calls):
                await self.log.writer.commit()
        work = self.session.carry_out(command, state, self._as_user)
        return await (episode_spans.in_environment(command, state, work) if self._is_traced else work)

    async def call(self, request: requests.Request, left: float) -> Response:
        """`left` is the seconds that the episode has."""
        spec = self.log.state.spec
        try:
            with pauses.deadline(min(spec.operator_timeout, left)):
                return await self._operators.call(request, self.spec)
        except TimeoutError:
            if left < spec.operator_timeout:
                raise out_of_time(spec.limits, left) from None
            raise DeadlineExceeded(
                f"the {method_of(request).operator} gave no answer in {spec.operator_timeout:g} s; "
                "check it, or raise operator_timeout"
            ) from None

    async def _as_user(self, question: users.Question) -> str | None:
        """Neither its time nor its failure is the agent's."""
        state, had = self.log.state, self.seconds_left
        said = [ChatMessage(role=role, content=text) for role, text in question.said]
        try:
            event = event_for(state, await self.call(requests.reply(state, question.text, said), math.inf))
        except (CallFailure, ContextOverflow, ReplyLimit) as error:
            failure = CallFailure(f"the model that plays the user gave no reply: {error}")
            failure.spent = error.spent
            raise failure from None
        if self.limits:
            self.limits.put_back(had)
        self.note(event)
        await self.log.flush()
        return event.replied.message or None

    async def _ask(self, command: commands.Ask, left: float) -> events.Event:
        state: State = self.log.state
        request, had = requests.BY_CALL[command.call](state), self.seconds_left
        watches = state.spec.sdp.mode == "watch" and command.call in ("propose", "validate", "replan")
        if state.spec.probe.policy == "oracle" and isinstance(request, DecideRequest):
            request.wrong.extend(await self.session.wrong_fields(state))
        try:
            event = event_for(state, await self.call(request, left))
        except (CallFailure, ContextOverflow, ReplyLimit) as error:
            if not watches:
                raise
            # Whoever only watches may not end the episode. It has given no plan, or no verdict.
            event = event_for(state, method_of(request).response(origin=Origin.FromString(error.spent)))
        if state.is_own and watches and self.limits:
            self.limits.put_back(had)
        if state.is_own and event.HasField("validated"):
            event.validated.late = self.log.state.actions - state.actions
        return event
