"""`waystate serve`, `up` and `down`."""

import asyncio
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from waystate.cli.options import BaseUrl, Json, Model, Server

_DATA_ROOT = Option(exists=True, file_okay=False, help="The only folder whose files a spec may name.")


def serve(
    service: Annotated[
        str,
        Argument(
            help="An operator such as validator, or runner, gateway, model, console, coordinator, learner and courier."
        ),
    ],
    server: Annotated[
        str | None,
        Option(envvar="WAYSTATE_SERVER", help="The NATS URL. Without it, an operator serves only gRPC."),
    ] = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The port for gRPC or HTTP. 0 picks a free one.")] = 0,
    metrics_port: Annotated[
        int, Option(min=0, max=65535, help="The port for metrics and health checks. 0 picks a free one.")
    ] = 0,
    base_url: BaseUrl = None,
    concurrency: Annotated[
        int,
        Option(
            min=1, help="How many calls to handle at once, or for a runner or a gateway, how many episodes."
        ),
    ] = 256,
    drain: Annotated[float, Option(min=0, help="Seconds that work may go on after SIGTERM.")] = 20,
    model: Model = None,
    context: Annotated[int, Option(min=64, help="The model service's context length, in tokens.")] = 16_384,
    dtype: Annotated[
        Literal["int8", "float32", "bfloat16", "float16"] | None,
        Option(help="The type of the model's weights. Default: the fastest on this device."),
    ] = None,
    threads: Annotated[
        int | None,
        Option(min=1, help="How many threads the model uses on a CPU. Default: one for each core."),
    ] = None,
    variant: Annotated[
        str, Option(metavar="NAME", help="The name by which `waystate route` knows this variant.")
    ] = "default",
    overrides: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="A key of the spec that this variant overrides."),
    ] = None,
    target: Annotated[
        str | None,
        Option(
            metavar="HOST:PORT", help="Forward the operator's calls to your own gRPC server at this address."
        ),
    ] = None,
    data_root: Annotated[Path | None, _DATA_ROOT] = None,
    wait: Annotated[float, Option(min=0, help="Seconds to wait for NATS at the start.")] = 0,
    weights: Annotated[
        str | None,
        Option(
            metavar="ADDRESS", help="A folder or s3://BUCKET/PATH for a learner's versions. Default: NATS."
        ),
    ] = None,
    nodes: Annotated[int, Option(min=1, max=256, help="The machines that are one learner together.")] = 1,
    node: Annotated[int, Option(min=0, help="Which of those machines this is, from 0.")] = 0,
    leader: Annotated[str, Option(metavar="HOST:PORT", help="Where the others meet machine 0.")] = "",
    tied: Annotated[bool, Option(hidden=True)] = False,
    private: Annotated[bool, Option(hidden=True)] = False,
    asks: Annotated[bool, Option(hidden=True)] = False,
) -> None:
    """Run one service in the foreground."""
    from waystate.rpc import variant_name
    from waystate.serving.lifecycle import end_with_parent, find, run_service
    from waystate.serving.service import ServiceSettings
    from waystate.spec.files import layered, parse_settings
    from waystate.system import processes

    if tied:
        end_with_parent()
    if asks:
        find(service)
        base_url = processes.ask_model_url()
    settings = ServiceSettings(
        service.lower(),
        server,
        host,
        port,
        metrics_port,
        base_url,
        concurrency,
        drain,
        model,
        context,
        dtype,
        threads,
        variant_name(variant),
        layered({}, parse_settings(overrides or [])),
        target,
        data_root,
        wait,
        private,
        weights,
        nodes,
        node,
        leader,
    )
    asyncio.run(run_service(settings))


def forget(
    service: Annotated[str, Argument(callback=lambda name: name.strip().lower(), help="Such as learner.")],
    server: Server = None,
) -> None:
    """Stop expecting a service that is gone for good. It is expected again once it starts."""
    from waystate import plugins
    from waystate.bus import discovery, roster
    from waystate.local.stores import on_bus

    if service not in (known := on_bus(server, discovery.remembered)):
        raise plugins.unknown("expected service", service, known)
    on_bus(server, lambda bus: discovery.forget(bus, service))
    is_routed = any(name == service for name, _ in on_bus(server, roster.expected))
    typer.echo(
        f"{service} is "
        + (
            "still expected, since a route names it; see `waystate route`"
            if is_routed
            else "no longer expected"
        )
    )


def up(
    model: Model = None,
    base_url: BaseUrl = None,
    no_model: Annotated[bool, Option("--no-model", help="Start no model server.")] = False,
    port: Annotated[
        int | None,
        Option(min=0, max=65535, help="The loopback port for NATS. 0 picks a free one. Default: 4222."),
    ] = None,
    data_root: Annotated[Path | None, _DATA_ROOT] = None,
    as_json: Json = False,
) -> None:
    """Start NATS and every service in the background, one process each."""
    from waystate.local import starting

    def say(text: str) -> None:
        print(text, file=sys.stderr)

    started = asyncio.run(
        starting.start(
            port=port, model=model, base_url=base_url, no_model=no_model, data_root=data_root, say=say
        )
    )
    say(f"up: {', '.join(started.processes)}\nrun on it with: waystate run --server {started.server}")
    if started.console:
        say(f"watch it at: {started.console}")
    typer.echo(started.model_dump_json() if as_json else started.server)


def down() -> None:
    """Stop what `up` started. The journal is kept."""
    from waystate.local import stack

    stopped = stack.stop()
    print(f"stopped: {', '.join(stopped)}" if stopped else "nothing was up", file=sys.stderr)
