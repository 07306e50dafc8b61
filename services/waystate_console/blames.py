"""What `blame` found, kept so that a live page works it out again only when another fork has ended."""

from typing import NamedTuple

from cachetools import LRUCache

from waystate.analysis.blaming import verdicts
from waystate.journal.stores import Stores

_RUNS = 32


class _Known(NamedTuple):
    forks: int
    found: verdicts.Blames


class Blames:
    def __init__(self) -> None:
        self._known = LRUCache[str, _Known](_RUNS)

    async def read(self, stores: Stores, run_id: str) -> verdicts.Blames:
        forks = (await stores.tally(run_id)).episodes
        if not (known := self._known.get(run_id)) or known.forks != forks:
            known = self._known[run_id] = _Known(forks, await verdicts.read(stores, run_id))
        return known.found
