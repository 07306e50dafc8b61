"""`waystate ui` and `waystate serve console`."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from aiohttp import web

from waystate.bus import ending
from waystate.serving.service import ServiceSettings, busy_port
from waystate_console import (
    access,
    application,
    comparing,
    episodes,
    fleet,
    optimizations,
    runs,
    trainings,
    trees,
    updates,
)
from waystate_console.sources import Sources


@contextlib.asynccontextmanager
async def serve(settings: ServiceSettings) -> AsyncIterator[str]:
    sources = Sources(settings.server)
    tables = [runs.routes, comparing.routes, episodes.routes, trees.routes]
    tables += [trainings.routes, updates.routes, optimizations.routes, fleet.routes]
    app, front = access.guarded(application.application(sources, tables), settings.host)
    server = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=settings.drain)
    async with contextlib.AsyncExitStack() as stack:
        await server.setup()
        stack.push_async_callback(server.cleanup)
        with busy_port(settings.host, settings.port):
            await web.TCPSite(server, settings.host, settings.port).start()
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        url, opened = f"http://{host}:{server.addresses[0][1]}", asyncio.Event()
        following = asyncio.create_task(sources.follow(url, opened.set))
        following.add_done_callback(lambda _: opened.set())
        stack.push_async_callback(ending.end, [following])
        await opened.wait()
        if following.done():
            following.result()
        yield url + front
