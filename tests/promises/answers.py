"""Asks whichever waystate is importable for all that a release's JetStream store holds.

    python answers.py NATS_URL RUNS_JSON

NATS holds the store that `record.py` made, and RUNS_JSON names the runs in it. This prints one JSON object with what
each command answered. The answers only repeat what the store holds, so their values must not change.
"""

import hashlib
import json
import os
import sys
import tempfile
from pathlib import Path

from typer.testing import CliRunner

from waystate.cli import app


def command(line, *more):
    result = CliRunner().invoke(app, [*line.split(), *more], catch_exceptions=False)
    assert result.exit_code == 0, f"`waystate {line}` failed: {result.output}"
    return result.stdout


def answer(line):
    return json.loads(command(line, "--json"))


def stored(server, runs):
    for name in ("played", "large", "pruned", "cancelled"):
        yield f"show {name}", (run := answer(f"show {runs[name]} {server}"))
        for index, episode in enumerate(run["episodes"] if name != "pruned" else ()):
            yield f"show {name}-{index}", answer(f"show {episode['id']} {server}")
    yield "show unfinished-0", answer(f"show {runs['unfinished']}-0 {server}")
    yield "attach", answer(f"attach {runs['played']} {server}")
    for name in ("route show", "route history", "route differences validator"):
        yield name, answer(f"{name} {server}")

    trained = answer(f"train --resume {runs['training']} {server}")
    adapter = Path(trained["adapter"])
    yield "train", trained | {key: Path(trained[key]).name for key in ("adapter", "best") if trained.get(key)}
    yield "train's checkpoint", json.loads((adapter / "state.json").read_text())
    weights = adapter.glob("*.safetensors")
    yield "train's weights", {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in weights}

    for rows in ("episodes", "steps", "transitions", "chat"):
        command(f"export {runs['played']} --rows {rows} --out rows.jsonl {server}")
        yield f"export {rows}.jsonl", list(map(json.loads, Path("rows.jsonl").read_text().splitlines()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as work:
        os.chdir(work)
        os.environ["WAYSTATE_HOME"] = f"{work}/home"
        print(json.dumps(dict(stored(f"--server={sys.argv[1]}", json.loads(sys.argv[2])))))
