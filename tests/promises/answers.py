"""Runs each command that prints JSON or writes a table, with whichever waystate is importable.

    python answers.py NATS_URL RUNS_JSON

NATS holds the store that `record.py` made, and RUNS_JSON names the runs in it. This prints one JSON object with what
each command answered. Under `stored` are the answers that only repeat what the store holds, so their values must not
change. Under `computed` are the others, whose values may change but whose fields must stay.
"""

import csv
import hashlib
import json
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

import psutil
from pyarrow import parquet
from typer.testing import CliRunner

from fakes.model import FakeModel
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
    yield "train", trained | {"adapter": adapter.name}
    yield "train's checkpoint", json.loads((adapter / "state.json").read_text())
    weights = adapter.glob("*.safetensors")
    yield "train's weights", {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in weights}

    for rows in ("episodes", "steps", "transitions", "chat"):
        command(f"export {runs['played']} --rows {rows} --out rows.jsonl {server}")
        yield f"export {rows}.jsonl", list(map(json.loads, Path("rows.jsonl").read_text().splitlines()))


def computed(server, runs, model):
    yield "status", answer(f"status {server}")
    yield "report", answer(f"report {runs['played']} {runs['large']} {server}")
    yield "rejudge", answer(f"rejudge {runs['played']} --base-url {model.url} {server}")
    for rows in ("episodes", "steps", "transitions", "chat"):
        for ending in ("csv", "parquet"):
            command(f"export {runs['played']} --rows {rows} --out rows.{ending} {server}")
        with Path("rows.csv").open(newline="") as file:
            yield f"export {rows}.csv", next(csv.DictReader(file))
        yield f"export {rows}.parquet", parquet.read_table("rows.parquet").to_pylist()

    yield "run", (expert := answer("run --agent expert"))
    yield "sweep", answer("sweep --agent random --episodes 2 --vary horizon=2,3 --jobs 1")
    yield "check", answer("check --episodes 1")
    yield "doctor", answer("doctor")

    # Only the shape of what `distill` prints is wanted, and that needs no torch.
    Path("student").mkdir()
    Path("student/config.json").write_text('{"model_type": "llama"}')
    with mock.patch("waystate.training.distillation.teaching.new_learner") as new_learner:
        new_learner.return_value.imitate.return_value = {"loss": 1.0}
        yield "distill", answer(f"distill {expert['run']} --model student")

    # `up` describes a stack that is running already, and so starts nothing.
    process = {"pid": os.getpid(), "started": psutil.Process().create_time()}
    Path("home/stack.json").write_text(json.dumps({"server": "nats://", "processes": {"runner": process}}))
    yield "up", answer("up")


def without_text(value):
    """Only the fields of a computed answer are compared, and its text may name the recording machine's paths."""
    if isinstance(value, dict):
        return {key: without_text(inner) for key, inner in value.items()}
    return (
        list(map(without_text, value)) if isinstance(value, list) else "" if isinstance(value, str) else value
    )


if __name__ == "__main__":
    server, runs = f"--server={sys.argv[1]}", json.loads(sys.argv[2])
    with tempfile.TemporaryDirectory() as work, FakeModel() as model:
        os.chdir(work)
        os.environ["WAYSTATE_HOME"] = f"{work}/home"
        answers = {"stored": dict(stored(server, runs)), "computed": dict(computed(server, runs, model))}
    print(json.dumps(answers | {"computed": without_text(answers["computed"])}))
