"""Facts from a model's reading of an observation. A fact's confidence is the probability of its words."""

import math
from collections.abc import Iterable, Sequence

from waystate.core.answers import gist
from waystate.model import replies
from waystate.model.client import Reply
from waystate.model.wire import Token
from waystate.v1.world_pb2 import Belief, Fact

_WITHOUT_LOGPROBS = 0.8
_NO_VALUE = {"", "unknown", "none", "nothing", "n a"}

EXAMPLES = [
    {"observation": observation, "facts": facts}
    for observation, facts in [
        (
            "You are in the yard. You see the rope, the tan key. You hold the drum. Exits: lime door to den.",
            "your room: yard\nrope: yard\ntan key: yard\ndrum: inventory",
        ),
        ("You open the safe. It contains an atlas.", "safe: open\natlas: safe"),
        (
            "You are in the den. You see nothing. You hold nothing. Exits: lime door to yard.",
            "your room: den",
        ),
        ("Nothing happens.", "nothing new"),
    ]
]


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
