"""How full the bus's store is.

A cluster that reaches its limit can no longer even delete, so waystate stops starting episodes before that. NATS
does not tell a client the server's limit, so the runners are given it, and they tell whoever asks.
"""

import contextlib
import os
import shutil
from pathlib import Path
from typing import Self

import nats.errors
from pydantic import BaseModel, ByteSize, TypeAdapter, ValidationError

from waystate.bus.connection import MAKE_ROOM, Bus
from waystate.errors import BadInput

LIMIT_SUBJECT = "waystate.store.limit"
LIMIT_VARIABLE = "WAYSTATE_STORE_LIMIT"

_WARN_AT, _FULL_AT = 0.8, 0.9
_SHARE_OF_DISK = 0.9
_SMALLEST_LIMIT = 2**20


class Store(BaseModel):
    used: int = 0
    """Bytes, on each node."""
    limit: int = 0
    """0 if it is not known."""

    @classmethod
    async def read(cls, bus: Bus, limit: int | None = None) -> Self:
        """Without the server's `limit`, a runner is asked for it. An account's own limit counts if it is lower."""
        if limit is None:
            with contextlib.suppress(nats.errors.Error):
                limit = int((await bus.nats.request(LIMIT_SUBJECT, timeout=1)).data)
        account = await bus.persist(bus.js.account_info)
        limits = [each for each in (limit or 0, account.limits.max_storage // bus.replicas) if each > 0]
        return cls(used=account.storage // bus.replicas, limit=min(limits, default=0))

    @property
    def is_full(self) -> bool:
        return 0 < _FULL_AT * self.limit <= self.used

    @property
    def description(self) -> str:
        used, limit = (ByteSize(size).human_readable(separator=" ") for size in (self.used, self.limit))
        if not self.limit:
            return f"the store holds {used}, and its limit is not known"
        return f"the store is {self.used / self.limit:.0%} full ({used} of {limit})"

    @property
    def warning(self) -> str:
        if not 0 < _WARN_AT * self.limit <= self.used:
            return ""
        effect = "so no episode starts" if self.is_full else f"and at {_FULL_AT:.0%} no episode will start"
        return f"{self.description}, {effect}; {MAKE_ROOM}"


def limit_for(folder: Path) -> int:
    """For a server that keeps its store there.

    Its own choice would be a share of the free space alone, which can be less than it already holds.
    """
    if limit := given_limit():
        return limit
    stored = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    free = shutil.disk_usage(folder).free
    if (limit := stored + int(_SHARE_OF_DISK * free)) < _SMALLEST_LIMIT:
        raise BadInput(
            f"{folder} has only {free:,} bytes free; free some space, or set WAYSTATE_HOME to another disk"
        )
    return limit


def given_limit() -> int:
    """0 if none is given."""
    if not (text := os.environ.get(LIMIT_VARIABLE, "").strip()):
        return 0
    with contextlib.suppress(ValidationError):
        if (limit := int(TypeAdapter(ByteSize).validate_python(text))) >= _SMALLEST_LIMIT:
            return limit
    raise BadInput(f"{LIMIT_VARIABLE} must be a size of at least 1MiB, such as 20GiB or a number of bytes")
