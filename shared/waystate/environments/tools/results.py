"""What the calls of one action returned, as an observation. Every environment with tools words it alike."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from waystate.calls import arguments_of, storable
from waystate.errors import one_line
from waystate.v1.origin_pb2 import ToolCall
from waystate.v1.world_pb2 import Observation

MAX_CALLS = 64
ACTION_CHARS = 1_000_000
"""For all the results of one action. With the notices of their cuts, they fit in an observation."""

_CUT = "\n[Cut: this is the first "


class Result(NamedTuple):
    text: str
    failed: bool = False


def failure(problem: object) -> Result:
    return Result(f"Error: {problem}", failed=True)


def refusal(call: ToolCall, offered: Collection[str], among: Sequence[ToolCall] = ()) -> Result | None:
    """Why a call cannot be made, if that is so. `among` are all the calls of its action."""
    if len(among) > MAX_CALLS:
        return failure(f"make at most {MAX_CALLS} calls at once.")
    if call.name not in offered:
        return failure(f"there is no tool {one_line(call.name, 80)!r}. The tools are {', '.join(offered)}.")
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
    return Observation(text="\n".join(texts), results=texts, invalid=any(result.failed for result in results))


def agree(was: Observation, now: Observation) -> bool:
    """Whether a replayed step says what it said before. A result may have been cut at another length then."""
    if was.text == now.text or not was.results or len(was.results) != len(now.results):
        return was.text == now.text
    pairs = zip(was.results, now.results, strict=True)
    return all(old == new or (_CUT in old and new.startswith(old.rpartition(_CUT)[0])) for old, new in pairs)


def text_of(result: Mapping[str, Any]) -> str:
    """Of an MCP tool's result. A model is shown only text, and is told of whatever else there was."""
    parts = []
    for block in result.get("content") or ():
        text = block.get("resource", block).get("text", block.get("uri"))
        parts.append(f"[Content of the type {block.get('type')} is left out.]" if text is None else str(text))
    data = result.get("structuredContent") or result.get("structured_content")
    return "\n".join(parts) or (json.dumps(data, ensure_ascii=False) if data else "Done.")


def _cut(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[:limit]}{_CUT}{limit:,} of {len(text):,} characters.]"
