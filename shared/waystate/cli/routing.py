"""`waystate route`."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from waystate.cli.options import Json, Server
from waystate.errors import BadInput

if TYPE_CHECKING:
    from rich.console import RenderableType

    from waystate.bus.routes import Route


def _operator(name: str) -> str:
    from waystate import plugins
    from waystate.rpc import OPERATORS

    if (name := name.strip().lower()) not in OPERATORS:
        raise plugins.unknown("operator", name, OPERATORS)
    return name


Operator = Annotated[str, Argument(callback=_operator, help="The operator, such as validator.")]
Variant = Annotated[
    str,
    Argument(
        callback=lambda name: name.strip().lower(), help="The variant's name, as given to `serve --variant`."
    ),
]
Now = Annotated[
    bool, Option("--now", help="Apply the change to running episodes too, except those of a training run.")
]

app = typer.Typer(help="Choose which variant of an operator gets its calls.", no_args_is_help=True)


@app.command()
def show(server: Server = None, as_json: Json = False) -> None:
    """List which variants get each operator's calls, how often a shadow agreed, and how a canary compares."""
    from rich.console import Group

    from waystate.bus import routes, shadows, trials
    from waystate.display.terminal import fleet
    from waystate.local.stores import on_bus
    from waystate.rpc import OPERATORS

    table, agreements = on_bus(server, routes.current), on_bus(server, shadows.agreement)
    found = {operator: table.route(operator) for operator in OPERATORS}
    counted = on_bus(server, lambda bus: trials.current(bus, table))
    _print(
        Group(fleet.routes(found, agreements), fleet.trials(found, counted)),
        as_json and {"routes": found, "shadows": agreements, "trials": counted},
    )


@app.command()
def switch(operator: Operator, variant: Variant, now: Now = False, server: Server = None) -> None:
    """Give a variant all new episodes. That ends any canary."""
    _change(server, operator, "switch", lambda route: route.switched(variant), now)


@app.command()
def canary(
    operator: Operator,
    variant: Variant,
    weight: Annotated[float, Option(metavar="PERCENT", help="The share of new episodes that it gets.")] = 10,
    judge: Annotated[
        bool,
        Option("--judge", help="Have the runners promote it or roll it back, when the evidence is clear."),
    ] = False,
    margin: Annotated[
        float | None,
        Option(
            metavar="POINTS", help="To be promoted, its success and errors must be this close. Default: 10."
        ),
    ] = None,
    slowdown: Annotated[
        float | None,
        Option(
            metavar="TIMES",
            help="How many times as long as the stable variant its calls may take. Default: 2.",
        ),
    ] = None,
    now: Now = False,
    server: Server = None,
) -> None:
    """Give a variant a share of new episodes. If a call to it fails, the stable variant answers."""
    from waystate.bus.verdicts import Rule

    given = {name: value for name, value in (("margin", margin), ("slowdown", slowdown)) if value is not None}
    if given and not judge:
        raise BadInput(f"--{min(given)} is part of the rule by which a canary is judged; add --judge")
    rule = Rule(**given) if judge else None
    _change(server, operator, "canary", lambda route: route.with_canary(variant, weight, rule), now)
    if rule:
        typer.echo("the runners will judge it; `waystate route show` has the evidence so far", err=True)


@app.command()
def shadow(operator: Operator, variant: Variant, server: Server = None) -> None:
    """Send a variant a copy of each call, and compare its answers without using them."""
    _change(server, operator, "shadow", lambda route: route.with_shadow(variant))


@app.command()
def promote(operator: Operator, now: Now = False, server: Server = None) -> None:
    """Make the canary the stable variant."""
    _change(server, operator, "promote", lambda route: route.promoted(), now)


@app.command()
def clear(operator: Operator, now: Now = False, server: Server = None) -> None:
    """Stop sending calls to the canary and the shadow."""
    _change(server, operator, "clear", lambda route: type(route)(stable=route.stable), now)


@app.command()
def rollback(operator: Operator, now: Now = False, server: Server = None) -> None:
    """Undo the last change to an operator's route. Repeat it to undo earlier ones."""
    _change(server, operator, "rollback", None, now)


@app.command()
def history(server: Server = None, as_json: Json = False) -> None:
    """List the last 64 changes to the routes."""
    from waystate.bus import routes
    from waystate.display.terminal import fleet
    from waystate.local.stores import on_bus

    changes = on_bus(server, routes.history)
    _print(fleet.history(changes), as_json and {"changes": changes})


@app.command()
def differences(
    operator: Operator,
    variant: Annotated[
        str | None,
        Option(metavar="NAME", help="Which shadow. Default: the present one, or else the last one."),
    ] = None,
    limit: Annotated[int, Option(min=1, max=100_000, help="How many calls to list, oldest first.")] = 20,
    server: Server = None,
    as_json: Json = False,
) -> None:
    """List the calls on which a shadow's answer differed from the one that was used."""
    from waystate.bus import routes, shadows
    from waystate.display.terminal import fleet
    from waystate.local.stores import on_bus
    from waystate.rpc import variant_name

    name = variant_name(variant) if variant else on_bus(server, routes.current).last_shadow(operator)
    found = on_bus(server, lambda bus: shadows.differences(bus, operator, name, limit)) if name else []
    _print(fleet.differences(name, found), as_json and {"differences": found})


def _change(
    server: str | None, operator: str, action: str, edit: "Callable[[Route], Route] | None", now: bool = False
) -> None:
    from waystate.bus import routes
    from waystate.display.terminal import fleet
    from waystate.local.stores import on_bus

    route = on_bus(server, lambda bus: routes.change(bus, operator, action, edit, now=now))
    _print(fleet.routes({operator: route}))


def _print(view: "RenderableType", as_json: object = None) -> None:
    from rich.console import Console

    if as_json:
        typer.echo(json.dumps(as_json, default=lambda model: model.model_dump()))
    else:
        Console(width=400).print(view, soft_wrap=True)
