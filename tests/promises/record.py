"""Records a release in tests/fixtures/release-NAME, so that later ones can be checked against it.

    PYTHONPATH=tests RELEASE/.venv/bin/python tests/promises/record.py NAME

The Python that runs it decides which waystate is recorded. It needs nats-server on PATH.
"""

import asyncio
import contextlib
import gzip
import json
import os
import socket
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from pathlib import Path

import nats

import waystate
from fakes.model import FakeModel, arbitrary, completion

HERE = Path(__file__).resolve().parent
RELEASE = Path(waystate.__file__).parents[2]
WAYSTATE = [sys.executable, "-m", "waystate"]
OPERATORS = ("proposer", "realizer", "validator", "replanner", "prober", "strategist", "judge")
TRAINING = {
    "env": "levers",
    "model": {"name": "tiny"},
    "strategy": {"max_tokens": 3},
    "train": {
        "updates": 2,
        "tasks": 1,
        "strategies": 2,
        "rollouts": 4,
        "oversample": 1,
        "reward": {"judgment": 0},
        "learner": {"rank": 2, "dtype": "float32"},
        "evaluation": {"episodes": 1},
    },
}


def output(*command):
    return subprocess.check_output(command, text=True)


def record_surface(folder):
    for part, lines in json.loads(output(sys.executable, HERE / "surface.py")).items():
        (path := folder / "surface" / f"{part}.txt").parent.mkdir(exist_ok=True)
        path.write_text("".join(f"{line}\n" for line in lines))
    buf = Path(sys.executable).with_name("buf")
    output(buf, "build", RELEASE / "proto", "--exclude-source-info", "--output", folder / "proto.binpb")


class Services(contextlib.ExitStack):
    """nats-server with its store in ./nats, and the release's services on it."""

    def __enter__(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.url = f"nats://127.0.0.1:{port}"
        self.start("nats-server", "-a", "127.0.0.1", "-p", str(port), "-js", "-sd", "nats", "-l", "nats.log")
        return self

    def start(self, *command):
        process = self.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        self.callback(process.terminate)
        return process

    def serve(self, *names, flags=()):
        flags = [f"--server={self.url}", "--wait=30", "--drain=0", *flags]
        started = [self.start(*WAYSTATE, "serve", name, *flags) for name in names]
        for process in started:
            process.address = process.stdout.readline().split()[1]
        return started

    def command(self, line):
        return output(*WAYSTATE, *line.split(), f"--server={self.url}").strip()

    def run(self, flags):
        return json.loads(self.command(f"run {flags} --json"))["run"]


def tiny_model():
    import torch
    import transformers

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "initializer_range": 0.1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(name, **sizes, **heads)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained("tiny")
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained("tiny")


def train():
    tiny_model()
    Path("train.yaml").write_text(json.dumps(TRAINING))
    with Services() as bus:
        flags = ["--model=tiny", "--dtype=float32", "--threads=1"]
        model, *_ = bus.serve("model", "learner", "coordinator", flags=flags)
        bus.serve("runner", "realizer", "strategist", flags=[f"--base-url={model.address}"])
        return Path(bus.command("train train.yaml")).parent.name


def play(model):
    """Leaves a run in each state that a run can be in."""
    with Services() as bus:
        flags = [f"--base-url={model.url}"]
        runner, *_ = bus.serve("runner", *OPERATORS, flags=flags)
        runs = {"pruned": bus.run("--agent expert")}
        bus.command("prune --days 0")

        bus.serve("validator", flags=[*flags, "--variant=words", "--set=validator.implementation=words"])
        bus.serve("realizer", flags=[*flags, "--variant=second"])
        for change in ("shadow validator words", "canary realizer second --weight 50"):
            bus.command(f"route {change}")
        runs["played"] = bus.run("--agent full --episodes 2 --set horizon=8 --set strategy.judge=true")
        bus.command("route rollback realizer")

        model.answer = lambda _: completion("x" * 300_000)  # Too large for one message.
        runs["large"] = bus.run("--agent react --episodes 2 --set horizon=1")

        calls, stuck = iter(range(2)), threading.Event()

        def stall(body):
            if next(calls, None) is None:
                stuck.set()
                time.sleep(600)
            return arbitrary(body)

        model.answer = stall
        slow = "--agent react --episodes 2 --set horizon=4 --set concurrency=1 --detach"
        runs["cancelled"] = bus.run(slow)
        assert stuck.wait(60)
        bus.command(f"cancel {runs['cancelled']}")
        while not waystate.load(runs["cancelled"], server=bus.url).episodes:
            time.sleep(0.1)

        calls, stuck = iter(range(2)), threading.Event()
        runs["unfinished"] = bus.run(f"{slow} --key unfinished")
        assert stuck.wait(60)
        runner.kill()
        asyncio.run(keep_shadows(bus.url))
    return runs


async def keep_shadows(url):
    """A shadow's answers expire after a week, and a fixture must not."""
    async with await nats.connect(url) as connection:
        js = connection.jetstream()
        await js.update_stream((await js.stream_info("WAYSTATE_SHADOWS")).config, max_age=0)


def record_store(folder):
    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with FakeModel() as model:
        runs = {"training": train()} | play(model)
    with tarfile.open(folder / "jetstream.tar.xz", "w:xz") as archive:
        archive.add("nats/jetstream", "jetstream", filter=anonymous)
    (folder / "runs.json").write_text(json.dumps(runs, indent=2) + "\n")


def record_answers(folder):
    with tarfile.open(folder / "jetstream.tar.xz") as archive:
        archive.extractall("nats", filter="data")
    with Services() as bus:
        bus.serve("validator")
        answers = output(sys.executable, HERE / "answers.py", bus.url, (folder / "runs.json").read_text())
    (folder / "answers.json.gz").write_bytes(gzip.compress(answers.encode(), mtime=0))


if __name__ == "__main__":
    (folder := HERE.parent / "fixtures" / f"release-{sys.argv[1]}").mkdir()
    paths = (HERE.parent, RELEASE / "tests/plugin", RELEASE / "deploy")
    os.environ |= {"PYTHONPATH": os.pathsep.join(map(str, paths)), "WAYSTATE_HOME": "home"}
    for step in (record_surface, record_store, record_answers):
        with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
            step(folder)
