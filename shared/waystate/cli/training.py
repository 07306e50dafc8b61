"""`waystate train`, `distill` and `merge`."""

import asyncio
import contextlib
import json
import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from waystate.cli import options
from waystate.cli.running import INTERRUPTED, leave_on_hangup


def train(
    spec_file: options.SpecFile = None,
    env: options.Env = None,
    agent: Annotated[
        str | None,
        Option(help="react (default), sdp, strata, full, or your own: FILE.py:FUNCTION or 'command:...'."),
    ] = None,
    model: options.Model = None,
    base_url: options.BaseUrl = None,
    data: options.Data = None,
    split: options.Split = None,
    settings: options.Settings = None,
    resume: Annotated[
        Path | None,
        Option(
            metavar="FOLDER|ID",
            help="Continue a training run from its newest checkpoint. With --server, follow it if it is still running.",
        ),
    ] = None,
    server: options.Server = None,
    as_json: options.Json = False,
) -> None:
    """Train the acting model by reinforcement learning, as a LoRA adapter or in full."""
    from rich.console import Console

    from waystate.display.terminal.learning import Curves
    from waystate.display.training import resume_command
    from waystate.errors import BadInput
    from waystate.local.stores import read_stores
    from waystate.spec import files
    from waystate.system import output, telemetry
    from waystate.training import launch, results

    stdout = output.reserve_stdout()
    flags = {"env": env, "agent": agent, "model": model, "base_url": base_url, "data": data, "split": split}
    layers = [files.parse_settings(settings or []), files.settings_of(flags)]
    if resume and spec_file:
        raise BadInput(
            "--resume uses the spec in the checkpoint; leave out the spec file, and change keys with --set"
        )
    values = files.read_file(spec_file, server) if spec_file else {}
    checkpoint, checkpoints = asyncio.run(launch.prepare(values, *layers, resume=resume, server=server))
    telemetry.configure_command("train")
    curves, interrupted = Curves(Console(stderr=True), checkpoint, checkpoints.folder), True
    again = resume_command(checkpoints.folder, server, checkpoint)
    if server:
        leave_on_hangup(lambda: again)
    with contextlib.suppress(KeyboardInterrupt), contextlib.closing(curves), curves.live:
        asyncio.run(launch.execute(checkpoint, checkpoints, curves, server, resume=bool(resume)))
        interrupted = False
    if interrupted:
        typer.echo(
            f"interrupted; go on with: {again}" if server or checkpoints.versions() else "interrupted",
            err=True,
        )
        raise typer.Exit(INTERRUPTED)
    done = read_stores(server, lambda stores: results.conclude(checkpoint, checkpoints, stores))
    if checkpoint.is_solved:
        typer.echo(f"it stopped after update {checkpoint.version}, with nothing left to learn", err=True)
    typer.echo(f"curves: {checkpoints.folder / 'curve.png'}", err=True)
    typer.echo(f"play it with: waystate run {shlex.quote(done.spec)}", err=True)
    typer.echo(json.dumps(done.model_dump(exclude={"curves"})) if as_json else done.adapter, stdout)


def distill(
    runs: Annotated[
        list[str] | None,
        Argument(
            metavar="[RUN]...", help="Stored runs to learn from. Without any, it plays rounds of its own."
        ),
    ] = None,
    spec_file: Annotated[
        Path | None,
        Option(
            "--spec", metavar="SPEC.yaml", help="The spec of the model to train, with its `train` section."
        ),
    ] = None,
    model: options.Model = None,
    settings: options.Settings = None,
    epochs: Annotated[
        int | None, Option(min=1, help="Passes over the examples. Default: 2 for stored runs, 1 in a round.")
    ] = None,
    batch: Annotated[int | None, Option(min=1, help="Examples in one update. Default: 32.")] = None,
    resume: Annotated[
        Path | None, Option(metavar="FOLDER", help="Go on with rounds, after the last that was finished.")
    ] = None,
    server: options.Server = None,
    as_json: options.Json = False,
) -> None:
    """Fine-tune a model to answer as an expert or a larger model does, as a LoRA adapter."""
    from rich.console import Console

    from waystate import journal
    from waystate.display.terminal.rounds import Rounds
    from waystate.errors import BadInput
    from waystate.local.stores import open_stores
    from waystate.spec import files, merged
    from waystate.system import output
    from waystate.system.home import home
    from waystate.training import launch
    from waystate.training.checkpoints import Checkpoint
    from waystate.training.distillation import rounds, teaching
    from waystate.training.settings import Training

    if resume and (runs or spec_file):
        raise BadInput(
            "--resume uses the spec in the checkpoint; leave out runs and --spec, and change keys with --set"
        )
    stdout = output.reserve_stdout()
    sizes = {key: value for key, value in {"epochs": epochs, "batch": batch}.items() if value}
    layers = [
        files.parse_settings(settings or []),
        files.settings_of({"model": model}),
        {"train": {"distill": sizes}},
    ]
    earlier = rounds.stored(resume) if resume else None
    given = earlier.training.values if earlier else files.read_file(spec_file) if spec_file else {}

    async def played_by() -> dict[str, Any]:
        async with open_stores(server) as stores:
            return await teaching.own_agent_of(stores, runs[0]) if runs else {}

    values = files.layered(given, *layers)
    if runs and "agent" not in values:
        values = merged(asyncio.run(played_by()), values)
    if not runs and "env" not in values:
        raise BadInput("name the runs to learn from, or give --spec with the `env` in which to play rounds")
    training = launch.with_aids(Training.of(values))
    if not runs:
        launch.vouch(training, files.layered({}, *layers) if earlier else None)
    checkpoint = Checkpoint(training=training, curves=earlier.curves if earlier else {})
    folder = resume.absolute() if resume else home() / "training" / journal.new_run_id()
    watcher = Rounds(Console(stderr=True), training, folder)

    async def learn() -> tuple[int, list[float]]:
        async with open_stores(server if runs else None) as stores:
            if runs:
                return await teaching.from_runs(stores, runs, checkpoint, folder, watcher)
            return await rounds.teach(stores, checkpoint, folder, watcher)

    try:
        with contextlib.closing(watcher):
            calls, losses = asyncio.run(learn())
    except KeyboardInterrupt:
        again = f"; go on with: waystate distill --resume {folder}" * (folder / "final").exists()
        typer.echo(f"interrupted{again}", err=True)
        raise typer.Exit(INTERRUPTED) from None
    adapter = folder / "final"
    typer.echo(f"loss {losses[0]:.2f} to {losses[-1]:.2f}; run or train it with: --model {adapter}", err=True)
    typer.echo(
        json.dumps({"adapter": str(adapter), "calls": calls, "losses": losses}) if as_json else adapter,
        stdout,
    )


def memory(
    spec_file: options.SpecFile = None,
    model: options.Model = None,
    settings: options.Settings = None,
    nodes: Annotated[int, Option(min=1, help="Machines, each with train.learner.devices GPUs.")] = 1,
    tokens: Annotated[
        int | None,
        Option(min=1, help="In the longest prompt with its reply, if more than a pass usually has."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Estimate the memory that training needs on each GPU. It needs no GPU, and downloads no weights."""
    from waystate.model import hub
    from waystate.spec import files
    from waystate.training import learner_memory
    from waystate.training.settings import Training

    layers = [files.parse_settings(settings or []), files.settings_of({"model": model})]
    given = files.read_file(spec_file) if spec_file else {}
    training = Training.of(files.layered({"train": {"learner": {"dtype": "bfloat16"}}}, given, *layers))
    hub.check_model(training.model)
    tokens = max(tokens or 0, (learner := training.train.learner).batch_tokens or 4096)
    found = learner_memory(training, nodes, tokens)
    parts = found._asdict() | {"total": found.total}
    if as_json:
        return typer.echo(json.dumps(parts))
    typer.echo(
        f"{parts.pop('parameters') / 1e9:.2f} billion parameters, {learner.weights} weights, {tokens:,} tokens in a "
        f"pass. Each of {parts.pop('ranks')} GPUs needs about:"
    )
    return typer.echo("\n".join(f"  {name:<12}{size / 2**30:7.1f} GiB" for name, size in parts.items()))


def merge(
    adapter: Annotated[Path, Argument(help="The folder that `train` or `distill` printed.")],
    folder: Annotated[Path, Argument(help="A new folder for the model.")],
    dtype: Annotated[
        Literal["float32", "bfloat16"],
        Option(case_sensitive=False, help="bfloat16 is half the size, and rounds away small changes."),
    ] = "float32",
) -> None:
    """Write an adapter and its base model as one model, in the Hugging Face format."""
    from waystate import plugins
    from waystate.errors import BadInput
    from waystate.model import hub

    if not (base := hub.base_of(str(adapter))):
        raise BadInput(f"{adapter} is not the folder of an adapter, since it has no adapter_config.json")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"{folder} exists already; name a new folder")
    hub.check_model(base)
    with plugins.needs_extra("train"):
        write = plugins.installed("training")["merge"].load()
    write(base, adapter, folder.resolve(), dtype)
    typer.echo(folder)
