"""`waystate serve runner`."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from prometheus_client import Gauge

from waystate.bus import discovery, ending, layout, roster, storage
from waystate.bus.calls import Caller
from waystate.bus.chores import keep_doing
from waystate.bus.connection import connect
from waystate.bus.election import in_one_replica
from waystate.bus.leases import Leases
from waystate.bus.routing import Router
from waystate.environments.hosting.hosts import Hosts
from waystate.environments.hosting.session import preview
from waystate.environments.hosting.survey import survey
from waystate.serving.answering import answering
from waystate.serving.service import SERVICE_PATIENCE, ServiceSettings
from waystate.serving.servicer import Servicer
from waystate.spec import stored_spec
from waystate.v1.training_pb2 import PreviewRequest, PreviewResponse, SurveyRequest, SurveyResponse
from waystate_runner.agents import RemoteAgents
from waystate_runner.runner import Runner
from waystate_runner.scheduler import Scheduler
from waystate_runner.store import StoreWatch

_ACTIVE = Gauge("waystate_runner_episodes", "Episodes in hand.")


@contextlib.asynccontextmanager
async def serve(settings: ServiceSettings) -> AsyncIterator[str]:
    storage.given_limit()  # A bad one is refused before anything has started.

    async def answer(request: PreviewRequest | SurveyRequest) -> PreviewResponse | SurveyResponse:
        if isinstance(request, SurveyRequest):
            return await survey(hosts, stored_spec(request.spec))
        return PreviewResponse(reset=await preview(hosts, request.started))

    async with (
        connect(settings.bus, "runner", SERVICE_PATIENCE) as bus,
        Caller.open(bus) as caller,
        Router.open(bus, caller) as router,
        RemoteAgents.open(bus, caller) as agents,
        roster.exported(bus),
        contextlib.aclosing(Hosts(locate=settings.locate)) as hosts,
        answering(bus, Servicer("runner", answer, settings.concurrency), settings.drain),
        asyncio.TaskGroup() as tasks,
    ):
        await (store := StoreWatch(bus)).start()
        bus.waits_for_room = True
        runner = Runner(bus, router, hosts, agents, store)
        chores = [tasks.create_task(keep_doing(job)) for job in (runner.watch_runs, store.keep_checking)]
        chores.append(tasks.create_task(in_one_replica(bus, "scheduler", Scheduler(bus, store).run)))
        async with (
            Leases.open(bus, layout.QUEUE, runner.work, settings.concurrency, settings.drain) as leases,
            discovery.announced(bus, lambda: runner.described(len(leases))),
        ):
            _ACTIVE.set_function(lambda: len(leases))
            yield bus.address
        await ending.end(chores)
