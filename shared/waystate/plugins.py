"""Finding operators, environments and services by name. Ours and a user's are found in the same way."""

import contextlib
import difflib
import functools
from collections.abc import Iterator
from importlib import metadata
from typing import Any

from waystate.errors import BadInput, one_line


@functools.cache
def installed(group: str) -> dict[str, metadata.EntryPoint]:
    return {entry.name: entry for entry in metadata.entry_points(group=f"waystate.{group}")}


@functools.cache
def load(group: str, name: str) -> Any:
    entries = installed(group)
    if name not in entries:
        raise unknown(group.removesuffix("s"), name, list(entries))
    try:
        return entries[name].load()
    except ImportError as error:
        raise BadInput(f"cannot load {name}: {one_line(error)}") from None


@functools.cache
def version(group: str, name: str) -> str:
    distribution = installed(group)[name].dist
    return distribution.version if distribution else ""


def unknown(what: str, name: str, known: list[str]) -> BadInput:
    close = difflib.get_close_matches(name, known, n=1)
    guess = f"did you mean {close[0]!r}? " if close else ""
    return BadInput(f"unknown {what} {one_line(name, 60)!r}; {guess}Choose from {', '.join(sorted(known))}")


def missing_extra(extra: str, module: str) -> BadInput:
    return BadInput(f'{module} is not installed; in a clone of waystate, run: pip install ".[{extra}]"')


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise missing_extra(extra, str(error.name)) from None
