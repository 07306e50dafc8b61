"""One update of a training run: the groups of episodes that were played for it."""

import itertools
from collections.abc import Sequence

from aiohttp import web

from waystate import journal
from waystate.display import training as view
from waystate.journal.summary import Episode
from waystate.training.checkpoints import Checkpoint
from waystate_console import trainings, trees
from waystate_console.application import number, page, stores_of

routes = web.RouteTableDef()


@routes.get("/training/{run}/updates/{update}")
async def update(request: web.Request) -> web.Response:
    found, checkpoint = await trainings.asked_for(request, or_last_seen=False)
    if not 1 <= (version := number(request, "update")) <= (last := view.last_begun(checkpoint)):
        raise web.HTTPNotFound(reason=f"This training run has no update {version}")
    run = view.rollouts_of(version, await trainings.parts_of(request, found.id))
    episodes = await _played(await stores_of(request).listing(run), checkpoint, version) if run else []
    return page(
        request,
        "training_update.html",
        found=found,
        update=version,
        last=last,
        run=run,
        measure=next((each for each in view.updates(checkpoint) if each.version == version), None),
        **await trees.page_of_groups(request, episodes),
    )


async def _played(listing: journal.Listing, checkpoint: Checkpoint, version: int) -> list[Episode]:
    indexes = list(listing.outcomes)
    scored = [index for index in indexes if listing.outcomes[index] in ("won", "lost")]
    if scored and (await listing.summary(scored[0])).update is None:
        return await trees.summaries(listing, _by_figures(listing, checkpoint, version))
    start, end = [await _first_of(listing, indexes, each) for each in (version, version + 1)]
    return await trees.summaries(listing, indexes[start:end])


async def _first_of(listing: journal.Listing, indexes: Sequence[int], version: int) -> int:
    """Where that update's episodes begin. A run plays its updates in turn, so few summaries need be read."""
    low, high = 0, len(indexes)
    while low < high:
        middle, said = (low + high) // 2, None
        for place in range(middle, high):  # One that is damaged, or only claimed, does not say.
            if said := (await listing.summary(indexes[place])).update:
                break
        low, high = (place + 1, high) if said and said < version else (low, middle)
    return low


def _by_figures(listing: journal.Listing, checkpoint: Checkpoint, version: int) -> list[int]:
    """In an older record no episode names its update, but the update has its first scored one, and their number."""
    first, count = (checkpoint.curves.get(name, {}).get(version) for name in ("first_episode", "episodes"))
    if first is None or not count:
        return []
    later = [index for index in listing.outcomes if index >= first]
    scored = (index for index in later if listing.outcomes[index] in ("won", "lost"))
    last = max(itertools.islice(scored, int(count)), default=-1)
    return [index for index in later if index <= last]
