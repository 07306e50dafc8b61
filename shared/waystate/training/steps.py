"""An episode as training sees it: the steps in which a model chose something, and what became of each."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from waystate.agent import State, fold, moments, threads
from waystate.spec import stored_spec
from waystate.training.settings import RewardSpec
from waystate.v1.origin_pb2 import ChatMessage, ModelCall
from waystate.v1.trajectory_pb2 import (
    STOP_REASON_ACTION_FAILURE,
    STOP_REASON_ACTION_TIMEOUT,
    STOP_REASON_SCORER_ERROR,
    Event,
)
from waystate.words import gist

Journal = Sequence[Event]

_BY_THE_ACTION = (STOP_REASON_SCORER_ERROR, STOP_REASON_ACTION_FAILURE, STOP_REASON_ACTION_TIMEOUT)
"""The action that lost such an episode has no result, and must still be learned from."""


@dataclass
class Step:
    calls: Sequence[ModelCall]
    """Those that are trained. All but the last were thoughts, or unreadable."""
    observed: Hashable
    """What the agent had last seen."""
    reward: float = 0
    """What the environment gave for its reply."""
    thread: int = 0
    readable: bool = True
    flagged: bool = False
    certified: str = ""
    """The predicate that was last certified before it, if that is the anchor."""

    def anchor(self, call: ModelCall, settings: RewardSpec) -> Hashable:
        return self.certified if settings.anchor == "certified" else self.place(call, settings)

    def place(self, call: ModelCall, settings: RewardSpec) -> Hashable:
        """What comes again in a circle. A predicate also stays the same while the agent works towards the next."""
        return tuple(call.tokens.prompt_ids) if settings.anchor == "prompt" else self.observed


def of(journal: Journal, settings: RewardSpec) -> list[Step]:
    found = _of_own_agent(journal) if _is_own(journal) else _of_our_agent(journal)
    if settings.anchor == "certified":
        for step, predicate in zip(found, _certified(journal), strict=False):
            step.certified = predicate
    return found


def outcomes(journal: Journal, settings: RewardSpec) -> list[float]:
    """After each step. One of an own agent's has any number of actions."""
    found: list[float] = []
    is_own = _is_own(journal)
    for event in journal:
        if event.HasField("called"):
            found.append(found[-1] if found else 0.0)
        elif event.HasField("acted"):
            if is_own and found:
                found.pop()
            found.append(float(getattr(event.acted.observation, settings.outcome)))
    # The actions before its first call have made an entry that is no step's.
    return found[-(sum(event.HasField("called") for event in journal) or 1) :] if is_own else found


def trained_calls(event: Event) -> Sequence[ModelCall]:
    """None where an expert answered, or where the prompt did not fit."""
    is_trained = event.HasField("realized") or (event.HasField("called") and not event.called.frozen)
    return event.origin.calls if is_trained else ()


def _is_own(journal: Journal) -> bool:
    return bool(journal and stored_spec(journal[0].started.spec).own_agent)


def _certified(journal: Journal) -> list[str]:
    """Before each step, and after the last. Two plans may word one state a little differently."""
    kind = "called" if _is_own(journal) else "acted"
    states = [before for before, event, _ in moments(journal) if event.HasField(kind)]
    return [_last_certified(state) for state in (*states, fold(journal))]


def _last_certified(state: State) -> str:
    return gist(standing[-1].predicate) if (standing := state.planning.standing) else ""


def _of_our_agent(journal: Journal) -> list[Step]:
    steps: list[Step] = []
    intended: Event | None = None
    flagged: Sequence[int] = ()
    observed = ""
    for event in journal:
        match event.WhichOneof("kind"):
            case "reset":
                observed = event.reset.observation.text
            case "realized":  # One that a probe has cancelled is replaced here, and so gets no row.
                intended = event
            case "acted" if intended:
                steps.append(Step(intended.origin.calls, observed, intended.realized.reward))
                intended, observed = None, event.acted.observation.text
            case "judged":
                flagged = event.judged.flagged
    if intended and (not (last := intended.realized).kind or journal[-1].stopped.reason in _BY_THE_ACTION):
        steps.append(Step(intended.origin.calls, observed, last.reward, readable=bool(last.kind)))
    for number, step in enumerate(steps, 1):
        step.flagged = number in flagged
    return steps


def _of_own_agent(journal: Journal) -> list[Step]:
    """Each model call is one. The judge speaks of actions, so each is traced to its call."""
    ignored = stored_spec(journal[0].started.spec).agent_options.ignore
    steps: list[Step] = []
    by_id: dict[str, Step] = {}
    authors: list[Step | None] = []
    calls = iter(threads.calls_of(journal))
    for event in journal:
        match event.WhichOneof("kind"):
            case "called":
                call = next(calls)
                seen = _situation(call.messages, ignored)
                steps.append(Step(trained_calls(event), seen, call.event.reward, call.event.thread))
                by_id |= {made.id: steps[-1] for made in call.reply.tool_calls}
            case "acted":  # With threads side by side, the step before it may be another's.
                named = (by_id[made.id] for made in event.acted.calls if made.id in by_id)
                authors.append(next(named, steps[-1] if steps else None))
            case "judged":
                for number, author in enumerate(authors, 1):
                    if author and number in event.judged.flagged:
                        author.flagged = True
    return steps


def _situation(messages: Sequence[ChatMessage], ignored: Sequence[str]) -> Hashable:
    """The system prompt, which tells one sub-agent from another, and all that has come since the model spoke."""
    spoke = max((place for place, message in enumerate(messages) if message.role == "assistant"), default=-1)
    shown = (message for place, message in enumerate(messages) if place > spoke or message.role == "system")
    return tuple(threads.masked(message.content, ignored) for message in shown)
