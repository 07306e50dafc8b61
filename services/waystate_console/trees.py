"""The tree of a run's forks, and what any page of such trees needs."""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import Any

from aiohttp import web

from waystate import journal
from waystate.display import trees
from waystate.errors import BadInput
from waystate.journal.stores import Stores
from waystate.journal.summary import Episode
from waystate_console.application import page, pager, stores_of

routes = web.RouteTableDef()

_GROUPS = 24
_AT_ONCE = 64


@routes.get("/runs/{run}/tree")
async def run_tree(request: web.Request) -> web.Response:
    stores = stores_of(request)
    run = journal.parse_id(await stores.resolve(request.match_info["run"]))[0]
    going, listing = await stores.activity(run) == "playing", await stores.listing(run)
    running = [index for index, outcome in listing.outcomes.items() if outcome == "running"]
    episodes = {e.id: e for e in [*await summaries(listing, running), *(await stores.run(run)).episodes]}
    shown = sorted((e for e in episodes.values() if e.parent), key=lambda episode: episode.index)
    return page(request, "run_tree.html", run=run, going=going, **await page_of_groups(request, shown))


async def summaries(listing: journal.Listing, indexes: Sequence[int]) -> list[Episode]:
    """Without those that a runner has only claimed, which do not know their task."""
    found: list[Episode] = []
    for start in range(0, len(indexes), _AT_ONCE):
        found += await asyncio.gather(*map(listing.summary, indexes[start : start + _AT_ONCE]))
    return [episode for episode in found if episode.task or episode.outcome != "running"]


async def page_of_groups(request: web.Request, episodes: Sequence[Episode]) -> dict[str, Any]:
    seeds = list(dict.fromkeys(episode.seed for episode in episodes))
    on_page = set(seeds[(pages := pager(request, len(seeds), _GROUPS)).shown])
    shown = [episode for episode in episodes if episode.seed in on_page]
    return {"groups": trees.groups(shown, await _parents(stores_of(request), shown)), "pager": pages}


async def _parents(stores: Stores, episodes: Sequence[Episode]) -> dict[str, Episode]:
    """Those that are still stored."""
    wanted: dict[str, list[int]] = {}
    for name in {each.parent for each in episodes if each.parent}:
        run, index = journal.parse_id(name)
        wanted.setdefault(run, []).append(index or 0)
    found: list[Episode] = []
    for run, indexes in wanted.items():
        with contextlib.suppress(BadInput):
            listing = await stores.listing(run)
            found += await summaries(listing, [index for index in indexes if index in listing.outcomes])
    return {episode.id: episode for episode in found}
