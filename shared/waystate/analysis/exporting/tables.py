"""The kinds of row. Their fields are public, and docs/journal.md lists them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from pydantic import BaseModel

from waystate import journal
from waystate.agent import fold, moments
from waystate.analysis.chats import Message, prompt_of, reply_of, tools_of
from waystate.analysis.replies import Replies
from waystate.calls import each_probe, written
from waystate.journal.stores import Stored
from waystate.journal.summary import Episode
from waystate.v1.trajectory_pb2 import Acted


class _OfEpisode(BaseModel):
    """Nulls are avoided, since `datasets` guesses the types of JSON from its first rows."""

    episode: str
    task: str
    seed: int
    success: bool | None
    """The episode's."""
    step: int


class Step(_OfEpisode):
    target: str = ""
    action: str = ""
    probe: str = ""
    """The field, if the step was a probe. Its answer is the observation."""
    observation: str
    reward: float = 0
    invalid: bool = False
    k: int = 0
    flagged: bool = False
    thought: str = ""
    thread: int = 0


class Transition(_OfEpisode):
    """(s, a, s'). After a cascade, s' is the last of the k predicates."""

    goal: str
    state: str
    action: str
    next_state: str
    evidence: str
    k: int
    earlier_actions: list[str]
    """Those taken from s that certified nothing."""
    reward: float
    """Of them all."""
    revoked: bool


class Chat(_OfEpisode):
    operator: str
    model: str
    k: int
    """What a validator's calls came to. Its threshold may have overruled the reply."""
    messages: list[Message]
    """The prompt, and then the reply as the assistant's."""
    tools: str
    """Their schemas, as a JSON list."""
    thread: int


def steps(stored: Stored) -> Iterator[Step]:
    rows: list[Step] = []
    actions: list[Step] = []
    replies, idle = Replies(), dict[int, Step]()
    for before, event, after in moments(stored.outline):
        reply = replies.steps.get(step := replies.see(before, event))
        common: dict[str, Any] = _common(stored, step if reply else after.steps) | {
            "target": before.planning.plan[0] if before.planning.plan else "",
            "thread": reply.thread if reply else 0,
        }
        match event.WhichOneof("kind"):
            case "reset":
                rows.append(Step(**common, observation=event.reset.observation.text))
            case "called":  # Its row stays only if no action comes of it.
                answered = event.called.answered
                idle[step] = Step(**common, observation=answered.overflow, thought=answered.reply.content)
            case "acted":
                seen, thought = event.acted.observation, before.intended.thought if before.intended else ""
                idle.pop(step, None)
                outcome: dict[str, Any] = {
                    "observation": seen.text,
                    "reward": seen.reward,
                    "invalid": seen.invalid,
                    "thought": reply.thought if reply else thought,
                }
                actions.append(Step(**common, action=written(event.acted), **outcome))
                rows.append(actions[-1])
            case "probed":
                rows.append(
                    Step(
                        **common,
                        probe="; ".join(each.field for each in each_probe(event.probed)),
                        observation="\n".join(each.result or each.value for each in each_probe(event.probed)),
                    )
                )
            case "validated":
                rows[-1 - event.validated.late].k += event.validated.k
            case "judged":
                for number in event.judged.flagged:
                    actions[number - 1].flagged = True
    return iter(sorted([*rows, *idle.values()], key=lambda row: row.step))


def transitions(stored: Stored) -> Iterator[Transition]:
    revoked = fold(events := stored.outline).planning.revoked
    taken, replies = list[Acted](), Replies()
    for before, event, after in moments(events):
        step = replies.see(before, event)
        if event.HasField("acted"):
            taken.append(event.acted)
        judged = max(len(taken) - event.validated.late, 0)
        if event.validated.k and judged:
            actions = list(map(written, taken[:judged]))
            yield Transition(
                **_common(stored, step),
                goal=after.goal,
                state=before.planning.current.predicate,
                action=actions[-1],
                next_state=after.planning.current.predicate,
                evidence=after.planning.current.evidence,
                k=event.validated.k,
                earlier_actions=actions[:-1],
                reward=sum(acted.observation.reward for acted in taken[:judged]),
                revoked=len(after.planning.certified) - 1 in revoked,
            )
        if event.validated.k or (
            event.HasField("revoked") and after.planning.current != before.planning.current
        ):
            del taken[:judged]


def chats(stored: Stored) -> Iterator[Chat]:
    replies = Replies()
    for before, event, _ in moments(journal.each_event(stored.records)):
        reply = replies.steps.get(step := replies.see(before, event))
        # A stop's calls have no text, and the user's hold what the agent must never learn.
        for call in () if event.WhichOneof("kind") in ("stopped", "replied") else event.origin.calls:
            yield Chat(
                **_common(stored, step),
                operator=event.origin.operator,
                model=call.model,
                k=event.validated.k,
                messages=[*prompt_of(call), reply_of(call)],
                tools=tools_of(call),
                thread=reply.thread if reply else 0,
            )


def _common(stored: Stored, step: int) -> dict[str, Any]:
    e = stored.summary
    return {"episode": e.id, "task": e.task, "seed": e.seed, "success": e.success, "step": step}


class Table(NamedTuple):
    row: type[BaseModel]
    rows: Callable[[Stored], Iterable[BaseModel]]
    needs_steps: bool = True


TABLES = {
    "episodes": Table(Episode, lambda stored: [stored.summary], needs_steps=False),
    "steps": Table(Step, steps),
    "transitions": Table(Transition, transitions),
    "chat": Table(Chat, chats),
}
