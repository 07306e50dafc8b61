"""A model as note-taker: beliefs that are read from the text of each observation."""

from collections.abc import Sequence

from waystate.aids.focus import relevance
from waystate.kernel import Core
from waystate.methods.beliefs import Memory
from waystate.spec import Spec
from waystate.v1.trajectory_pb2 import BeliefsRead, Reset
from waystate.v1.world_pb2 import Fact, Field
from waystate.words import gist

MAX_FIELDS = 64
MAX_CHARS = 80

_TRIED = "last actions"
_TRIED_ACTIONS = 5


def are_taken(spec: Spec, reset: Reset) -> bool:
    """A compact prompt is made of beliefs, so it asks for them too where the environment gives none."""
    seen = reset.observation
    is_needed = (
        spec.compact and spec.beliefs == "view" and spec.uses_model and not (seen.facts or seen.fields)
    )
    return not reset.task.conversation and (spec.beliefs == "text" or is_needed)


def taken(memory: Memory, core: Core, read: Sequence[Fact]) -> BeliefsRead:
    """A bounded table of short entries, so that prompts do not grow."""
    facts, whole = [], gist(core.observation.text)
    for fact in read[:MAX_FIELDS]:
        if not fact.field or max(len(fact.field), len(fact.value)) > MAX_CHARS:
            continue
        # A compact prompt may not have the observation in it, since adapters have been trained without.
        if core.spec.compact and whole in gist(f"{fact.field} {fact.value}"):
            continue
        confidence = min(1.0, max(0.0, fact.confidence)) if fact.HasField("confidence") else 1.0
        external = core.features.uses and fact.field not in memory.touched
        facts.append(Fact(field=fact.field, value=fact.value, confidence=confidence, external=external))
    event = BeliefsRead(facts=facts, forgotten=_crowded_out(memory, core.request, {f.field for f in facts}))
    if core.actions and not core.observation.actions:  # With a list of actions, the mask keeps track.
        tried = [
            " ".join(turn.action.split())[:MAX_CHARS] + " (refused)" * turn.invalid
            for turn in core.history[1:][-_TRIED_ACTIONS:]
        ]
        event.fields.append(Field(id=_TRIED, note=True))
        event.facts.append(Fact(field=_TRIED, value=" | ".join(tried)))
    return event


def _crowded_out(memory: Memory, goal: str, fresh: set[str]) -> list[str]:
    """Of the fields that a model made up, those that have least to do with the goal, and then the oldest."""
    invented = [b for name, b in memory.table.items() if not (b.field.kind or b.field.note or name in fresh)]
    if (excess := len(invented) + len(fresh) - MAX_FIELDS) <= 0:
        return []
    worth = relevance([f"{belief.field.id} {belief.value}" for belief in invented], goal)
    ranked = sorted(zip(worth, invented, strict=True), key=lambda pair: (pair[0], pair[1].verified_at))
    return [belief.field.id for _, belief in ranked[:excess]]
