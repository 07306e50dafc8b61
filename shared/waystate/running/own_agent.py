"""An episode whose actor is somebody's own agent. It is started once for each of the user's requests."""

import asyncio
import contextvars
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Protocol

from waystate.agent import forks, offering
from waystate.agent.replays import Replay
from waystate.agent.threads import Question, Threads
from waystate.bus import ending
from waystate.errors import BadInput, CallFailure, Fenced, ReplayMismatch
from waystate.kernel.commands import stop
from waystate.running.own_steps import Over, OwnSteps
from waystate.running.stepping import Stepper
from waystate.system import pauses
from waystate.v1 import gateway_pb2 as gateway
from waystate.v1 import trajectory_pb2 as events
from waystate.v1.origin_pb2 import Answered, ToolCall

Request = gateway.PulseRequest | gateway.AskModelRequest | gateway.ListToolsRequest | gateway.CallToolRequest
Answer = Callable[[Request], Awaitable[Any]]

_FRUITLESS_STARTS = 5


class Agents(Protocol):
    """A gateway, in this process or on the bus."""

    async def run(self, request: gateway.RunAgentRequest, answer: Answer) -> gateway.RunAgentResponse:
        """`answer` is given all that the agent asks. If it raises, or this is cancelled, the agent is ended."""


async def play(stepper: Stepper, agents: Agents) -> events.Event:
    """The stop, which has not been noted."""
    log, cause = stepper.log, None
    known = Threads(log.events(), log.state.spec.agent_options.ignore)
    while not (stopped := await stepper.advance(cause)):
        cause = await _Turn(OwnSteps(stepper, known), stepper, known).run(agents)
        if cause and cause.stopped.reason >= events.STOP_REASON_CANCELLED:
            return cause
    return stopped


class _Turn:
    """From one request of the user's to its answer. If the gateway is lost, another starts the agent again."""

    def __init__(self, steps: OwnSteps, stepper: Stepper, known: Threads) -> None:
        self._steps, self._stepper, self._log, self._known = steps, stepper, stepper.log, known
        self._options = self._log.state.spec.agent_options
        self._over = asyncio.Future[Exception]()
        """Why the agent may not go on."""
        self._starts: dict[str, int] = {}
        """The events that there were at each."""
        self._start = ""
        self._replay: asyncio.Task[Replay | None] | None = None
        self._replayed = asyncio.Event()
        self._tasks: dict[str, asyncio.Task[Any]] = {}
        """By the id of the gateway's call."""
        self._live: set[asyncio.Task[Any]] = set()
        """Those that do something for the first time. Each is seen through, whatever becomes of the agent."""
        self._held: list[Question | ToolCall] = []
        self._began_at = self._heard_at = 0.0
        self._seconds_left = stepper.seconds_left
        """When the agent was last known to be at work."""
        self._context = contextvars.Context()
        self._errors = self._pause = ""

    async def run(self, agents: Agents) -> events.Event | None:
        """What ends the episode, if its state does not show that."""
        await self._log.flush()  # Whoever takes over must know that the agent may have been started.
        first = next(event.reset.observation for event in self._log.events() if event.HasField("reset"))
        request = offering.assignment(self._log.state, first)
        request.call.spec = self._stepper.spec
        with pauses.watched(self._note_pause):
            self._context = contextvars.copy_context()
            running = asyncio.ensure_future(agents.run(request, self._answer))
            ends: list[asyncio.Future[Any]] = [running, self._over]
            try:
                await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
                self._start, pause, was_stopped = "", self._pause, self._over.done()
                await ending.end([running])
                await self._see_through()
            finally:
                async with self._log.writing:
                    await ending.end([running, *self._tasks.values(), *filter(None, [self._replay])])
        if not self._over.done() or not (was_stopped or self._has_failed or self._log.state.observation.done):
            return await self._ended(running.result(), pause)
        if not running.cancelled():
            running.exception()  # It only echoes the cause.
        if isinstance(cause := self._over.result(), Over):
            return cause.stop
        raise cause

    async def _see_through(self) -> None:
        while self._live and not self._has_failed:
            await asyncio.wait(self._live, return_when=asyncio.FIRST_COMPLETED)

    @property
    def _has_failed(self) -> bool:
        return self._over.done() and not isinstance(self._over.result(), Over)

    async def _ended(self, end: gateway.RunAgentResponse, pause: str) -> events.Event | None:
        state, self._errors = self._log.state, end.errors
        if self._replay and (replay := self._replay.result()) and replay.left:
            raise self._mismatch(replay)
        if end.failure and end.unsupported:
            raise BadInput(f"the agent needs something that the gateway lacks: {end.unsupported}")
        if end.failure and pause:
            raise CallFailure(f"the agent gave up while its call was paused: {pause}")
        if end.failure:
            is_cramped = self._known.calls and self._known.calls[-1].event.answered.overflow
            reason = events.STOP_REASON_CONTEXT_OVERFLOW if is_cramped else events.STOP_REASON_AGENT_FAILURE
            return stop(reason, self._told(end.failure + " before any model call" * (not state.steps)))
        if not state.steps:
            cure = "have it take its server from OPENAI_BASE_URL or ANTHROPIC_BASE_URL"
            return stop(
                events.STOP_REASON_NO_MODEL_CALL, self._told(f"made no call to the run's model; {cure}")
            )
        if not state.converses:
            return stop(events.STOP_REASON_NO_ACTION, "the agent ended before the task did")
        await self._stepper.advance()
        await self._steps.act(events.Realized(kind=events.ACTION_KIND_ANSWER, action=end.answer))
        return None

    async def _answer(self, request: Request) -> Any:
        start = request.line.start
        if start not in self._starts and not self._over.done():
            self._start, self._starts[start] = start, self._log.state.event_count
            self._replay = self._spawn(self._begin())
        replay = await asyncio.shield(self._replay) if self._replay else None
        response: Any = None
        if replay and start == self._start and not self._over.done():
            self._keep_time(is_the_agents=not replay.left)
            match request:
                case gateway.PulseRequest():
                    self._errors = request.errors or self._errors
                    self._check_clocks(replay)
                    response = gateway.PulseResponse()
                case gateway.ListToolsRequest():
                    tools = replay.tools if replay.left else self._log.state.tools
                    response = gateway.ListToolsResponse(
                        tools=tools if self._log.state.converses else [offering.ACT]
                    )
                case _:
                    if (name := request.call.id) not in self._tasks:
                        self._tasks[name] = self._spawn(self._serve(request, replay))
                    response = await asyncio.shield(self._tasks[name])
        if response is None:
            raise Fenced("the episode has no more use for this agent")
        return response

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """As part of the episode, with its trace and its pauses, whoever has asked."""

        async def guarded() -> Any:
            try:
                return await work
            except Exception as error:
                self._end(error)
                return None

        task = asyncio.create_task(guarded(), context=self._context.copy())
        task.add_done_callback(lambda _: work.close())  # It may have been cancelled before it began.
        return task

    def _end(self, cause: Exception) -> None:
        """A failure goes before a stop, since a call that was under way may be missing."""
        if self._over.done() and not self._has_failed and not isinstance(cause, Over):
            self._over = asyncio.Future()
        if not self._over.done():
            self._over.set_result(cause)

    async def _begin(self) -> Replay:
        for task in set(self._tasks.values()) - self._live:
            task.cancel()
        await self._see_through()
        if len(self._starts) > 1 and self._options.replay != "exact":
            detail = f"its runner and its gateway lost touch; {forks.NOT_STARTED_AGAIN}"
            raise Over(stop(events.STOP_REASON_INTERRUPTED, detail))
        if list(self._starts.values()).count(self._log.state.event_count) > _FRUITLESS_STARTS:
            detail = f"{_FRUITLESS_STARTS} gateways in turn were lost before it took another step"
            raise Over(stop(events.STOP_REASON_INTERRUPTED, detail))
        replay = Replay(self._log.events(), self._known, self._options.ignore)
        self._held, self._replayed, self._heard_at = [], asyncio.Event(), 0
        if not replay.left:
            self._replayed.set()
        self._began_at = time.monotonic()
        self._keep_time(is_the_agents=False)
        return replay

    def _keep_time(self, *, is_the_agents: bool) -> None:
        """It is not charged for the wait for a gateway, nor for being brought back to where it was."""
        if self._stepper.limits and not is_the_agents:
            self._stepper.limits.put_back(self._seconds_left)
        self._seconds_left = self._stepper.seconds_left

    async def _serve(self, request: gateway.AskModelRequest | gateway.CallToolRequest, replay: Replay) -> Any:
        asked: Question | ToolCall | None
        found: Answered | events.Acted | None
        if isinstance(request, gateway.AskModelRequest):
            found = replay.answer(asked := Question(request.asked, self._options.ignore))
        elif asked := offering.as_stored(self._log.state, request.tool_call):
            found = replay.result(asked)
        else:  # It is not journalled and meets no limit, so it is no sign of life either.
            return offering.NO_ACTION
        waited = time.monotonic() - self._heard_at if self._heard_at else 0
        self._heard_at, task = time.monotonic(), asyncio.current_task()
        assert task
        if not replay.left:
            self._replayed.set()
        if found is None:
            # It may be another thread's, which was under way when the journal ended. If it is instead a stored call
            # in other words, the rest is never asked for.
            if replay.left:
                self._held.append(asked)
                await self._replayed.wait()
            self._live.add(task)
            try:
                if isinstance(asked, Question):
                    found = await self._steps.ask_model(asked, request.call.images, waited)
                else:
                    found = await self._steps.call_tool(asked, waited)
            finally:
                self._live.discard(task)
                self._heard_at = time.monotonic()
        if not isinstance(found, Answered):
            return offering.result_of(self._log.state, found)
        response = gateway.AskModelResponse(answered=found)
        response.answered.reply.ClearField("attachment")
        return response

    def _check_clocks(self, replay: Replay) -> None:
        """Only on a sign of life from the gateway, so that its silence is never taken for the agent's."""
        if self._live:
            return
        silent = time.monotonic() - (self._heard_at or self._began_at)
        if replay.left and silent > (replay.patience if self._held else self._options.timeout):
            self._end(self._mismatch(replay))
        elif not replay.left and silent > self._options.timeout:
            did = f"made no call for the {self._options.timeout:g} s of agent_options.timeout"
            self._end(Over(stop(events.STOP_REASON_AGENT_TIMEOUT, self._told(did))))
        elif self._stepper.seconds_left <= 0:
            did = f"took more than the {self._log.state.spec.limits.episode_seconds:g} s of limits.episode_seconds"
            self._end(Over(stop(events.STOP_REASON_TIME_LIMIT, self._told(did))))

    def _mismatch(self, replay: Replay) -> ReplayMismatch:
        said = replay.difference(self._held[0] if self._held else None)
        return ReplayMismatch(said if self._held or not self._errors else f"{said}; it wrote: {self._errors}")

    def _told(self, did: str) -> str:
        return f"the agent {did}" + (f"; its error output ends: {self._errors}" if self._errors else "")

    def _note_pause(self, reason: str) -> None:
        self._pause = reason
