"""ALFWorld's files: json_2.1.1/SPLIT/TYPE-.../TRIAL/game.tw-pddl."""

import hashlib
import os
import re
from pathlib import Path

from pydantic import BaseModel

from waystate import plugins
from waystate.environments.datasets.records import records
from waystate.errors import BadInput

SPLITS = ["train", "valid_train", "valid_seen", "valid_unseen"]
_TYPES = {
    "pick_and_place_simple": "pick",
    "look_at_obj_in_light": "look",
    "pick_clean_then_place_in_recep": "clean",
    "pick_heat_then_place_in_recep": "heat",
    "pick_cool_then_place_in_recep": "cool",
    "pick_two_obj_and_place": "pick2",
}
_RELEASE = "json_2.1.1"

TASK = re.compile(r'Your task is to: ([^"]*)')


class Game(BaseModel):
    pddl_domain: str
    grammar: str
    pddl_problem: str
    solvable: bool = False

    @property
    def goal(self) -> str:
        return "".join(TASK.findall(self.grammar)).strip().capitalize()

    @property
    def placing(self) -> str:
        """Older games say `put X in/on Y`, and newer ones `move X to Y`."""
        return "put {} in/on {}" if "in/on {r}" in self.grammar else "move {} to {}"


def task_type(name: str) -> str:
    """The short name of a type that is given by either of its names; nothing for all six."""
    short = _TYPES.get(name.lower(), name.lower())
    if short and short not in _TYPES.values():
        raise plugins.unknown("alfworld task type", name, list(_TYPES.values()))
    return short


def type_of(path: Path) -> str:
    return _TYPES.get(path.parts[-3].partition("-")[0], "")


def root(data: str | None) -> Path:
    """Without `data`, where `alfworld-download` writes."""
    return Path(data or os.environ.get("ALFWORLD_DATA") or "~/.cache/alfworld").expanduser()


def read(path: Path) -> Game:
    for game in records(path, Game):
        return game
    raise BadInput(f"{path} is empty; download it again")


def solvable(folder: Path, split: str, wanted: str) -> list[Path]:
    """The games that the official loader keeps, in a fixed order of which any stretch is a fair sample."""
    release = folder / _RELEASE if (folder / _RELEASE).is_dir() else folder
    games = [
        path
        for path in (release / split).glob("*/*/game.tw-pddl")
        if type_of(path)
        and wanted in ("", type_of(path))
        and "Sliced" not in path.parts[-3]
        and read(path).solvable
    ]
    if games:
        return sorted(games, key=lambda path: hashlib.sha256("/".join(path.parts[-3:]).encode()).digest())
    others = [name for name in SPLITS if name != split and (release / name).is_dir()]
    if others:
        cure = f"choose --split from {', '.join(others)}"
    elif archive := next(folder.glob("*.tar*"), None):
        cure = f"unpack {archive.name}, and pass that folder as --data"
    else:
        cure = (
            'run `pip install ".[alfworld]"` and then `alfworld-download`, which writes to $ALFWORLD_DATA or '
            f"~/.cache/alfworld; or pass the folder that holds {_RELEASE} as --data"
        )
    raise BadInput(
        f"{folder} has no {f'{wanted} ' if wanted else ''}games of ALFWorld's {split} split; {cure}"
    )
