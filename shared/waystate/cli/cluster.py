"""`waystate scale` and `waystate variant`."""

from typing import Annotated

import typer
from typer import Argument, Option

from waystate.cli.routing import Operator
from waystate.errors import BadInput

Release = Annotated[
    str | None,
    Option("--server", metavar="k8s://NAMESPACE/RELEASE", envvar="WAYSTATE_SERVER", help="The Helm release."),
]
Timeout = Annotated[float, Option(min=1, help="Seconds to wait until the pods are ready.")]

_MAX_REPLICAS = 1000

variants = typer.Typer(help="Add or remove a variant of an operator on Kubernetes.", no_args_is_help=True)


def _variant(name: str) -> str:
    from waystate.rpc import variant_name

    return variant_name(name)


Name = Annotated[str, Argument(callback=_variant, help="The variant's name.")]


def scale(
    service: Annotated[
        str, Argument(callback=lambda name: name.strip().lower(), help="The service, such as runner.")
    ],
    replicas: Annotated[int, Argument(min=0, max=_MAX_REPLICAS)],
    variant: Annotated[
        str, Option(metavar="NAME", callback=_variant, help="For an operator, the variant to scale.")
    ] = "default",
    timeout: Timeout = 600,
    server: Release = None,
) -> None:
    """Set how many pods a service has on Kubernetes, and wait for them."""
    from waystate.bus import discovery
    from waystate.cluster import release, workloads
    from waystate.local.stores import on_bus

    found = release.Release(server)
    workloads.await_ready(found, workloads.scale(found, service, variant, replicas), replicas, timeout)
    if not replicas and variant == "default":
        on_bus(server, lambda bus: discovery.forget(bus, service))
    typer.echo(f"{service}: {replicas} ready")


@variants.command()
def add(
    operator: Operator,
    name: Name,
    image: Annotated[str, Option(help="The container image. Its entry point must be `waystate`.")],
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="A key of the spec that this variant overrides."),
    ] = None,
    weight: Annotated[
        float,
        Option(
            metavar="PERCENT",
            min=0,
            max=100,
            help="The share of new episodes that it gets. Below 100, it becomes the canary.",
        ),
    ] = 100,
    replicas: Annotated[int, Option(min=1, max=_MAX_REPLICAS)] = 1,
    memory: Annotated[
        str | None,
        Option(metavar="2Gi", help="The memory for each pod. Default: the same as the default variant's."),
    ] = None,
    timeout: Timeout = 600,
    server: Release = None,
) -> None:
    """Create a variant from an image, wait until it is ready, and route to it. If that fails, it is removed."""
    from waystate.bus import routes
    from waystate.cluster import release, workloads
    from waystate.local.stores import on_bus
    from waystate.spec import Spec
    from waystate.spec.files import layered, parse_settings

    def edit(route: routes.Route) -> routes.Route:
        return route.switched(name) if weight == 100 else route.with_canary(name, weight)

    Spec.of(layered({}, parse_settings(settings or [])))
    found = release.Release(server)
    with workloads.added(found, operator, name, image, settings or [], replicas, memory) as deployment:
        typer.echo(f"waiting for {deployment['metadata']['name']}", err=True)
        workloads.await_ready(found, deployment, replicas, timeout)
        if weight:
            on_bus(
                server,
                lambda bus: routes.change(bus, operator, "switch" if weight == 100 else "canary", edit),
            )
    typer.echo(f"{operator}: {name} is ready, and gets {weight:g}% of new episodes")


@variants.command()
def remove(operator: Operator, name: Name, server: Release = None) -> None:
    """Remove a variant that `add` created. Episodes that began with it go on with the stable one."""
    from waystate.bus import routes
    from waystate.cluster import release, workloads
    from waystate.local.stores import on_bus

    found = release.Release(server)
    deployment, route = (
        workloads.removable(found, operator, name),
        on_bus(server, routes.current).route(operator),
    )
    if name in route.variants:
        cure = f"switch {operator} default" if name == route.stable else f"clear {operator}"
        raise BadInput(f"the variant {name} still gets calls; first run `waystate route {cure}`")
    workloads.remove(found, deployment)
    typer.echo(f"{operator}: {name} is removed")
