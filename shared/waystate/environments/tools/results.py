"""What the calls of one action returned, as an observation. Every environment with tools words it alike."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from waystate.calls import arguments_of, no_such_tool, storable
from waystate.environments import imaging
from waystate.v1.origin_pb2 import ToolCall
from waystate.v1.world_pb2 import Image, Observation

MAX_CALLS = 64
ACTION_CHARS = 1_000_000
"""For all the results of one action. With the notices of their cuts, they fit in an observation."""

_CUT = "\n[Cut: this is the first "


class Result(NamedTuple):
    text: str
    failed: bool = False
    images: Sequence[Image] = ()
    """The text mentions each of them."""


def failure(problem: object) -> Result:
    return Result(f"Error: {problem}", failed=True)


def left_out(problem: object) -> str:
    """What stands for an image that cannot be shown. The call has been made, so the rest of its result stands."""
    return f"[An image is left out: {problem}.]"


def refusal(call: ToolCall, offered: Collection[str], among: Sequence[ToolCall] = ()) -> Result | None:
    """Why a call cannot be made, if that is so. `among` are all the calls of its action."""
    if len(among) > MAX_CALLS:
        return failure(f"make at most {MAX_CALLS} calls at once.")
    if call.name not in offered:
        return failure(f"{no_such_tool(call)} The tools are {', '.join(offered)}.")
    if not isinstance(arguments_of(call), dict):
        return failure(f"the arguments of {call.name} must be a JSON object.")
    return None


def observation_of(results: Sequence[Result], limit: int = ACTION_CHARS) -> Observation:
    texts = [storable(result.text) for result in results]
    # Short results leave their share of the room to the long ones.
    room = ACTION_CHARS
    for taken, size in enumerate(sorted(map(len, texts)) if len(texts) <= MAX_CALLS else ()):
        limit = min(limit, share) if size > (share := room // (len(texts) - taken)) else limit
        room -= min(size, limit)
    texts = [_cut(text, limit) for text in texts]
    observation, shown = Observation(invalid=any(result.failed for result in results)), list[Image]()
    if results[1:]:
        observation.failed.extend(position for position, result in enumerate(results) if result.failed)
    for position, result in enumerate(results):
        if result.images and not imaging.fit([*shown, *result.images]):
            texts[position] += f"\n[This result's images are left out: a step may have {imaging.LIMITS}.]"
            continue
        shown += result.images
        for image in result.images:
            observation.images.add(result=position, image=image)
    observation.text, observation.results[:] = "\n".join(texts), texts
    return observation


def agree(was: Observation, now: Observation) -> bool:
    """Whether a replayed step says what it said before. A result may have been cut at another length then."""
    if _hashes(was) != _hashes(now) or (was.results and _changes(was) not in (([], []), _changes(now))):
        return False
    if was.text == now.text or not was.results or len(was.results) != len(now.results):
        return was.text == now.text
    pairs = zip(was.results, now.results, strict=True)
    return all(old == new or (_CUT in old and new.startswith(old.rpartition(_CUT)[0])) for old, new in pairs)


def _hashes(observation: Observation) -> list[str]:
    return [each.image.sha256 for each in observation.images]


def _changes(observation: Observation) -> tuple[list[str], list[str]]:
    """To the tools. Older journals have none, whatever a server did."""
    return [tool.name for tool in observation.tools], observation.withdrawn_tools[:]


def _cut(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[:limit]}{_CUT}{limit:,} of {len(text):,} characters.]"
