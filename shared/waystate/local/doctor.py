"""What this machine can run, and how to get what it lacks."""

import contextlib
import importlib.util
import shutil
import tempfile
from collections.abc import Awaitable, Mapping
from importlib import metadata
from typing import Any

from waystate import plugins
from waystate.benchmarks.java import INSTALL_JAVA
from waystate.bus.connection import connect
from waystate.environments.checking import Check
from waystate.errors import WaystateError
from waystate.local import stack
from waystate.model import hub, trial
from waystate.model.client import ModelClient
from waystate.spec import files
from waystate.system.home import home, writing

_PATIENCE = 20
_EXTRAS = {
    "torch": ("local", "the local model server"),
    "transformers": ("local", "the local model server"),
    "textworld_express": ("twx", "--env twx"),
    "scienceworld": ("scienceworld", "--env scienceworld"),
    "alfworld": ("alfworld", "--env alfworld"),
    "tantivy": ("hotpotqa", "--env hotpotqa, musique, travelplanner and webshop"),
    "thefuzz": ("webshop", "--env webshop"),
    "inscriptis": ("assistantbench", "--env assistantbench"),
    "websockets": ("openenv", "--env openenv"),
    "pyarrow": ("parquet", "`waystate export --format parquet`"),
    "matplotlib": ("plot", "plots in `waystate report`"),
}


async def examine(
    server: str | None, base_url: str | None, model: str | None, changes: Mapping[str, Any] | None = None
) -> list[Check]:
    """`changes` are settings under their dotted keys, of which those of `model` are tried."""
    flags = files.settings_of({"base_url": base_url, "model": model})
    settings = files.spec_from({"model": {"patience": _PATIENCE}}, changes or {}, flags).model
    base_url, model = settings.base_url, settings.name
    checks = [await _attempt("home", f"{home()} can be written", _write_home())]
    for module, (extra, use) in _EXTRAS.items():
        found = importlib.util.find_spec(module) is not None
        cure = f"needed for {use}. {plugins.missing_extra(extra, module)}"
        checks.append(Check(name=module, ok=found, detail=metadata.version(module) if found else cure))
    for name, path, cure in (
        ("java", shutil.which("java"), f"needed for twx and scienceworld; {INSTALL_JAVA}"),
        ("bwrap", shutil.which("bwrap"), "needed for sandboxes that have no image; apt install bubblewrap"),
        ("nats-server", stack.nats_server(), f"needed for `waystate up`; {stack.INSTALL_NATS}"),
    ):
        checks.append(Check(name=name, ok=bool(path), detail=path or cure))
    if server:
        checks.append(await _attempt("bus", "NATS and JetStream answer", _reach(server)))
    if base_url:
        async with contextlib.aclosing(ModelClient(base_url)) as client:
            checks.append(await _attempt("model", f"{settings.base_url} answers", client.check(settings)))
            if checks[-1].ok:
                checks += [Check(**finding._asdict()) async for finding in trial.findings(client, settings)]
    elif model:
        checks.append(await _attempt("model", f"{model} can be loaded", _find_model(model)))
    return checks


async def _attempt(name: str, if_well: str, work: Awaitable[None]) -> Check:
    try:
        await work
    except WaystateError as error:
        return Check(name=name, ok=False, detail=str(error), required=True)
    return Check(name=name, ok=True, detail=if_well, required=True)


async def _write_home() -> None:
    nearest = next(folder for folder in (home(), *home().parents) if folder.exists())
    with writing(home()), tempfile.TemporaryFile(dir=nearest):
        pass


async def _reach(server: str) -> None:
    async with connect(server, "doctor"):
        pass


async def _find_model(name: str) -> None:
    hub.check_model(name)
