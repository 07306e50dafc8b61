"""Records a release in tests/fixtures/release-NAME, so that later ones can be checked against it.

    PYTHONPATH=tests RELEASE/.venv/bin/python tests/promises/record.py NAME [STEP]...

The release's own code writes its fixtures, against a fake model and a tiny random one. NAME is its short commit id.

1. Check the release out in the folder RELEASE, and run `make install` there.
2. Copy the newest tests/fixtures/release-*/project to tests/fixtures/release-NAME/project.
3. If the release stores something new, add an episode that shows it to `scenes.py`.
4. Run the command above from your working copy, with nats-server on PATH. To record only a part, name its STEP.
5. Run tests/promises, which finds the new folder. Give each new Python example a test there, and commit the folder.
"""

import asyncio
import contextlib
import gzip
import json
import os
import re
import shutil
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
from promises import readings, scenes

HERE = Path(__file__).resolve().parent
RELEASE = Path(waystate.__file__).parents[2]
WAYSTATE = [sys.executable, "-m", "waystate"]
OPERATORS = ("proposer", "realizer", "validator", "replanner", "prober", "strategist", "judge")
TINY = "example/tiny"
TRAINING = {
    "env": "levers",
    "model": {"name": TINY},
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
    """It goes into a cache of the Hub, because the name of a folder would be stored with its whole path."""
    import torch
    import transformers

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "initializer_range": 0.1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(name, **sizes, **heads)
    cached, revision = Path("hub", f"models--{TINY.replace('/', '--')}").absolute(), "0" * 40
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(cached / "snapshots" / revision)
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(cached / "snapshots" / revision)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(revision)
    os.environ |= {"HF_HUB_CACHE": str(cached.parent), "HF_HUB_OFFLINE": "1"}


def train():
    tiny_model()
    Path("train.yaml").write_text(json.dumps(TRAINING))
    with Services() as bus:
        flags = [f"--model={TINY}", "--dtype=float32", "--threads=1"]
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


def pack(source, path):
    def anonymous(member):
        data = Path(Path(source).parent, member.name).read_bytes() if member.isfile() else b""
        for private in (str(RELEASE), str(Path.cwd())):
            assert private.encode() not in data, f"{member.name} holds {private}"
        return member.replace(uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(path, "w:xz") as archive:
        archive.add(source, Path(source).name, filter=anonymous)


def write(path, value):
    path.write_bytes(gzip.compress(json.dumps(value).encode(), mtime=0))


def record_store(folder):
    with FakeModel() as model:
        runs = {"training": train()} | play(model)
    pack("nats/jetstream", folder / "jetstream.tar.xz")
    (folder / "runs.json").write_text(json.dumps(runs, indent=2) + "\n")


def record_answers(folder):
    with tarfile.open(folder / "jetstream.tar.xz") as archive:
        archive.extractall("nats", filter="data")
    with Services() as bus:
        bus.serve("validator")
        answers = output(sys.executable, HERE / "answers.py", bus.url, (folder / "runs.json").read_text())
    write(folder / "answers.json.gz", json.loads(answers))


def record_home(folder):
    runs = {}
    with FakeModel() as model:
        for name, (spec, model.answer) in scenes.finished().items():
            runs[name] = waystate.run(spec, name=name, base_url=model.url).run
        for name, (parent, at, action, model.answer) in scenes.forks().items():
            runs[name] = waystate.fork(f"{runs[parent]}-0", at, action=action, name=name).run
        write(folder / "readings.json.gz", {name: readings.reading(run) for name, run in runs.items()})

        for name, (spec, model.answer) in scenes.unfinished().items():
            Path("spec.yaml").write_text(json.dumps(spec | {"name": name, "model.base_url": model.url}))
            with subprocess.Popen([*WAYSTATE, "run", "spec.yaml"], stdout=subprocess.DEVNULL) as process:
                stuck = model.answer.stuck.wait(120)
                process.kill()
            assert stuck
            (runs[name],) = {path.name for path in Path("home/runs").iterdir()} - set(runs.values())
    for other in set(Path("home").iterdir()) - {Path("home/runs")}:
        shutil.rmtree(other)
    pack("home", folder / "home.tar.xz")
    (folder / "home.json").write_text(json.dumps(runs, indent=2) + "\n")


def record_compact(folder):
    with FakeModel() as model:
        requests = {case: readings.compact_requests(case, model) for case in readings.COMPACT}
    write(folder / "compact.json.gz", requests)


def record_checkpoint(folder):
    tiny_model()
    others = {"compact": True, "sdp.patience": 4, "memory.note_chars": 500, "model.patience": 60}
    Path("train.yaml").write_text(json.dumps(TRAINING | others))
    trained = Path(output(*WAYSTATE, "train", "train.yaml").strip()).parent
    shutil.rmtree(trained / "tensorboard")
    (trained / "curve.png").unlink(missing_ok=True)
    pack("home/training", folder / "training.tar.xz")


def record_manual(folder):
    """The code that the user pages show, and the example files that they name."""
    shown = []
    for page in [RELEASE / "README.md", *sorted(RELEASE.glob("docs/*.md"))]:
        if page.name != "contributing.md":
            parts = re.split(r"(?sm)^ *```(?:sh\b)?(\w*)[^\n]*\n(.*?)^ *```$", page.read_text())
            inline = [("", line) for text in parts[::3] for line in re.findall(r"`(waystate [^`]+)`", text)]
            for language, code in [*zip(parts[1::3], parts[2::3], strict=True), *inline]:
                shown.append({"page": page.name, "language": language, "code": code})
    write(folder / "manual.json.gz", shown)
    shutil.copytree(
        RELEASE / "deploy", "deploy", ignore=shutil.ignore_patterns("__pycache__", "*.sh", "demo_*")
    )
    pack("deploy", folder / "deploy.tar.xz")


STEPS = {
    "manual": record_manual,
    "home": record_home,
    "compact": record_compact,
    "checkpoint": record_checkpoint,
    "store": record_store,
    "answers": record_answers,
}

if __name__ == "__main__":
    folder = HERE.parent / "fixtures" / f"release-{sys.argv[1]}"
    paths = (HERE.parent, RELEASE / "tests/plugin", RELEASE / "deploy", RELEASE / "deploy/examples")
    os.environ |= {"WAYSTATE_HOME": "home", "HF_HUB_DISABLE_TELEMETRY": "1"}
    for step in sys.argv[2:] or STEPS:
        with tempfile.TemporaryDirectory() as work, contextlib.chdir(work):
            shutil.copytree(folder / "project", work, dirs_exist_ok=True)
            # A runner signs each record with the name of its host.
            Path("sitecustomize.py").write_text("import socket\nsocket.gethostname = lambda: 'recorder'\n")
            os.environ["PYTHONPATH"] = os.pathsep.join(map(str, (work, *paths)))
            STEPS[step](folder)
