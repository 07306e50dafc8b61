"""What `make demo-alfworld` runs: a warm start, StraTA, and then both test splits.

    python deploy/scripts/demo_alfworld.py [DATA] [KEY=VALUE]...

Everything is stored in a home of its own, so the demo finds where it stopped, and goes on from there.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import waystate
from waystate.system.home import home

DEPLOY = Path(__file__).resolve().parents[1]
AGENT, TRAINING = DEPLOY / "benchmarks/alfworld-small.yaml", DEPLOY / "training/train-alfworld.yaml"
HOME = home().absolute() / "demo-alfworld"


def command(*arguments: object) -> Any:
    done = subprocess.run(
        [sys.executable, "-m", "waystate", *map(str, arguments), "--json"], stdout=subprocess.PIPE
    )
    if done.returncode:
        sys.exit("The demo has stopped. Run it again to go on from here.")
    return json.loads(done.stdout)


def games(data: str) -> list[str]:
    """Without a folder, waystate looks where `alfworld-download` writes."""
    if (
        data
        and (archive := next(Path(data).glob("*.tar*"), None))
        and not any(Path(data).glob("**/game.tw-pddl"))
    ):
        if not (HOME / "games").is_dir():
            shutil.unpack_archive(archive, HOME / "unpacking", filter="data")
            (HOME / "unpacking").rename(HOME / "games")
        data = str(HOME / "games")
    return [f"--set=data={Path(data).absolute()}"] if data else []


def train(name: str, number: int, flags: list[str], *start: object) -> Any:
    """The warm start is the first training run in this home, and StraTA the second."""
    begun = [folder for folder in sorted(HOME.glob("training/*")) if (folder / "final").exists()]
    return command(name, *(("--resume", begun[number]) if begun[number:] else start), *flags)


def test(split: str, *arguments: object) -> Any:
    if (last := waystate.load("last")).name == split:
        return command("run", "--resume", last.run)
    return command("run", AGENT, f"--split={split}", f"--set=name={split}", *arguments)


def stage(title: str, work: Callable[[], Any]) -> Any:
    """What `work` returns, or returned before. Its time is added to the demo's, however it ends."""
    state = json.loads(path.read_text()) if (path := HOME / "demo.json").exists() else {"seconds": 0}
    if title not in state:
        print(f"\n== {title}", file=sys.stderr)
        began = time.monotonic()
        try:
            state[title] = work()
        finally:
            state["seconds"] += time.monotonic() - began
            path.with_suffix(".new").write_text(json.dumps(state))
            path.with_suffix(".new").replace(path)
    return state[title]


def main(data: str = "", *settings: str) -> None:
    HOME.mkdir(parents=True, exist_ok=True)
    os.environ["WAYSTATE_HOME"] = str(HOME)
    for ending in (signal.SIGTERM, signal.SIGHUP):  # As Ctrl-C, so that the stage's time is counted.
        signal.signal(ending, signal.default_int_handler)
    where = games(data)
    flags = [*where, *(f"--set={setting}" for setting in settings)]
    warm = stage("a warm start", lambda: train("distill", 0, flags, f"--spec={TRAINING}"))
    trained = stage("StraTA", lambda: train("train", 1, flags, TRAINING, f"--model={warm['adapter']}"))
    adapter = trained["best"] or trained["adapter"]
    unseen = stage(
        "the unseen games", lambda: test("valid_unseen", f"--model={adapter}", *where)["success_rate"]
    )
    seen = stage("the seen games", lambda: test("valid_seen", f"--model={adapter}", *where)["success_rate"])
    print(
        f"\nLook at it with: WAYSTATE_HOME={HOME} waystate ui\nTo start afresh, delete that folder.",
        file=sys.stderr,
    )
    seconds = round(stage("seconds", float))
    print(
        json.dumps(
            {"adapter": adapter, "spec": str(AGENT), "unseen": unseen, "seen": seen, "seconds": seconds}
        )
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
