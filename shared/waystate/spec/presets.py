"""Presets: named settings of the one episode machine.

A user's preset is merged into the spec when that is first read. A stored spec, or one on the bus, holds the result,
so it works where the preset's file or package is absent.
"""

import re
from collections import ChainMap
from typing import Any

from waystate import plugins
from waystate.errors import one_line
from waystate.spec import own_agents

METHODS = {
    "sdp": ("planning",),
    "sdp-probe": ("planning", "probing"),
    "strata": ("strategy",),
    "full": ("planning", "probing", "strategy"),
    "react": (),
    "random": (),
    "expert": (),
    "scripted": (),
}
_TURNED_ON_BY: dict[str, dict[str, Any]] = {
    "planning": {},
    "probing": {"probe": {"policy": "value"}},
    "strategy": {"strategy": {"enabled": True}},
}
_OTHER_SETTINGS: dict[str, dict[str, Any]] = {
    "strata": {"history": 1},
    "random": {"mask": False, "realizer": {"implementation": "random"}},
}
PRESETS = {
    name: dict(ChainMap(_OTHER_SETTINGS.get(name, {}), *(_TURNED_ON_BY[method] for method in methods)))
    for name, methods in METHODS.items()
}

_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,39}")


def names() -> list[str]:
    """Ours, and those that other packages have installed."""
    return list(dict.fromkeys([*PRESETS, *plugins.installed("presets")]))


def is_file(agent: str) -> bool:
    return agent.strip().lower().endswith((".yaml", ".yml")) and not own_agents.named(agent)


def check(agent: str, extends: str | None) -> None:
    """Raises `ValueError`, as a validator must."""
    if extends is None and agent not in PRESETS:
        raise ValueError(
            f"agent: no preset {one_line(agent, 40)!r}; choose from {', '.join(names())}, "
            "or give a preset's .yaml file, or your own agent as 'command:PROGRAM ARGS' or FILE.py:FUNCTION"
        )
    if extends is not None and extends not in PRESETS:
        raise ValueError(
            f"extends: {one_line(extends, 40)!r} is not a built-in preset; choose from {', '.join(PRESETS)}"
        )
    if not _NAME.fullmatch(agent):
        raise ValueError(
            f"agent: {one_line(agent, 60)!r} cannot name a preset; "
            "use up to 40 letters, digits, dots, hyphens and underscores"
        )
