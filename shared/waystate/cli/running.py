"""`waystate run`, `rescore`, `attach` and `cancel`."""

import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, TextIO

import typer
from typer import Argument, Option

from waystate.cli import options

if TYPE_CHECKING:
    from waystate.display.terminal.live import Display

RunName = Annotated[str, Argument(metavar="RUN", help="The run's id. `last` is the newest run on the bus.")]

INTERRUPTED = 130
_LISTED = 20
_GOES_ON = "the run goes on"
_SHOW_CURSOR = "\x1b[?25h"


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
    name: Annotated[str | None, Option(metavar="TEXT", help="A name, for `waystate runs`.")] = None,
    tags: Annotated[
        list[str] | None, Option("--tag", metavar="TEXT", help="A tag. Repeat it for more.")
    ] = None,
    resume: Annotated[
        str | None,
        Option(metavar="RUN", help="Finish that run: keep its scored episodes, and play the others."),
    ] = None,
    detach: Annotated[
        bool, Option("--detach", help="With --server, submit the run, print its id, and do not wait for it.")
    ] = False,
    key: Annotated[
        str | None,
        Option(
            metavar="TEXT",
            help="With --server, a second submission with the same key follows the first run "
            "instead of starting another.",
        ),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Run episodes: in this process or, with --server, on the bus."""
    from rich.console import Console

    from waystate.display.terminal.live import Display
    from waystate.errors import BadInput
    from waystate.local.stores import reading
    from waystate.running import launch
    from waystate.spec import Spec, files
    from waystate.system import output, telemetry

    stdout = output.reserve_stdout()
    flags: dict[str, object] = {"env": env, "agent": agent, "model": model, "base_url": base_url}
    flags |= {"episodes": episodes, "seed": seed, "data": data, "split": split, "name": name, "tags": tags}
    layers = (files.parse_settings(settings or []), files.settings_of(flags))
    values = files.layered(files.read_file(spec_file, server) if spec_file else {}, *layers)
    display, finished = Display(Console(stderr=True)), False
    telemetry.configure_command("run")
    if resume is None:
        work = launch.execute(Spec.of(values), display, server, key=key, detach=detach)
    elif key:
        raise BadInput("a run that is resumed is known by its id; leave out --key")
    else:
        work = reading(server, lambda stores: launch.resume(stores, resume, values, display, detach=detach))
    if server:
        leave_on_hangup(lambda: f"waystate attach {display.run_id}")
    with contextlib.suppress(KeyboardInterrupt), display.live:
        asyncio.run(work)
        finished = True
    if detach and finished:
        return typer.echo(display.run.model_dump_json() if as_json else display.run_id, stdout)
    return conclude(display, stdout, as_json, None if finished else "interrupted")


def rescore(
    name: Annotated[str, Argument(metavar="[RUN]", help="The run's id. `last` is the newest run.")] = "last",
    settings: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="KEY=VALUE",
            help="Change env, env_options or data, as in env_options.scorer=number.",
        ),
    ] = None,
    server: options.Server = None,
    as_json: options.Json = False,
) -> None:
    """Score a run's answers again with today's scorer, as a new run. The agent's model is not called."""
    from rich.console import Console

    from waystate.display.terminal.live import Display
    from waystate.local.stores import reading
    from waystate.running import rescoring
    from waystate.spec import files
    from waystate.system import output, telemetry

    stdout = output.reserve_stdout()
    changes, display = files.layered({}, files.parse_settings(settings or [])), Display(Console(stderr=True))
    telemetry.configure_command("rescore")
    with display.live:
        asyncio.run(reading(server, lambda stores: rescoring.rescore(stores, name, changes, display)))
    conclude(display, stdout, as_json, None)


def attach(name: RunName = "last", server: options.Server = None, as_json: options.Json = False) -> None:
    """Follow a run on the bus to its end. Ctrl-C leaves it running."""
    from rich.console import Console

    from waystate.display.terminal.live import Display
    from waystate.local.stores import on_bus
    from waystate.running import remote

    display, finished = Display(Console(stderr=True)), False
    with contextlib.suppress(KeyboardInterrupt), display.live:
        on_bus(server, lambda bus: remote.attach(bus, name, display))
        finished = True
    conclude(display, sys.stdout, as_json, None if finished else _GOES_ON)


def cancel(name: RunName, server: options.Server = None) -> None:
    """End a run on the bus. Its finished episodes are kept."""
    from waystate.bus import queue
    from waystate.local.stores import on_bus
    from waystate.running import remote

    run_id, _ = on_bus(server, lambda bus: remote.submitted(bus, name))
    on_bus(server, lambda bus: queue.cancel(bus, run_id))
    typer.echo(f"cancelled {run_id}", err=True)


def leave_on_hangup(way_back: Callable[[], str]) -> None:
    """Only Ctrl-C cancels work on the bus. A client that is disconnected or shut down leaves it running."""

    def leave(number: int, _: object) -> None:
        with contextlib.suppress(OSError):
            cursor = _SHOW_CURSOR if os.isatty(2) else ""
            os.write(
                2, f"{cursor}the run goes on without this command; follow it with: {way_back()}\n".encode()
            )
        os._exit(128 + number)

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, leave)


def conclude(display: "Display", stdout: TextIO, as_json: bool, cut_short: str | None) -> None:
    from rich.console import Console

    from waystate.display.terminal import run as run_view
    from waystate.running import launch

    result, console = display.run, Console(stderr=True) if as_json else Console(file=stdout)
    if as_json:
        typer.echo(result.model_dump_json(), stdout)
    if result.asked == 1 and result.episodes and display.state.task:
        console.print(display.story.checklist(display.state), run_view.outcome(result.episodes[0]))
    elif result.scored:
        if len(result.episodes) <= _LISTED:
            console.print(run_view.table(result))
        console.print(run_view.totals(result))
    worth_resuming = result.scored or cut_short or (result.stopped and not launch.fatal(result))
    if result.left_out and worth_resuming and cut_short != _GOES_ON:
        typer.echo(run_view.way_on(result.run), err=True)
    if cut_short:
        typer.echo(f"{cut_short}; {len(result.scored)} finished episodes are kept", err=True)
        raise typer.Exit(INTERRUPTED)
    if error := launch.failure(result):
        raise error
