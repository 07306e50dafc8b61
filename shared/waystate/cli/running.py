"""`waystate run`."""

import asyncio
import contextlib

import typer

from waystate.cli import options

INTERRUPTED = 130
_LISTED = 20


def run(
    spec_file: options.SpecFile = None,
    env: options.Env = None,
    agent: options.Agent = None,
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    episodes: options.Episodes = None,
    seed: options.Seed = None,
    data: options.Data = None,
    split: options.Split = None,
    settings: options.Settings = None,
    server: options.Server = None,
    as_json: options.Json = False,
) -> None:
    """Run episodes: in this process or, with --server, on the bus."""
    from rich.console import Console

    from waystate import launch, telemetry
    from waystate.specfile import load_spec, parse_settings, settings_of
    from waystate.views import episode as episode_view
    from waystate.views import run as run_view
    from waystate.views.live import Display

    flags = {"env": env, "agent": agent, "model": model, "base_url": base_url, "episodes": episodes}
    flags |= {"seed": seed, "data": data, "split": split}
    spec = load_spec(spec_file, parse_settings(settings or []), settings_of(flags))
    telemetry.configure_command("run")
    display, interrupted = Display(Console(stderr=True), spec.episodes), True
    with contextlib.suppress(KeyboardInterrupt), display.live:
        asyncio.run(launch.execute(spec, display, server))
        interrupted = False

    result, console = display.run, Console(stderr=as_json)
    if as_json:
        typer.echo(result.model_dump_json())
    if spec.episodes == 1 and result.episodes and display.state.task:
        console.print(episode_view.checklist(display.state), run_view.outcome(result.episodes[0]))
    elif result.scored:
        if len(result.episodes) <= _LISTED:
            console.print(run_view.table(result))
        console.print(run_view.totals(result))
    if interrupted:
        typer.echo(f"interrupted; {len(result.scored)} finished episodes are kept", err=True)
        raise typer.Exit(INTERRUPTED)
    if error := launch.failure(result, spec.episodes):
        raise error
