"""The services on the bus, their routes, and how the shadows have done."""

from aiohttp import web

from waystate.bus import routes as routing
from waystate.bus import shadows
from waystate.display import fleet
from waystate_console.application import SOURCES, page, stores_of

routes = web.RouteTableDef()

_DIFFERENCES = 10


@routes.get("/operators")
async def operators(request: web.Request) -> web.Response:
    status = await request.app[SOURCES].lookout.look(stores := stores_of(request))
    if not (bus := stores.bus):
        return page(request, "operators.html", server=None, all_stalls=True, advice=fleet.advice(status))
    agreements = await shadows.agreement(bus)
    differing = [(each.operator, each.variant) for each in agreements if each.differed]
    return page(
        request,
        "operators.html",
        server=bus.address,
        all_stalls=True,
        services=fleet.services(status),
        advice=fleet.advice(status),
        trials={name: fleet.trial(status.routes[name], trial) for name, trial in status.trials.items()},
        agreements=agreements,
        shadows={operator: route.shadow for operator, route in status.routes.items()},
        differences={name: await shadows.differences(bus, *name, _DIFFERENCES) for name in differing},
        history=fleet.changes((await routing.history(bus))[::-1]),
    )
