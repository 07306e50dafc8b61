"""`waystate sweep` and `report`."""

import asyncio
import contextlib
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TextIO

import typer
from typer import Argument, Option

from waystate.cli import options
from waystate.cli.running import INTERRUPTED

if TYPE_CHECKING:
    from waystate.analysis.comparison import Report

Plot = Annotated[
    Path | None, Option(metavar="FILE", help="Plot success with its intervals, as PNG, SVG or PDF.")
]
Markdown = Annotated[bool, Option("--markdown", help="Print the tables as Markdown.")]


def sweep(
    spec_file: options.SpecFile = None,
    vary: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=A,B", help="A key and the values to try. Repeat the flag to run every combination."
        ),
    ] = None,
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
    jobs: Annotated[
        int | None,
        Option(min=1, help="How many processes to use, if no model is called. Default: one for each core."),
    ] = None,
    plot: Plot = None,
    markdown: Markdown = False,
    as_json: options.Json = False,
) -> None:
    """Make a run for each value of a setting, on the same tasks, and compare them."""
    from rich.console import Console

    from waystate.analysis import comparison
    from waystate.display import plot as plotting
    from waystate.display.sheets import counts, rate
    from waystate.display.terminal.live import Display
    from waystate.journal.run_summary import Run
    from waystate.running import launch, sweeping
    from waystate.spec import Spec, files
    from waystate.system import output, telemetry

    stdout = output.reserve_stdout()
    flags: dict[str, object] = {
        "env": env,
        "agent": agent,
        "model": model,
        "base_url": base_url,
        "episodes": episodes,
    }
    flags |= {"seed": seed, "data": data, "split": split}
    layers = [files.parse_settings(settings or []), files.settings_of(flags)]
    base = files.read_file(spec_file, server) if spec_file else {}
    varied = base.pop("vary", None) or {}
    if isinstance(varied, dict):
        varied |= files.parse_variations(vary or [])
    specs = sweeping.combinations(base, layers, varied)
    if plot:
        plotting.check(plot)
    telemetry.configure_command("sweep")
    runs: list[tuple[Spec, Run]] = []

    def done(spec: Spec, run: Run) -> None:
        runs.append((spec, run))
        won = f"won {rate(run.success_rate, run.success_range)} ({counts(run.asked, len(run.scored))})"
        typer.echo(f"{len(runs)}/{len(specs)} runs: {run.run} {won}", err=True)

    with contextlib.suppress(KeyboardInterrupt):
        display = Display(Console(stderr=True))
        asyncio.run(sweeping.sweep(specs, server, jobs or os.cpu_count() or 1, display, done))
    if runs:
        _present(comparison.compare(runs), plot, markdown, as_json, stdout)
    if len(runs) < len(specs):
        typer.echo(f"interrupted; {len(runs)} finished runs are kept", err=True)
        raise typer.Exit(INTERRUPTED)
    for _, run in runs:
        if error := launch.failure(run):
            raise error


def report(
    runs: Annotated[
        list[str],
        Argument(metavar="RUN...", help="The runs' ids. The first run of each environment is its baseline."),
    ],
    html: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the report, with plots, as one HTML page.")
    ] = None,
    brief: Annotated[
        bool, Option("--brief", help="Compare the runs without analysing failures, which is faster.")
    ] = False,
    fail_under: Annotated[
        list[str] | None,
        Option(metavar="[MEASURE=]PERCENT", help="Exit with status 1 if success, or that measure, is lower."),
    ] = None,
    max_drop: Annotated[
        list[str] | None,
        Option(metavar="[MEASURE=]POINTS", help="Exit with status 1 if it is further below the baseline's."),
    ] = None,
    name_causes: Annotated[
        bool,
        Option("--name-causes", help="Have the model of --model or --base-url name the causes of losses."),
    ] = False,
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Set a key under `model`, for --name-causes."),
    ] = None,
    server: options.Server = None,
    plot: Plot = None,
    markdown: Markdown = False,
    as_json: options.Json = False,
) -> None:
    """Compare stored runs, task by task, and say where and why each one failed."""
    from rich.console import Console

    from waystate import journal
    from waystate.analysis import comparison, naming
    from waystate.analysis.gates import Gate, Limit
    from waystate.analysis.totals import analyse
    from waystate.display import plot as plotting
    from waystate.display.terminal.live import Count
    from waystate.errors import BadInput, WaystateError
    from waystate.journal.stores import Stores
    from waystate.local.stores import read_stores
    from waystate.spec import files
    from waystate.system import output, telemetry

    async def read(stores: Stores) -> "Report":
        played = await comparison.read(stores, runs)
        found = await comparison.compare_stored(stores, played)
        if fail_under or max_drop:
            found.failures = gate.failures(list(comparison.grouped(played).values()))
        for name in () if brief else runs:
            analysis = await analyse(stores, journal.parse_id(name.strip())[0])
            found.analyses[analysis.run] = analysis
        if namer:
            telemetry.configure_command("report")
            await naming.name_causes(
                stores, list(found.analyses.values()), namer, Count(Console(stderr=True))
            )
        if draft:
            from waystate.display.html.report import page

            draft.write_text(await page(stores, found), encoding="utf-8")
        return found

    flags = files.settings_of({"model": model, "base_url": base_url})
    chosen = files.layered({}, files.parse_settings(settings or []), flags)
    if chosen and not name_causes:
        raise BadInput("report calls a model only to name the causes of losses; add --name-causes")
    if brief and name_causes:
        raise BadInput("--brief finds no causes to name; leave out that or --name-causes")
    namer = naming.chosen(chosen) if name_causes else None
    gate = Gate([*map(Limit.parse_floor, fail_under or [])], [*map(Limit.parse, max_drop or [])])
    if plot:
        plotting.check(plot)
    with output.replacing(html) if html else contextlib.nullcontext() as draft:
        found = read_stores(server, read)
    _present(found, plot, markdown, as_json, sys.stdout)
    if found.failures:
        raise WaystateError("; ".join(found.failures))


def _present(found: "Report", plot: Path | None, markdown: bool, as_json: bool, stdout: TextIO) -> None:
    from rich.console import Console

    from waystate.display import plot as plotting
    from waystate.display import report as view
    from waystate.display.terminal.report import tables

    if as_json or markdown:
        typer.echo(found.model_dump_json() if as_json else view.markdown(found), stdout)
    else:
        # A row that runs past the edge is easier to read than crushed columns.
        console = Console(file=stdout, width=400)
        console.print(tables(found), soft_wrap=True)
    if plot:
        plotting.success(found, plot)
