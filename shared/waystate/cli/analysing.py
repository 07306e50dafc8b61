"""`waystate rejudge`, `calibrate`, `export`, `archive` and `ui`."""

import asyncio
import contextlib
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from waystate.cli import options

if TYPE_CHECKING:
    from waystate.analysis.exporting import Exported


def rejudge(
    name: Annotated[
        str,
        Argument(metavar="[RUN|EPISODE]", help="The id of a run or an episode. `last` is the newest run."),
    ] = "last",
    validator: Annotated[
        str | None, Option(metavar="NAME", help="The validator implementation to use, such as nli.")
    ] = None,
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    settings: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Set a key under `validator` or `model`.")
    ] = None,
    variant: Annotated[
        str | None,
        Option(metavar="NAME", help="Use this variant of the validator, which is running on the bus."),
    ] = None,
    server: options.Server = None,
    as_json: options.Json = False,
) -> None:
    """Check stored episodes again with another validator, and list where it disagrees."""
    from rich.console import Console

    from waystate.analysis import rejudging
    from waystate.display.terminal import analysis
    from waystate.display.terminal.live import Count
    from waystate.local.stores import read_stores
    from waystate.rpc import variant_name
    from waystate.spec import files
    from waystate.system import telemetry

    flags = files.settings_of({"model": model, "base_url": base_url, "validator.implementation": validator})
    changes = files.layered({}, files.parse_settings(settings or []), flags)
    telemetry.configure_command("rejudge")
    chosen = variant_name(variant) if variant else None
    with (count := Count(Console(stderr=True))).live:
        found = read_stores(server, lambda stores: rejudging.rejudge(stores, name, changes, chosen, count))
    if as_json:
        typer.echo(found.model_dump_json())
    else:
        Console().print(analysis.rejudged(found), soft_wrap=True)


def calibrate(
    name: Annotated[str, Argument(metavar="[RUN]", help="The id of a run. `last` is the newest.")] = "last",
    server: options.Server = None,
    as_json: options.Json = False,
) -> None:
    """Fit the validator's threshold to a run whose environment can tell which claims were true."""
    from rich.console import Console

    from waystate.analysis import calibration
    from waystate.display.terminal.calibration import calibrated
    from waystate.local.stores import read_stores

    found = read_stores(server, lambda stores: calibration.calibrate(stores, name))
    if as_json:
        typer.echo(found.model_dump_json())
    else:
        Console().print(calibrated(found), soft_wrap=True)


def export(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="Ids of runs or episodes, or `last`.")],
    out: Annotated[
        Path,
        Option(
            metavar="FILE", help="The file to write. An existing one is replaced only if the export succeeds."
        ),
    ],
    format: Annotated[
        str | None, Option(metavar="jsonl|csv|parquet", help="Default: taken from the file's extension.")
    ] = None,
    rows: Annotated[
        str, Option(metavar="KIND", help="What a row is: episodes, steps, transitions, chat or pairs.")
    ] = "episodes",
    won: Annotated[bool, Option("--won", help="Export only the episodes that succeeded.")] = False,
    server: options.Server = None,
) -> None:
    """Write runs as a table: of episodes, steps, certified transitions, chats, or preference pairs."""
    from waystate.analysis.exporting import write
    from waystate.display.sheets import counts
    from waystate.local.stores import read_stores

    done = read_stores(server, lambda stores: write(stores, runs, out, format=format, rows=rows, won=won))
    _say(f"wrote {done.rows:,} rows from {done.episodes:,} episodes to {out}", done)
    if not won and (scored := done.episodes - done.unscored) < done.asked:
        typer.echo(f"episodes: {counts(done.asked, scored)}", err=True)


def archive(
    runs: Annotated[list[str], Argument(metavar="RUN...", help="Ids of runs, or `last`.")],
    out: Annotated[
        Path | None,
        Option(
            metavar="FOLDER",
            help="The folder to copy to, which can then be used as WAYSTATE_HOME. Default: the present WAYSTATE_HOME.",
        ),
    ] = None,
    server: options.Server = None,
) -> None:
    """Copy runs from the bus to files, which every command can read with no server."""
    from waystate.analysis.exporting.archive import copy
    from waystate.local.stores import read_stores

    done = read_stores(server, lambda stores: copy(stores, runs, out))
    where = f"; open them with: WAYSTATE_HOME={shlex.quote(str(out))} waystate ui" if out else ""
    _say(f"archived {done.episodes:,} episodes{where}", done)


def ui(
    host: Annotated[
        str, Option(help="The address to listen on. Unless it is loopback, set WAYSTATE_CONSOLE_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The port to listen on. 0 picks a free one.")] = 8420,
    server: options.Server = None,
) -> None:
    """Serve the web console, until Ctrl-C."""
    from waystate import plugins
    from waystate.serving.service import ServiceSettings
    from waystate.system import telemetry

    async def serve() -> None:
        settings = ServiceSettings("console", server, host, port, drain=1)
        async with plugins.load("services", "console")(settings) as url:
            typer.echo(url)
            typer.echo("the console is running; press Ctrl-C to stop it", err=True)
            await asyncio.Event().wait()

    telemetry.configure_command("ui")
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(serve())


def _say(text: str, done: "Exported") -> None:
    typer.echo(text, err=True)
    if done.unfinished:
        typer.echo(f"{done.unfinished:,} more episodes have not finished, and are left out", err=True)
    if done.unpaired:
        typer.echo(f"in {done.unpaired:,} of them, no model gave a better reply to the same prompt", err=True)
    if done.missing:
        typer.echo(
            f"{done.missing:,} of the episodes have no steps, because their journals were pruned or damaged",
            err=True,
        )
