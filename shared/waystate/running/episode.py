"""Driving one episode from wherever its journal ends, through as many attempts as it gets."""

import contextlib
import dataclasses
import itertools
import time
import traceback
from collections.abc import Sequence
from pathlib import Path

from waystate.agent import State, forks
from waystate.environments.hosting.hosts import Hosts
from waystate.environments.hosting.session import Session, features, is_inside
from waystate.environments.tools.effects import lasting_call
from waystate.errors import (
    BadInput,
    Fenced,
    InternalError,
    JournalFailure,
    WaystateError,
    one_line,
)
from waystate.gateway.hosting import Gateway
from waystate.journal import Reader, Writer, outline_of
from waystate.journal.attempts import Past, Spent
from waystate.journal.summarizing import summarize
from waystate.journal.summary import Episode
from waystate.kernel import commands
from waystate.operators.dispatch import Operators
from waystate.running import episode_metrics, episode_spans, own_agent
from waystate.running.limits import EpisodeLimits
from waystate.running.log import Log
from waystate.running.stepping import Stepper
from waystate.spec import stored_spec
from waystate.system import pauses, telemetry
from waystate.v1 import trajectory_pb2 as events

_OUTSIDE_CAUSES = (
    events.STOP_REASON_CANCELLED,
    events.STOP_REASON_BAD_INPUT,
    events.STOP_REASON_MODEL_FAILURE,
)
_NOT_RESUMED = (events.STOP_REASON_INTERRUPTED, events.STOP_REASON_REPLAY_MISMATCH)
_FURTHER_ATTEMPTS = 2
_RECORD_BYTES = 2**20
"""The steps that a fork keeps may be more than one message on the bus can hold."""


class Driver:
    def __init__(
        self,
        started: events.Started,
        writer: Writer,
        operators: Operators,
        hosts: Hosts,
        agents: own_agent.Agents,
        parents: Reader | None = None,
    ) -> None:
        """`parents` is where a fork finds the steps that it keeps."""
        self._started = started
        self._writer = writer
        self._operators = operators
        self._hosts = hosts
        self._agents = agents
        self._parents = parents
        self._past = writer.past
        self._take_up(writer.earlier, writer.seconds)

    async def run(self) -> Episode:
        """Go on from wherever the journal ends. Raises only if the journal cannot be written.

        In a run that has been resumed since, an episode that was not scored gets another attempt. So does one
        whose model call fails in the resume itself, or a server with a few bad replies would leave every resume short.
        """
        stopped, inherited = self.state.stopped, self._past.inherited
        if inherited and stopped and stopped.reason >= events.STOP_REASON_CANCELLED:
            blameless = stopped.ends_run or stopped.reason in _OUTSIDE_CAUSES
            await self._retry(onward=blameless and self.state.can_replay)
        await self._attempt()
        if inherited and self.state.stopped and self.state.stopped.reason in _NOT_RESUMED:
            await self._retry(onward=False)
            await self._attempt()
        for _ in range(_FURTHER_ATTEMPTS if self._past.resumed and not self._counted else 0):
            failed = self.state.stopped and self.state.stopped.reason == events.STOP_REASON_CALL_FAILURE
            if failed and not lasting_call(self._log.events()):
                await self._retry(onward=self.state.can_replay)
                await self._attempt()
        return await self._finish()

    async def abandon(self, reason: events.StopReason, detail: str = "") -> Episode:
        """End the episode from outside, when `run` is not running."""
        if not self.state.stopped:
            self._log.note(commands.stop(reason, detail))
        return await self._finish()

    @property
    def state(self) -> State:
        return self._log.state

    def _take_up(self, earlier: Sequence[events.Event], seconds: float) -> None:
        self._began = time.monotonic() - seconds
        self._log = Log(self._writer, earlier)
        self._counted = bool(self.state.stopped)
        if not earlier:
            self._log.note(events.Event(started=self._started))
        elif self.state.started.spec != self._started.spec:  # A resume has changed it, such as its server.
            self._log.state = dataclasses.replace(
                self.state, started=self._started, spec=stored_spec(self._started.spec)
            )

    async def _retry(self, *, onward: bool) -> None:
        await self._log.flush()
        if lasting_call(
            stored := self._log.events()
        ):  # Going onward, `_attempt` ends it again at once, and says why.
            if self.state.stopped and self.state.stopped.reason == events.STOP_REASON_INTERRUPTED:
                return
            onward = True
        await self._writer.retry(events.RETRY_ONWARD if onward else events.RETRY_AFRESH)
        discarded = self._past.discarded.after(stored[-1:] if onward else stored)
        self._past = Past(self._past.attempt + 1, discarded, resumed=True, damaged=self._past.damaged)
        self._take_up(stored[:-1] if onward else (), time.monotonic() - self._began if onward else 0)

    async def _attempt(self) -> None:
        with episode_spans.attempt(lambda: self.state, self._past.attempt):
            try:
                if self.state.task and not self.state.stopped and not self.state.can_replay:
                    detail = "its runner was lost, and this environment cannot be replayed"
                    if self.state.features.replay:
                        detail = f"its runner was lost; {forks.NOT_STARTED_AGAIN}"
                    if tool := lasting_call(self._log.events()):
                        detail = (
                            f"it is not played again, because its call to {tool} may have had side effects"
                        )
                    self._log.note(commands.stop(events.STOP_REASON_INTERRUPTED, detail))
                if not self.state.stopped:
                    await self._play()
            except (Fenced, JournalFailure):
                raise
            except Exception as failure:
                # Operators and environments explain their own, so any other is ours.
                error = failure if isinstance(failure, WaystateError) else _bug(failure)
                telemetry.log.debug("episode failed", exc_info=True)
                if not self.state.stopped:
                    self._log.note(stop_for(error))

    async def _keep_steps(self) -> None:
        assert self._parents
        fork, spec = self._started.fork, self.state.spec
        if not features(spec.env_name).replay:  # It may have declared otherwise when the parent was played.
            raise BadInput(forks.not_replayed(spec))
        parent = outline_of(await self._parents.records(fork.parent))
        if sum(map(self.state.counts, parent)) < fork.step:
            raise BadInput(f"{fork.parent} no longer has the {fork.step} steps that this fork keeps")
        size = 0
        # All but `started` of what the journal has are kept events, which a lost runner has written.
        for event in itertools.islice(forks.kept(parent, fork.step, spec), self.state.event_count - 1, None):
            # A record ends only before a step, so a fork that has all its steps has all their events.
            if size > _RECORD_BYTES and self.state.counts(event):
                await self._log.flush()
                size = 0
            size += event.ByteSize()
            self._log.note(event)
        await self._log.flush()

    async def _play(self) -> None:
        if (fork := self._started.fork).parent and (self.state.task is None or self.state.steps < fork.step):
            await self._keep_steps()
        async with self._hosts.lend(spec := self.state.spec, self._started.data_sha256) as host:
            session, limits = Session(host, shared=self.state.is_own), None
            await session.replay(self._log.events(), self.state)
            if EpisodeLimits.apply_to(spec.limits):
                limits = EpisodeLimits(spec, Spent(fork.tokens, fork.cost), self._log.events())
            steps = Stepper(self._log, session, self._operators, limits, is_damaged=self._past.damaged)
            with pauses.watched(limits.paused) if limits else contextlib.nullcontext():
                stop = await (self._play_own(steps) if self.state.is_own else steps.advance())
            assert stop
            self._log.note(stop)

    async def _play_own(self, steps: Stepper) -> events.Event:
        if not is_inside(self.state.spec):
            return await own_agent.play(steps, self._agents)
        # A sandbox is beside its runner, so it has a gateway there, which serves no other episode.
        async with contextlib.aclosing(Gateway(sandbox=steps.session.host)) as gateway:
            return await own_agent.play(steps, gateway)

    async def _finish(self) -> Episode:
        await self._log.flush()
        summary = summarize(self.state, self._log.events(), time.monotonic() - self._began)
        if self._past.attempt > 1:
            summary = summary.model_copy(update=self._past.figures)
        await self._writer.finish(summary)
        if not self._counted:
            episode_metrics.record(self.state.spec, summary)
        return summary


def stop_for(error: WaystateError) -> events.Event:
    stop = commands.stop(f"STOP_REASON_{error.stop_reason.upper()}", one_line(error, 2000))
    stop.stopped.ends_run = error.ends_run
    if error.spent:
        stop.origin.MergeFromString(error.spent)
    return stop


def _bug(error: Exception) -> InternalError:
    frames = traceback.extract_tb(error.__traceback__)
    last = [frame for frame in frames if "waystate" in Path(frame.filename).parts][-1]
    return InternalError(
        f"waystate itself failed, in {Path(last.filename).name}, line {last.lineno}: "
        f"{type(error).__name__}: {one_line(error)}"
    )
