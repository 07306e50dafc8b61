"""What pages know of forks, kept so that a live page reads only what is new."""

import asyncio
from typing import NamedTuple

from cachetools import LRUCache

from waystate import journal
from waystate.analysis.blaming import verdicts
from waystate.journal.stores import Stores
from waystate.journal.summary import Episode

_RUNS, _AT_ONCE = 32, 64


class _Verdicts(NamedTuple):
    forks: int
    found: verdicts.Blames


class Lineage:
    def __init__(self) -> None:
        self._parents = LRUCache[str, dict[int, str]](_RUNS)
        self._verdicts = LRUCache[str, _Verdicts](_RUNS)

    async def forks_beside(self, stores: Stores, name: str) -> list[Episode]:
        """Those in the episode's own run, where each was begun after it."""
        run_id, own = journal.parse_id(name)
        listing, parents = await stores.listing(run_id), self._parents.setdefault(run_id, {})
        unread = [index for index in listing.outcomes if index > (own or 0) and index not in parents]
        for start in range(0, len(unread), _AT_ONCE):
            for episode in await asyncio.gather(*map(listing.summary, unread[start : start + _AT_ONCE])):
                if episode.parent or episode.outcome != "running":  # One that is only claimed does not say.
                    parents[episode.index] = episode.parent
        return [await listing.summary(index) for index in listing.outcomes if parents.get(index) == name]

    async def blames(self, stores: Stores, run_id: str) -> verdicts.Blames:
        forks = (await stores.tally(run_id)).episodes
        if not (known := self._verdicts.get(run_id)) or known.forks != forks:
            known = self._verdicts[run_id] = _Verdicts(forks, await verdicts.read(stores, run_id))
        return known.found
