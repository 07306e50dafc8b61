"""Facts from a model's reading of an observation. A fact's confidence is the probability of its words."""

import math
from collections.abc import Iterable, Sequence

from waystate.model import replies
from waystate.model.records import Reply
from waystate.model.wire import Token
from waystate.v1.world_pb2 import Belief, Fact
from waystate.words import gist, names_it

_WITHOUT_LOGPROBS = 0.8
_NO_VALUE = {"", "unknown", "none", "nothing", "n a"}
_MAX_NAMES = 24

EXAMPLES = [
    {"goal": goal, "action": action, "observation": observation, "names": names, "facts": facts}
    for goal, action, observation, names, facts in [
        (
            "You hold the flute.",
            "",
            "You are in the yard. You see the rope, the tan key. You hold the drum. Exits: lime door to den.",
            ["your room", "drum", "rope", "tan key", "lime door"],
            "your room: yard\nrope: yard\ntan key: yard\ndrum: inventory",
        ),
        (
            "The atlas is on the shelf.",
            "open safe",
            "You open the safe. It contains an atlas.",
            [],
            "safe: open\natlas: safe",
        ),
        (
            "You hold the flute.",
            "move_to(den)",
            "Step 3: move_to(den) worked. You are in the den. You see nothing. You hold nothing.",
            ["your room"],
            "your room: den",
        ),
        (
            "When does the ferry to Kelbrook leave?",
            "timetable(page=2)",
            "Bus to Ombe: 08:10, bay 4. Ferry to Kelbrook: 09:25, pier B. Tram to Harrow: 09:40, stop 7.",
            [],
            "ferry to Kelbrook: 09:25, pier B",
        ),
        (
            "When does the ferry to Kelbrook leave?",
            "timetable(page=3)",
            "Bus to Tarn: 11:05, bay 2.",
            [],
            "nothing new",
        ),
    ]
]


def names(beliefs: Iterable[Belief], observation: str) -> list[str]:
    """The fields that the observation may speak of, so that the model does not name them anew each time."""
    fields = (belief.field for belief in beliefs if not belief.field.note)
    return [f.id for f in fields if f.kind == "position" or names_it(observation, f.id)][:_MAX_NAMES]


def facts(reply: Reply, beliefs: Iterable[Belief]) -> list[Fact] | None:
    ids = {gist(belief.field.id): belief.field.id for belief in beliefs}
    rows = replies.whole_lines(reply.call)
    found = []
    for row in rows:
        name, _, value = (part.strip(" .\"'`*") for part in row.partition(":"))
        if gist(name) and gist(value) not in _NO_VALUE:
            field = ids.get(gist(name), name.lower())
            found.append(Fact(field=field, value=value, confidence=_confidence(row, value, reply.tokens)))
    return found if rows else None


def _confidence(row: str, value: str, tokens: Sequence[Token]) -> float:
    if (begin := "".join(token.token for token in tokens).rfind(row)) < 0:
        return _WITHOUT_LOGPROBS
    begin += row.rfind(value)
    total, at = 0.0, 0
    for token in tokens:
        if at < begin + len(value) and at + len(token.token) > begin:
            total += min(token.logprob, 0)
        at += len(token.token)
    return math.exp(total)
