"""`waystate show`, `runs`, `status` and `prune`."""

import asyncio
import json
import time
from typing import Annotated

import typer
from typer import Argument, Option

from waystate.cli.options import Json, Server
from waystate.errors import Unavailable


def show(
    name: Annotated[
        str,
        Argument(
            metavar="[RUN|EPISODE]",
            help="The id of a run or an episode. `last` is the newest run, and `last-2` is its episode 2.",
        ),
    ] = "last",
    calls: Annotated[bool, Option("--calls", help="Show each model call's prompt and reply.")] = False,
    attempt: Annotated[
        int | None, Option(metavar="N", min=1, help="Of an episode that was tried again. Default: the last.")
    ] = None,
    server: Server = None,
    as_json: Json = False,
) -> None:
    """Show a run's episodes, or one episode step by step."""
    from google.protobuf.json_format import MessageToDict
    from rich.console import Console

    from waystate import journal
    from waystate.display.terminal import viewed
    from waystate.journal.overview import load_run
    from waystate.local.stores import open_stores

    async def read() -> None:
        async with open_stores(server) as stores:
            if not as_json:
                console = Console()
                for piece in await viewed(stores, name, calls=calls, attempt=attempt):
                    console.print(piece)
            elif journal.parse_id(resolved := await stores.resolve(name))[1] is None:
                typer.echo((await load_run(stores, resolved)).model_dump_json())
            else:  # An event at a time, since all the prompts of a long episode may not fit in memory.
                events = journal.each_event(await stores.records(resolved, attempt))
                typer.echo(f'{{"id": "{resolved}", "events": [', nl=False)
                for position, event in enumerate(events):
                    shown = json.dumps(MessageToDict(event, preserving_proto_field_name=True))
                    typer.echo(", " * bool(position) + shown, nl=False)
                typer.echo("]}")

    asyncio.run(read())


def runs(
    words: Annotated[
        list[str] | None,
        Argument(
            metavar="[WORD]...", help="To look for in the id, name, tags, task and settings; or KEY=VALUE."
        ),
    ] = None,
    tags: Annotated[
        list[str] | None, Option("--tag", metavar="TEXT", help="Only runs with this tag.")
    ] = None,
    state: Annotated[
        str | None, Option(metavar="NAME", help="running, finished, stopped, cancelled or interrupted.")
    ] = None,
    limit: Annotated[int, Option(metavar="N", min=0, help="The newest N that fit. 0: all.")] = 50,
    server: Server = None,
    as_json: Json = False,
) -> None:
    """List stored runs, oldest first."""
    from rich.console import Console

    from waystate.display.terminal.run import listing
    from waystate.journal.overview import matching
    from waystate.local.stores import read_stores

    found = read_stores(server, lambda stores: matching(stores, words or (), tags or (), state, limit))
    if as_json:
        typer.echo(json.dumps({"runs": [line.model_dump() for line in found]}))
    else:
        Console(width=400).print(listing(found) if found else "no run fits", soft_wrap=True)
    if limit and len(found) == limit:
        typer.echo(f"these are the newest {limit}; --limit 0 lists all", err=True)


def status(server: Server = None, as_json: Json = False) -> None:
    """List the services that are up, and the newest runs."""
    from rich.console import Console

    from waystate.display.status import gather
    from waystate.display.terminal import fleet

    found = asyncio.run(gather(server))
    if as_json:
        typer.echo(found.model_dump_json())
    else:
        Console(width=400).print(fleet.status(found), soft_wrap=True)
    if found.trouble:
        raise Unavailable(found.trouble)


def prune(
    days: Annotated[float, Option(min=0, help="Remove episodes that stopped longer ago than this.")],
    server: Server = None,
    weights: Annotated[
        bool, Option("--weights", help="Also remove the checkpoints of training runs that ended as long ago.")
    ] = False,
) -> None:
    """Remove the steps of old episodes from the bus. Their summaries stay."""
    from waystate.journal import retention
    from waystate.local.stores import on_bus

    before = time.time() - days * 86_400
    typer.echo(f"removed {on_bus(server, lambda bus: retention.prune(bus, before))} episodes")
    if weights:
        from waystate.training.store import remove_weights

        typer.echo(
            f"removed the weights of {on_bus(server, lambda bus: remove_weights(bus, before))} training runs"
        )
