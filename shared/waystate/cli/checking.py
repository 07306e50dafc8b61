"""`waystate doctor` and `check`."""

import asyncio
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, TextIO

import typer
from typer import Option

from waystate.cli import options

if TYPE_CHECKING:
    from waystate.environments.checking import Check


def doctor(
    server: options.Server = None,
    base_url: options.BaseUrl = None,
    model: options.Model = None,
    settings: options.Settings = None,
    as_json: options.Json = False,
) -> None:
    """Say what this machine can run, and how to get what it lacks. With --base-url, try a few short calls there."""
    from waystate.local.doctor import examine
    from waystate.spec import files

    changes = files.parse_settings(settings or [])
    _conclude(asyncio.run(examine(server, base_url, model, changes)), "missing", as_json)


def check(
    spec_file: options.SpecFile = None,
    env: options.Env = None,
    episodes: Annotated[int, Option(metavar="N", help="How many seeds to try.")] = 3,
    seed: options.Seed = None,
    data: options.Data = None,
    split: options.Split = None,
    settings: options.Settings = None,
    as_json: options.Json = False,
) -> None:
    """Play an environment without a model, and say what it gets wrong: determinism, replay, probes, limits."""
    from waystate.environments.checking import checker
    from waystate.spec import files
    from waystate.system import output

    stdout = output.reserve_stdout()
    values = files.read_file(spec_file) if spec_file else {}
    values = {key: value for key, value in values.items() if key not in ("train", "optimize")}
    flags = {"env": env, "episodes": episodes, "seed": seed, "data": data, "split": split}
    spec = files.spec_from(values, files.settings_of(flags), files.parse_settings(settings or []))
    _conclude(asyncio.run(checker.examine(spec)), "warning", as_json, stdout)


def _conclude(checks: Sequence["Check"], lesser: str, as_json: bool, stdout: TextIO | None = None) -> None:
    """`lesser` is the word for a check that did not pass and was not required."""
    from rich.console import Console
    from rich.text import Text

    from waystate.display.terminal.tables import cells, plain_table

    if as_json:
        typer.echo(json.dumps({"checks": [found.model_dump() for found in checks]}), stdout)
    else:
        rows = plain_table()
        rows.show_header = False
        for found in checks:
            mark = (
                ("ok", "green") if found.ok else ("failed", "red") if found.required else (lesser, "yellow")
            )
            rows.add_row(Text(*mark), *cells(found.name, found.detail))
        Console(file=stdout).print(rows)
    if any(found.required and not found.ok for found in checks):
        raise typer.Exit(1)
