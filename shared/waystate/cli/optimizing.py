"""`waystate optimize`."""

from typing import Annotated

import typer
from typer import Option

from waystate.cli import options
from waystate.cli.running import INTERRUPTED


def optimize(
    spec_file: options.SpecFile = None,
    env: options.Env = None,
    agent: options.Agent = None,
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    data: options.Data = None,
    budget: Annotated[
        int | None, Option(metavar="N", help="The most episodes that the search plays. Default: 300.")
    ] = None,
    settings: options.Settings = None,
    server: options.Server = None,
    as_json: options.Json = False,
) -> None:
    """Have a model rewrite the agent's prompts from its losses, and compare them on held-out tasks."""
    from rich.console import Console

    from waystate.display.terminal import optimized
    from waystate.display.terminal.live import Count
    from waystate.local.stores import read_stores
    from waystate.optimizing import launch
    from waystate.spec import files
    from waystate.system import output, telemetry

    stdout = output.reserve_stdout()
    flags = {"env": env, "agent": agent, "model": model, "base_url": base_url, "data": data}
    layers = files.parse_settings(settings or []), files.settings_of(flags | {"optimize.episodes": budget})
    values = files.layered(files.read_file(spec_file, server) if spec_file else {}, *layers)
    if "env" not in values:
        raise typer.BadParameter("give a spec that names an `env`, or pass --env")
    count = Count(Console(stderr=True))
    telemetry.configure_command("optimize")
    try:
        with count.live:
            done = read_stores(server, lambda stores: launch.optimize(stores, values, count, server))
    except BaseException as error:
        if (path := launch.spec_path(count)).exists():
            typer.echo(f"the best spec so far, which the held-out tasks have not tested, is {path}", err=True)
        if not isinstance(error, KeyboardInterrupt):
            raise
        typer.echo("interrupted", err=True)
        raise typer.Exit(INTERRUPTED) from None
    if as_json:
        typer.echo(done.model_dump_json(), stdout)
    else:
        Console(file=stdout, width=400).print(optimized.whole(done), soft_wrap=True)
