"""An episode, two side by side, and the model calls behind one event."""

import itertools
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from aiohttp import web

from waystate import journal
from waystate.agent import moments
from waystate.analysis.blaming import verdicts
from waystate.analysis.replies import Replies
from waystate.display import settings
from waystate.display.html.timeline import Timeline, page_of
from waystate.journal.attempts import attempts
from waystate.journal.overview import overview
from waystate.journal.stores import Stores
from waystate_console.application import PICTURES, SOURCES, number, page, stores_of, to

routes = web.RouteTableDef()

_FORKS = 20


class Blamed(NamedTuple):
    run: str
    found: verdicts.Blame
    changes: dict[str, Any]


@routes.get("/episodes/{episode}")
async def episode(request: web.Request) -> web.Response:
    stores, name = stores_of(request), request.match_info["episode"]
    timeline = await _timeline(stores, name, number(request, "attempt") or None)
    if not timeline.events:
        return page(request, "error.html", title="Not yet", said="The episode is about to begin.")
    if other := request.query.get("beside"):
        return await _side_by_side(request, timeline, await _timeline(stores, other))
    state, running = timeline.state, timeline.summary.outcome == "running"
    window = page_of(
        state.steps if running and "step" not in request.query else number(request, "step"), state.steps
    )
    kin = await request.app[SOURCES].kin(run_id := state.started.run_id)
    forks = [(run, entry.fork) for run, entry in kin.items() if entry.fork and entry.fork.parent == state.id]
    tries = attempts(await stores.history(name))
    blames = [run for run, entry in kin.items() if entry.blames in (state.id, run_id)]
    going = [(await overview(stores, run)).state == "running" for run in blames]
    return page(
        request,
        "episode.html",
        t=timeline,
        window=window,
        place=to(request, step=window.start),
        tries=[journal.summary_of(records, name) for records in tries] if tries[1:] else [],
        forks=[(fork, await overview(stores, run)) for run, fork in forks[:_FORKS]],
        more_forks=len(forks[_FORKS:]),
        training=(await stores.entry(run_id)).part_of,
        forked=Counter(fork.step for _, fork in forks),
        blamed=await _blamed(stores, blames, state.id),
        is_being_blamed=any(going),
    )


@routes.get("/episodes/{episode}/{event}")
async def calls(request: web.Request) -> web.Response:
    name, position = request.match_info["episode"], number(request, "event")
    records = await stores_of(request).records(name, number(request, "attempt") or None)
    if position >= len(events := journal.outline_of(records)):
        raise web.HTTPNotFound(reason="The episode has no such event")
    replies = Replies()
    step = [replies.see(before, event) for before, event, _ in moments(events[: position + 1])][-1]
    event = next(itertools.islice(journal.each_event(records), position, None))
    return page(
        request,
        "calls.html",
        episode=name,
        step=step,
        attempt=number(request, "attempt"),
        origin=event.origin,
    )


@routes.get("/episodes/{episode}/images/{sha256}")
async def image(request: web.Request) -> web.Response:
    name, sha256 = request.match_info["episode"], request.match_info["sha256"]
    found = await request.app[PICTURES].get(
        stores_of(request), name, number(request, "attempt") or None, sha256
    )
    if not found:
        raise web.HTTPNotFound(reason="The episode has no such image")
    return web.Response(body=found.data, content_type=found.media_type)


async def _side_by_side(request: web.Request, one: Timeline, other: Timeline) -> web.Response:
    """A fork stands to the right of its parent, and both begin where they part."""
    if one.state.started.fork.parent == other.state.id:
        one, other = other, one
    fork = other.state.started.fork if other.state.started.fork.parent == one.state.id else None
    last, since = max(one.state.steps, other.state.steps), fork.step if fork else 0
    sides = await _side(stores_of(request), one), await _side(stores_of(request), other)
    return page(
        request,
        "episodes.html",
        timelines=[one, other],
        fork=fork,
        changes=settings.differences(*sides, ignored=("episodes", "seed", "name", "tags", "repeats")),
        window=page_of(max(since, number(request, "step")), last, since),
        since=since,
        last=last,
    )


async def _timeline(stores: Stores, name: str, attempt: int | None = None) -> Timeline:
    died = await stores.activity(name) == "died"
    return Timeline(await stores.history(name, attempt), died=died)


async def _side(stores: Stores, timeline: Timeline) -> settings.Side:
    state = timeline.state
    starts = (await stores.entry(state.id)).starts if state.id else []
    instructions = state.task.instructions if state.task else None
    return settings.Side(state.spec, starts, [timeline.summary], instructions)


async def _blamed(stores: Stores, runs: Iterable[str], name: str) -> list[Blamed]:
    """What each of those runs found, if it examined the episode."""
    return [
        Blamed(run, found, verdicts.changes(parent, await stores.spec(run) or parent.spec))
        for run in runs
        async for parent, found in verdicts.each(stores, run, name)
    ]
