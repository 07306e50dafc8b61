"""What each step did to the working folder, so that a replay ends with the very files that the agent had.

A replay runs the commands again, which brings back servers and whatever lies outside that folder. But a command may
use the time or a random number, so the files that it changed are then put back from the journal.

A snapshot is a line of JSON, with the paths that were changed and those that were removed, and then a gzipped tar.
It has no times, so a step that does the same again gives the same snapshot, and nothing has to be put back.

A step that changed too much is not kept, nor is any in an image that lacks GNU `find` and `tar`. Such a step must
print the same again, or the replay stops as a mismatch.
"""

import contextlib
import json
import os
import shlex
from collections.abc import Iterable
from typing import NamedTuple

from waystate.environments.sandbox.sandbox import Sandbox
from waystate.environments.sandbox.settings import MB

MAX_BYTES = MB

_LISTING = (
    r"find . -xdev -mindepth 1 -name __pycache__ -prune -o -type d -printf '0 %m - %P\0' "
    r"-o \( -type f -o -type l \) -printf '%s %C@ @%T@ %P\0' 2>/dev/null"
)
_MOST_LISTED, _MOST_PACKED = 16 * MB, 32 * MAX_BYTES


class _Entry(NamedTuple):
    size: int
    stamp: bytes
    time: bytes
    """When it was written, as `touch` takes that. A folder has "-"."""


_Listing = dict[str, _Entry]


class Snapshots:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._before: _Listing | None = None
        self._now: _Listing | None = None

    async def begin(self) -> None:
        self._now = await self._listed()

    async def take(self) -> bytes:
        """Of the changes since the last. It is empty if they are too large, or cannot be told."""
        before, now = self._before, self._now = self._now, await self._listed()
        if before is None or now is None:
            return b""
        changed = sorted(path for path, entry in now.items() if before.get(path) != entry)
        head = json.dumps([changed, sorted(before.keys() - now.keys())]).encode() + b"\n"
        if len(head) < MAX_BYTES and sum(now[path].size for path in changed) <= _MOST_PACKED:
            # A status of 1 says that a server wrote to its log meanwhile.
            packing = "tar -czf - --mtime=@0 --no-recursion --null -T - 2>/dev/null; [ $? -le 1 ]"
            with contextlib.suppress(OSError):
                return head + (await self._run(packing, _paths(changed), MAX_BYTES) if changed else b"")
        return b""

    async def restore(self, snapshot: bytes) -> bool:
        """After the step has been taken again, and `take` has followed it. False if that cannot be made good."""
        before, now = self._before, self._now
        head, _, archive = snapshot.partition(b"\n")
        changed, removed = map(set, json.loads(head))
        if (
            before is None
            or now is None
            or any(now.get(p) != before[p] for p in before.keys() - changed - removed)
        ):
            return False
        try:
            if extra := now.keys() - (before.keys() - removed) - changed:
                await self._run("xargs -0 rm -rf --", _paths(extra))
            if archive:
                try:  # In place, since a server may have the file open. That fails for one that is read-only.
                    await self._run("tar -xzpmf - --overwrite", archive)
                except OSError:
                    await self._run("tar -xzpmf -", archive)
            # They keep the times of this replay, by which `make` compares them with all the other files.
            timed = (path for path in changed & now.keys() if now[path].time != b"-")
            if times := b"".join(now[path].time + b"\0" + _paths([path]) for path in timed):
                await self._run("xargs -0 -n 2 touch -chd", times)
        except OSError:
            return False
        await self.begin()
        return True

    async def _listed(self) -> _Listing | None:
        with contextlib.suppress(OSError, ValueError):
            entries = (line.split(b" ", 3) for line in (await self._run(_LISTING)).split(b"\0")[:-1])
            return {os.fsdecode(path): _Entry(int(size), stamp, time) for size, stamp, time, path in entries}
        return None

    async def _run(self, script: str, given: bytes = b"", most: int = _MOST_LISTED) -> bytes:
        inside = f"cd {shlex.quote(self._sandbox.workdir)} && {{ {script}; }}"
        return await self._sandbox.output_of(inside, given, most=most)


def _paths(paths: Iterable[str]) -> bytes:
    return b"".join(b"./" + os.fsencode(path) + b"\0" for path in paths)
