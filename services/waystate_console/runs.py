"""The list of runs, and the tabs of one."""

import asyncio
import bisect
import contextlib
import itertools
import json
from collections import Counter
from typing import Any, NamedTuple

from aiohttp import web

from waystate import journal
from waystate.analysis import comparison
from waystate.analysis.totals import analyse
from waystate.display import settings
from waystate.errors import BadInput, WaystateError
from waystate.journal import searching
from waystate.journal.overview import Overview, overview
from waystate.journal.summary import Episode
from waystate.spec import Spec
from waystate.spec.presets import PRESETS
from waystate.spec.runs import RunEntry
from waystate.system.home import home
from waystate_console import finding
from waystate_console.application import BLAMES, SOURCES, number, page, stores_of, to
from waystate_console.paging import paged

routes = web.RouteTableDef()

ANALYSED = 300

_RUNS = 25
_EPISODES = 50
_SAMPLED = 16
"""The episodes that tell whether a run has costs or metrics, for which all its summaries must be read."""


class RunLine(NamedTuple):
    run: Overview
    spec: Spec | None
    entry: RunEntry


@routes.get("/")
async def run_list(request: web.Request) -> web.Response:
    stores, query = stores_of(request), request.query
    words, agent, having = searching.words_of(query.get("q", "")), query.get("agent"), query.get("having", "")

    async def line(run_id: str) -> RunLine | None:
        spec, entry = None, RunEntry()
        if words or agent:
            subject = await request.app[SOURCES].subject(run_id)
            if not subject.has(words) or (agent and (not subject.spec or subject.spec.agent != agent)):
                return None
        run = await overview(stores, run_id)
        with contextlib.suppress(WaystateError):  # The overview says why.
            entry, spec = await stores.entry(run_id), await stores.spec(run_id)
        counts = {"won": run.won, "lost": run.scored - run.won, "unscored": run.episodes - run.scored}
        return RunLine(run, spec, entry) if counts.get(having, True) else None

    ids, after, before = (await stores.runs())[::-1], query.get("after", ""), query.get("before", "")
    start = sum(run > after if after else run >= before for run in ids) if after or before else 0
    lines, start, end = await paged(ids, line, _RUNS, start, backwards=bool(after))
    return page(
        request,
        "runs.html",
        lines=lines,
        newer=to(request, before=None, after=ids[min(start, len(ids) - 1)]) if start else None,
        older=to(request, after=None, before=ids[end - 1]) if end < len(ids) else None,
        presets=dict.fromkeys(
            [*PRESETS, *(run.agent for run, *_ in lines if run.agent), *filter(None, [agent])]
        ),
        picked=query.getall("run", []),
        stored=len(ids),
        home=home(),
        server=stores.bus.address if stores.bus else None,
        had_bus=(home() / "nats").exists(),
    )


@routes.get("/runs/{run}")
async def run_episodes(request: web.Request) -> web.Response:
    stores, (heading, listing) = stores_of(request), await _heading(request)
    result, words = request.query.get("result"), searching.words_of(request.query.get("q", ""))

    async def line(index: int) -> tuple[Episode, finding.Match | None] | None:
        left = finding.not_in_summary(episode := await listing.summary(index), words)
        if left is None or request.query.get("task", episode.instance) != episode.instance:
            return None
        with contextlib.suppress(BadInput, journal.Damaged):
            if left and (match := finding.find(journal.outline_of(await stores.records(episode.id)), left)):
                return episode, match
        return None if left else (episode, None)

    indexes = [index for index, outcome in listing.outcomes.items() if not result or result == outcome]
    backwards = "end" in request.query
    start = bisect.bisect_left(indexes, number(request, "end" if backwards else "start"))
    lines, start, end = await paged(indexes, line, _EPISODES, start, backwards=backwards)
    return page(
        request,
        "run.html",
        **heading,
        lines=lines,
        earlier=to(request, start=None, end=indexes[start - 1] + 1) if start else None,
        later=to(request, end=None, start=indexes[end]) if end < len(indexes) else None,
    )


@routes.get("/runs/{run}/analysis")
async def run_analysis(request: web.Request) -> web.Response:
    stores, (heading, _) = stores_of(request), await _heading(request)
    limit = None if "all" in request.query else ANALYSED
    run = await stores.run(heading["run"], limit)
    if len(run.episodes) == limit:
        run = run.model_copy(update={"asked": limit})  # The page says that these are only the first.
    run = heading["whole"].so_far(run)
    report = comparison.compare([(heading["spec"] or comparison.UNKNOWN, run)])
    found = await analyse(stores, run.run, limit)
    return page(request, "analysis.html", **heading, report=report, found=found, metrics=run.metrics)


@routes.get("/runs/{run}/blame")
async def run_blame(request: web.Request) -> web.Response:
    """Of `blame`'s own run, or of all that examined this one."""
    stores, (heading, _) = stores_of(request), await _heading(request)
    found = [await request.app[BLAMES].read(stores, run) for run in heading["blames"]]
    tasks: dict[str, str] = {}
    if examined := {journal.parse_id(each.episode) for blames in found for each in blames.episodes}:
        listing = await stores.listing(found[0].of)
        for episode in [await listing.summary(index) for _, index in examined if index in listing.outcomes]:
            tasks[episode.id] = episode.instance
    return page(request, "blame.html", **heading, found=found, tasks=tasks)


@routes.get("/runs/{run}/spec")
async def run_spec(request: web.Request) -> web.Response:
    heading, _ = await _heading(request)
    changes = settings.differences(settings.Side(Spec()), settings.Side(spec := heading["spec"] or Spec()))
    whole = json.dumps(spec.model_dump(), indent=2, ensure_ascii=False)
    return page(request, "spec.html", **heading, changes=changes, text=whole)


async def _heading(request: web.Request) -> tuple[dict[str, Any], journal.Listing]:
    """What every tab of a run shows."""
    stores = stores_of(request)
    run_id = journal.parse_id(await stores.resolve(request.match_info["run"]))[0]
    whole = await overview(
        stores, run_id
    )  # First, or the page might stop refreshing before the last episode is on it.
    entry, spec, listing = await stores.entry(run_id), await stores.spec(run_id), await stores.listing(run_id)
    kin = await request.app[SOURCES].kin(run_id)
    scored = (index for index, outcome in listing.outcomes.items() if outcome in ("won", "lost"))
    may_repeat = spec and (spec.repeats > 1 or (spec.data and not spec.tasks))
    some = await asyncio.gather(*map(listing.summary, itertools.islice(scored, _SAMPLED)))
    needs_summaries = may_repeat or any(each.cost is not None or each.metrics for each in some)
    between_rounds = not entry.spec and not entry.cancelled and await stores.is_on_bus(run_id)
    return {
        "run": run_id,
        "spec": spec,
        "entry": entry,
        "whole": whole,
        "going": whole.state == "running" or between_rounds,
        "counts": Counter(listing.outcomes.values()),
        "totals": whole.so_far(await stores.run(run_id)) if needs_summaries else None,
        "blames": [run_id]
        if entry.blames
        else [run for run, its in kin.items() if its.blames.partition("-")[0] == run_id],
    }, listing
