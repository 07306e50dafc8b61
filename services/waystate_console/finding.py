"""Finding an episode by words. Whatever its page shows of what was said and done can be found."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from waystate.agent import moments
from waystate.analysis.replies import Replies
from waystate.calls import call_text, each_probe, values_in
from waystate.journal.searching import holds, setting_in
from waystate.journal.summary import Episode
from waystate.v1.trajectory_pb2 import Event

_AROUND = 40


class Match(NamedTuple):
    step: int
    text: str


def not_in_summary(episode: Episode, words: Sequence[str]) -> list[str] | None:
    """The words that are still to be found in its steps. None if one of them names another task, seed or parent."""
    e, left = episode, []
    named = {"seed": str(e.seed), "task": e.instance, "parent": e.parent}
    about = f"{e.stop_reason} {e.failed_at} {e.task_type} {e.instance} {e.detail} {e.parent}".lower()
    for word in words:
        key, value = setting_in(word)
        if key in named:
            if value != named[key].lower():
                return None
        elif not holds(about, word):
            left.append(word)
    return left


def find(events: Sequence[Event], words: Sequence[str]) -> Match | None:
    """Where the first word first stands, if the episode has them all."""
    texts = [(at, text, text.lower()) for at, event in enumerate(events) for text in _texts(event) if text]
    if not all(any(word in lowered for *_, lowered in texts) for word in words):
        return None
    position, text, lowered = next(each for each in texts if words[0] in each[2])
    start, end = max(0, (at := lowered.index(words[0])) - _AROUND), at + len(words[0]) + _AROUND
    replies = Replies()
    step = [replies.see(before, event) for before, event, _ in moments(events[: position + 1])][-1]
    return Match(step, "…" * (start > 0) + text[start:end] + "…" * (end < len(text)))


def _texts(event: Event) -> Iterator[str]:
    """Prompts are left out, since every episode has the same instructions."""
    task, reply = event.reset.task, event.called.answered.reply
    seen = event.reset.observation if event.HasField("reset") else event.acted.observation
    yield from (task.goal, event.realized.action, event.acted.action, reply.content, seen.text, seen.goal)
    for call in (*event.realized.calls, *event.acted.calls, *reply.tool_calls):
        yield from (call_text(call), *values_in(call))
    yield from (text for probed in each_probe(event.probed) for text in (probed.field, probed.value))
    yield from (event.strategized.strategy, *event.proposed.targets, *event.replanned.targets)
    yield from (event.validated.thought, event.realized.thought, seen.explanation, *task.expected)
    yield from (call.thinking for call in event.origin.calls)
