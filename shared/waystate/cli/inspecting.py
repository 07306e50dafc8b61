"""`waystate show`, `status` and `doctor`."""

import asyncio
import json
from typing import Annotated

import typer
from typer import Argument, Option

from waystate.cli.options import BaseUrl, Json, Model, Server


def show(
    name: Annotated[
        str,
        Argument(metavar="[RUN|EPISODE]", help="An id. `last` is the newest run, `last-2` its episode 2."),
    ] = "last",
    calls: Annotated[bool, Option("--calls", help="Show each model call's prompt and reply.")] = False,
    server: Server = None,
    as_json: Json = False,
) -> None:
    """Show a run's episodes, or one episode step by step."""
    from google.protobuf.json_format import MessageToDict
    from rich.console import Console

    from waystate import journal
    from waystate.stores import open_stores
    from waystate.views import viewed

    async def read() -> None:
        async with open_stores(server) as stores:
            if not as_json:
                return Console().print(await viewed(stores, name, calls=calls))
            if journal.parse_id(resolved := await stores.resolve(name))[1] is None:
                return typer.echo((await stores.run(resolved)).model_dump_json())
            events = journal.events_of(await stores.records(resolved))
            shown = [MessageToDict(event, preserving_proto_field_name=True) for event in events]
            return typer.echo(json.dumps({"id": resolved, "events": shown}))

    asyncio.run(read())


def status(server: Server = None, as_json: Json = False) -> None:
    """List the services that are up, and the newest runs."""
    from rich.console import Console

    from waystate import overview
    from waystate.views.run import cells, percent, plain_table

    found, console = asyncio.run(overview.gather(server)), Console(highlight=False, markup=False)
    if as_json:
        return typer.echo(found.model_dump_json())
    services = plain_table("service", "pid", "busy", "address", "metrics")
    metrics = {process.pid: process.metrics for process in found.local.values()}
    for name, process in found.local.items():
        if process.pid not in {replica.pid for replica in found.services}:
            services.add_row(*cells(name, process.pid, "", process.address, process.metrics))
    for replica in found.services:
        pid = replica.pid if replica.pid in metrics else f"{replica.host}/{replica.pid}"
        services.add_row(
            *cells(replica.service, pid, replica.busy, replica.address, metrics.get(replica.pid, ""))
        )
    console.print(services if services.rows else "no service is up; `waystate up` starts them")
    for name in found.dead:
        console.print(
            f"{name} has ended; see logs/{name}.log, then run `waystate down` and `up`", style="red"
        )
    runs = plain_table("\nrun", "task", "episodes", "success")
    for line in found.runs:
        runs.add_row(*cells(line.run, line.task, line.episodes, percent(line.success_rate)))
    return console.print(runs if runs.rows else "no runs yet")


def doctor(
    server: Server = None, base_url: BaseUrl = None, model: Model = None, as_json: Json = False
) -> None:
    """Say what this machine can run, and how to get what it lacks."""
    from rich.console import Console
    from rich.text import Text

    from waystate import checkup
    from waystate.views.run import cells, plain_table

    checks = asyncio.run(checkup.examine(server, base_url, model))
    if as_json:
        typer.echo(json.dumps({"checks": [check.model_dump() for check in checks]}))
    else:
        rows = plain_table()
        rows.show_header = False
        for check in checks:
            mark = (
                ("ok", "green")
                if check.ok
                else ("failed", "red")
                if check.required
                else ("missing", "yellow")
            )
            rows.add_row(Text(*mark), *cells(check.name, check.detail))
        Console().print(rows)
    if any(check.required and not check.ok for check in checks):
        raise typer.Exit(1)
