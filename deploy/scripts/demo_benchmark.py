"""What `make demo-alfworld` and `make demo-webshop` run: a warm start, reinforcement learning, and the tests.

    python deploy/scripts/demo_benchmark.py BENCHMARK [DATA] [KEY=VALUE]...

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
from functools import partial
from pathlib import Path
from typing import Any

import yaml

import waystate
from waystate.system.home import home

DEPLOY = Path(__file__).resolve().parents[1]
SPLITS = {"alfworld": {"unseen": "valid_unseen", "seen": "valid_seen"}, "webshop": {"test": "test"}}
TRAINED_AS = {"alfworld": [], "webshop": ["--set=agent=react"]}
"""WebShop's warm start suits agents with and without a strategy, and the one without learns more."""
AGENT_KEYS = ("agent", "compact", "beliefs", "history", "mask", "focus", "hints", "strategy")
"""They shape the prompts, so the tests take them from training."""
STOPPED = "The demo has stopped. Run it again to go on from here."


def command(*arguments: object) -> Any:
    try:
        done = subprocess.run(
            [sys.executable, "-m", "waystate", *map(str, arguments), "--json"], stdout=subprocess.PIPE
        )
    except KeyboardInterrupt:
        sys.exit(f"\n{STOPPED}")
    if done.returncode:
        sys.exit(STOPPED)
    return json.loads(done.stdout)


def files(data: str) -> list[str]:
    """ALFWorld's may be in an archive. Without a folder, the benchmark looks in its usual place."""
    if (
        data
        and (archive := next(Path(data).glob("*.tar*"), None))
        and not any(Path(data).glob("**/game.tw-pddl"))
    ):
        if not (home() / "games").is_dir():
            shutil.unpack_archive(archive, home() / "unpacking", filter="data")
            (home() / "unpacking").rename(home() / "games")
        data = str(home() / "games")
    return [f"--set=data={Path(data).absolute()}"] if data else []


def train(name: str, number: int, flags: list[str], *start: object) -> Any:
    """The warm start is the first training run in this home, and reinforcement learning the second."""
    begun = [folder for folder in sorted(home().glob("training/*")) if (folder / "final").exists()]
    return command(name, *(("--resume", begun[number]) if begun[number:] else start), *flags)


def test(spec: Path, split: str, *arguments: object) -> Any:
    if (last := waystate.load("last")).name == split:
        return command("run", "--resume", last.run)["success_rate"]
    return command("run", spec, f"--split={split}", f"--set=name={split}", *arguments)["success_rate"]


def stage(title: str, work: Callable[[], Any]) -> Any:
    """What `work` returns, or returned before. Its time is added to the demo's, however it ends."""
    state = json.loads(path.read_text()) if (path := home() / "demo.json").exists() else {"seconds": 0}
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


def playing(benchmark: str, trained: Any) -> Path:
    """The spec that plays the benchmark with the agent that was trained."""
    values = yaml.safe_load((DEPLOY / f"benchmarks/{benchmark}-small.yaml").read_text())
    own = yaml.safe_load(Path(trained["spec"]).read_text())
    values = {key: value for key, value in values.items() if key not in AGENT_KEYS}  # `own` omits defaults.
    values |= {key: own[key] for key in AGENT_KEYS if key in own}
    (path := home() / "spec.yaml").write_text(yaml.safe_dump(values, sort_keys=False))
    return path


def main(benchmark: str, data: str = "", *settings: str) -> None:
    (folder := home().absolute() / f"demo-{benchmark}").mkdir(parents=True, exist_ok=True)
    os.environ["WAYSTATE_HOME"] = str(folder)
    for ending in (signal.SIGTERM, signal.SIGHUP):  # As Ctrl-C, so that the stage's time is counted.
        signal.signal(ending, signal.default_int_handler)
    where, training = files(data), DEPLOY / f"training/train-{benchmark}.yaml"
    flags = [*where, *(f"--set={setting}" for setting in settings)]
    warm = stage("a warm start", lambda: train("distill", 0, flags, f"--spec={training}"))
    flags.append(
        f"--model={warm['adapter']}"
    )  # Also on resuming, or a setting of model.name would replace it.
    trained = stage(
        "reinforcement learning", lambda: train("train", 1, flags, training, *TRAINED_AS[benchmark])
    )
    adapter, spec = trained["best"] or trained["adapter"], playing(benchmark, trained)
    found = {"adapter": adapter, "spec": str(spec)}
    for name, split in SPLITS[benchmark].items():
        found[name] = stage(f"the {name} tasks", partial(test, spec, split, f"--model={adapter}", *where))
    if any("approximate_success" in episode.metrics for episode in waystate.load("last").episodes):
        found["approximate"] = True
    print(
        f"\nLook at it with: WAYSTATE_HOME={folder} waystate ui\nTo start afresh, delete that folder.",
        file=sys.stderr,
    )
    print(json.dumps(found | {"seconds": round(stage("seconds", float))}))


if __name__ == "__main__":
    main(*sys.argv[1:])
