"""A message as its difference from an earlier one. Whatever they hold, the very same bytes come out again.

A conversation grows at its end, so two requests of an episode share a few long stretches, in the same order. Those are
found by comparing memory. A compressor that was given the earlier message would have to index all of it each time.
"""

from collections.abc import Callable

from google.protobuf.message import DecodeError

from waystate.bus.payloads import check_size
from waystate.errors import BadInput
from waystate.v1.bus_pb2 import Delta

_SHORTEST = 256
"""Of a shared stretch that is worth finding."""
_STRADDLE = _SHORTEST // 2
"""Where messages are much alike, a stretch may come from the wrong one. So both sides of its end are sought next."""
_FAR_TRIES = 16
"""How often those are sought far off in vain. Without a limit, the time would grow with the square of the size."""
_REACH = 4096
"""How far beyond the last stretch the next is sought at first."""


def between(old: bytes, new: bytes) -> bytes:
    """Steps grow with the bytes that were passed over, so a message that shares nothing costs few of them."""
    delta, view = Delta(), memoryview(new)
    at, done, old_done, far_tries = 0, 0, 0, _FAR_TRIES
    while at + _SHORTEST <= len(new):
        is_far = at < done and far_tries > 0
        end = old_done + _REACH + 4 * (at if is_far else at - done)
        if (found := old.find(view[at : at + _SHORTEST], max(old_done - _STRADDLE, 0), end)) < 0:
            far_tries -= is_far
            at += _SHORTEST + (at - done) // 2
            continue
        skip = max(done - at, 0)
        at, found = at + skip, found + skip
        before, after = _shared_around(old, found, view[done:], at - done)
        delta.pieces.add(fresh=new[done : at - before], start=found - before, length=before + after)
        done, old_done = at + after, found + after
        at = done - _STRADDLE
    delta.pieces.add(fresh=new[done:])
    return delta.SerializeToString()


def applied(old: bytes, delta: bytes) -> bytes:
    try:
        pieces = Delta.FromString(delta).pieces
    except DecodeError:
        raise BadInput("a message on the bus is not the difference from an earlier one") from None
    view = memoryview(old)
    parts = [part for p in pieces for part in (p.fresh, view[p.start : p.start + p.length])]
    check_size(sum(map(len, parts)))
    return b"".join(parts)


def _shared_around(old: bytes, found: int, new: memoryview, at: int) -> tuple[int, int]:
    """How many bytes are alike before these two places, and from them on."""
    return (
        _longest(min(found, at), lambda low, high: old.endswith(new[at - high : at - low], 0, found - low)),
        _longest(len(new) - at, lambda low, high: old.startswith(new[at + low : at + high], found + low)),
    )


def _longest(most: int, are_alike: Callable[[int, int], bool]) -> int:
    """Each half is compared only from where the part that is known to be alike ends."""
    low, high = 0, most
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if are_alike(low, middle) else (low, middle - 1)
    return low
