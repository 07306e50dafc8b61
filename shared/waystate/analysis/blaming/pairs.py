"""Preference pairs: one prompt, the reply that a winning fork gave to it, and the reply that is blamed."""

import itertools
from collections.abc import AsyncIterator, Iterable, Sequence

from pydantic import BaseModel

from waystate import journal
from waystate.agent import moments
from waystate.agent.threads import Question
from waystate.analysis.blaming import verdicts
from waystate.analysis.chats import Message, prompt_of, reply_of, tools_of
from waystate.errors import BadInput
from waystate.journal.stores import Stores
from waystate.running.forking import Parent
from waystate.spec import stored_spec
from waystate.v1.origin_pb2 import Asked, ModelCall
from waystate.v1.trajectory_pb2 import Record


class Pair(BaseModel):
    """The first four fields are TRL's conversational preference format."""

    prompt: list[Message]
    chosen: list[Message]
    rejected: list[Message]
    tools: str
    episode: str
    fork: str
    step: int
    chosen_action: str
    rejected_action: str
    chosen_won: float
    rejected_won: float
    """The share of forks that won after each."""


async def of(stores: Stores, name: str) -> AsyncIterator[list[Pair]]:
    """For each episode that was blamed on a step. `name` is a run of `blame`'s forks, or what they examined."""
    run_id, index = journal.parse_id(name)
    if index is None and (await stores.entry(run_id)).blames:
        runs = [run_id]
    else:
        runs = [
            run for run in await stores.runs() if (await stores.entry(run)).blames.partition("-")[0] == run_id
        ]
    if not runs:
        raise BadInput(f"pairs come from forks; run `waystate blame {name}` first")
    seen = set[str]()
    for run in reversed(runs):
        async for parent, found in verdicts.each(stores, run, "" if index is None else name):
            if found.step and found.episode not in seen:
                seen.add(found.episode)
                yield [pair async for pair in _pairs(stores, parent, found, found.step)]


async def _pairs(stores: Stores, parent: Parent, found: verdicts.Blame, step: int) -> AsyncIterator[Pair]:
    worse = _choosing(parent, await stores.records(found.episode), step)
    for other in found.better:
        if not (calls := _choosing(parent, records := await stores.records(other.episode), step)):
            continue
        if parent.end.is_own:
            blamed = verdicts.own_call(parent, parent.events, step)
            if (
                not blamed
                or blamed.event.answered.overflow
                or (worse and _differ(worse[0], calls[0], records))
            ):
                continue
            rejected = reply_of(ModelCall(reply=blamed.reply.content, tool_calls=blamed.reply.tool_calls))
        elif worse and worse[0].messages == calls[0].messages:
            rejected = _reply(worse)
        elif not worse and found.action and _reply(calls).content == other.action:
            rejected = Message(
                role="assistant", content=found.action
            )  # No model chose it, but one could have.
        else:
            continue
        yield Pair(
            prompt=prompt_of(calls[0]),
            chosen=[_reply(calls)],
            rejected=[rejected],
            tools=tools_of(calls[0]),
            episode=found.episode,
            fork=other.episode,
            step=step,
            chosen_action=other.action,
            rejected_action=found.action,
            chosen_won=other.won / other.forks,
            rejected_won=next(point.chance.mean for point in found.curve if point.step == step),
        )


def _choosing(parent: Parent, records: Sequence[Record], step: int) -> list[ModelCall]:
    """The calls that chose what was done at that step of the parent, or in its place in a fork."""
    if not parent.end.is_own:
        return _calls(records, step)
    if not (call := verdicts.own_call(parent, journal.outline_of(records), step)):
        return []
    called = (event for event in journal.each_event(records) if event.HasField("called"))
    return next(itertools.islice(called, call.step - 1, None)).origin.calls[-1:]


def _differ(one: ModelCall, other: ModelCall, fork: Sequence[Record]) -> bool:
    """The agent asked the same, but the model may have been given another strategy with it."""
    ignored = stored_spec(next(journal.each_event(fork)).started.spec).agent_options.ignore
    return len({Question(Asked(messages=call.messages), ignored).key for call in (one, other)}) > 1


def _calls(records: Iterable[Record], step: int) -> list[ModelCall]:
    """Those by which the action of that step was chosen. None if the step was a probe."""
    calls: list[ModelCall] = []
    for before, event, _ in moments(journal.each_event(records)):
        if before.steps == step - 1 and event.HasField("probed"):
            return []
        if before.steps == step - 1 and event.HasField("realized"):
            calls = list(event.origin.calls)
    return calls


def _reply(calls: list[ModelCall]) -> Message:
    """A thought that took a call of its own is put before the action."""
    reply = reply_of(calls[-1])
    thoughts = [call.reply for call in calls[:-1] if call.thought_only]
    return reply.model_copy(update={"content": "\n".join(filter(None, [*thoughts, reply.content]))})
