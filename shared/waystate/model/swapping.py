"""Full weights in training on vLLM, which holds one set of weights at a time. This follows vLLM 0.33.

Our own service gives each version a name, as it does an adapter. vLLM reloads its one model in place, and is told
the version's name as a label. Each reply says which labels its tokens were drawn under, and is checked by that.
"""

import re
from collections.abc import Awaitable, Callable, Collection, Iterable
from typing import Any

from waystate.errors import ModelFailure

ADAPTER_PREFIX = "waystate-"
"""Begins the name of each version in training. A server that lacks one is about to be given it again."""
FULL = "full-"
"""Stands before the `vN` that ends the name of a version of full weights."""
UNTRAINED = "default"

_VERSION = re.compile(rf"({ADAPTER_PREFIX}.+-{FULL})v(\d+)")

Send = Callable[[str, dict[str, Any] | None], Awaitable[Any]]


class AdapterMissing(ModelFailure):
    pass


def is_full(name: str | None) -> bool:
    return bool(_VERSION.fullmatch(name or ""))


def run_of(name: str | None) -> str | None:
    return match[1] if (match := _VERSION.fullmatch(name or "")) else None


def newest(names: Iterable[str], held: str | None) -> str | None:
    """Of several runs, the one whose version is `held` keeps the server."""
    found = [match for name in names if (match := _VERSION.fullmatch(name))]
    return max(found, key=lambda m: (m[1] == run_of(held), m[1], int(m[2])))[0] if found else None


def check(asked: str | None, labels: Collection[str], url: str) -> None:
    """A later version of the same run may answer, since training corrects by the probabilities that were recorded."""
    if wanted := _VERSION.fullmatch(asked or ""):
        held = _VERSION.fullmatch(min(labels)) if len(labels) == 1 else None
        if not (held and held[1] == wanted[1] and int(held[2]) >= int(wanted[2])):
            raise AdapterMissing(
                f"the model server has not been given the weights {asked}; it needs a courier"
            )
    elif any(label.startswith(ADAPTER_PREFIX) for label in labels):
        raise ModelFailure(
            f"the vLLM at {url} holds full weights that are being trained, so it cannot answer for any other model; "
            "give the judge, the validator and the user a server of their own, or restart it if the training is over"
        )


async def held(send: Send) -> str:
    return str((await send("/weight_info", None) or {}).get("weight_version"))


async def swap(send: Send, label: str, path: str, prefix: str) -> None:
    """Replies under way are finished first, and the prefix cache is emptied. If this fails, no reply is accepted."""
    try:
        await send("/pause?mode=wait&clear_cache=true", {"mode": "wait"})
        await send("/update_weight_version", {"new_version": f"{prefix}loading"})
        await send("/collective_rpc", {"method": "reload_weights", "kwargs": {"weights_path": path}})
    finally:
        await send("/resume", {"resume": True})
    await send("/update_weight_version", {"new_version": label})
