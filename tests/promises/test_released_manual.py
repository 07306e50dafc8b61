"""A program that follows a release's manual must keep working.

tests/fixtures/release-NAME holds the code that its user pages show, and its example files. The tests run among those
files, as a user who has copied them would.
"""

import itertools
import os
import re
import shlex
import tomllib
import types
from pathlib import Path

import pytest
import typer
import yaml
from typer.testing import CliRunner

import waystate
from fakes.model import arbitrary, completion
from harness.support import cli
from promises import releases, scenes
from waystate.cli import app

pytestmark = pytest.mark.parametrize("release", releases.having("manual.json.gz"), ids=lambda path: path.name)

PLACEHOLDERS = {"N": "2", "N|all": "all", "S": "1", "H": "8", "STEP": "3", "KEY=VALUE": "horizon=8"}
PLACEHOLDERS |= {"KEY=A,B": "horizon=2,3", "horizon=H": "horizon=8", "AGENT": "sdp", "PRESET": "sdp"}
PLACEHOLDERS |= dict.fromkeys(("SPEC", "SPEC.yaml"), "deploy/demo.yaml") | {
    "deploy/NAME.yaml": "deploy/bfcl.yaml"
}
LEFT_OUT = {"serve model --dtype": ["float32"], "export RUN --rows pairs": ["--out=pairs.jsonl"]}
"""What the prose leaves out of a command."""
TAKE_A_SPEC = ("run", "sweep", "train", "distill", "check")

CHEAP = [
    "run --env objects:S1 --agent scripted",
    "run --env deploy/desk.py --data deploy/desk.jsonl --episodes 1",
    "check --env deploy/own_environment.py",
    "run --env objects:S1 --agent react --seed 7 --set horizon=7",
    "blame last --budget 40",
    "export last --rows pairs --out pairs.jsonl",
    "run --agent patient.yaml",
    "run --resume last",
    "show --calls",
    "report last",
    "export last --out episodes.csv",
    "export last --rows chat --won --format parquet --out chat.parquet",
    "runs --tag paper",
]
"""In an order in which each finds the run that it needs."""


class Manual:
    def __init__(self, release, url):
        self.shown, self.url = releases.read(release / "manual.json.gz"), url

    def blocks(self, language, page=None):
        return [
            block["code"]
            for block in self.shown
            if block["language"] == language and page in (None, block["page"])
        ]

    def python(self, page, index=0, **names):
        """Runs that example, and returns what it defines."""
        module = types.ModuleType("example")
        vars(module).update(names)
        exec(compile(self.blocks("python", page)[index], page, "exec"), vars(module))
        return module

    def commands(self):
        """Each as its words. A synopsis has all of its optional parts."""
        for code in self.blocks(""):
            joined = re.sub(r"\\\n|\n(?= +\[)", " ", code)
            for line in re.findall(r"^(?:\$ )?(?:\w+=\S+ )?waystate (.*)", joined, re.MULTILINE):
                words = shlex.split(line.removesuffix("&"), comments=True)
                yield [word.replace("...", "").strip("[]") if "=[" not in word else word for word in words]

    def on_the_fake_model(self, text):
        return re.sub(r"https?://[^\s\"',}]+", self.url, text)


@pytest.fixture
def manual(release, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    releases.unpack(release / "deploy.tar.xz", tmp_path)
    found = Manual(release, model.url)
    Path("student.yaml").write_text(found.blocks("yaml", "distilling.md")[0])
    Path("patient.yaml").write_text(found.blocks("yaml", "concepts.md")[0])
    Path("my_realize.jinja").write_text(
        "{% block system %}Act.{% endblock %}{% block question %}{% endblock %}"
    )
    return found


def invoke(*words):
    return CliRunner().invoke(app, words)


def refusal(command, *words):
    """Why the command does not take these settings, if it does not.

    It is given an environment that does not exist. Only with good settings does it get as far as to look for that.
    """
    Path("model").mkdir(exist_ok=True)
    Path("model/config.json").write_text('{"model_type": "llama"}')
    last = ["--set=env=absent.py"] if command == "distill" else ["--env=absent.py"]
    last += ["--model=model"] * (command != "check") + ["--jobs=1"] * (command == "sweep")
    result = invoke(command, *words, *last)
    said = f"{result.exception} {result.output}"
    return None if "cannot read absent.py" in said else said


def without(words, *flags):
    return [word for before, word in itertools.pairwise(["", *words]) if not {before, word} & {*flags}]


def test_every_command_line_is_understood(manual):
    lines = list(manual.commands())
    assert len(lines) > 100
    root = typer.main.get_command(app)
    for line in lines:
        command, words = root, [PLACEHOLDERS.get(word, word) for word in line]
        while words and hasattr(command, "commands"):
            assert words[0] in command.commands, shlex.join(line)
            command = command.commands[words.pop(0)]
        if words:  # Prose often gives a command's name alone.
            command.make_context(shlex.join(line), words + LEFT_OUT.get(shlex.join(line), []))


def test_every_command_line_has_settings_that_are_taken(manual):
    refused = {}
    for line in manual.commands():
        command, *words = (manual.on_the_fake_model(PLACEHOLDERS.get(word, word)) for word in line)
        settings = [f"--set={word}" for flag, word in itertools.pairwise(words) if flag == "--set"]
        if command in TAKE_A_SPEC and words and not {"--resume", "last"} & {*words}:
            words = without(words, "--server", "--key", "--base-url", "--plot")
            words = [word for word in words if word != "--detach"]
            words = [re.sub("^env=.*", "env=absent.py", word) for word in words]
            refused[shlex.join(line)] = refusal(command, *words)
        elif settings:
            refused[shlex.join(line)] = refusal("run", *settings)
    assert len(refused) > 50
    # The release refused this line too, because the file has a `train` section.
    del refused["run student.yaml --model FOLDER --seed 1000 --episodes 50"]
    assert not {line: why for line, why in refused.items() if why}


def test_every_spec_is_taken(manual):
    files = [path for path in sorted(Path("deploy").glob("*.yaml")) if not path.name.startswith("values-")]
    for number, code in enumerate(manual.blocks("yaml")):
        if code not in manual.blocks("yaml", "deploying.md"):  # Those are Helm's values.
            files.append(Path(f"shown-{number}.yaml"))
            files[-1].write_text(code)
    refused = {}
    for path in files:
        path.write_text(manual.on_the_fake_model(path.read_text()))
        keys = {key.partition(".")[0] for key in yaml.safe_load(path.read_text())}
        refused[str(path)] = refusal(
            "train" if "train" in keys else "sweep" if "vary" in keys else "run", str(path)
        )
    assert len(refused) > 20
    assert not {path: why for path, why in refused.items() if why}


@pytest.mark.parametrize("command", TAKE_A_SPEC)
def test_a_setting_that_was_gone_would_be_noticed(manual, command):
    more = ["--vary=horizon=2,3"] * (command == "sweep")
    assert refusal(command, *more) is None
    assert "sdp.gone" in refusal(command, *more, "--set=sdp.gone=1")


def test_every_example_file_is_still_somewhere_in_deploy(manual):
    shipped = {path.name for path in Path(__file__).parents[2].glob("deploy/**/*")}
    named = re.findall(r"deploy/([a-z][\w.-]*\.\w+)", "".join(block["code"] for block in manual.shown))
    assert named and set(named) <= shipped


def test_the_cheap_commands_run(manual, model):
    shown = list(map(shlex.join, manual.commands()))
    for line in CHEAP:
        assert line in shown
        words = line.split()
        if words[0] == "run" and "--resume" not in words:
            words.append(f"--base-url={model.url}")
        if words[0] == "blame":
            words[-1] = "4"  # Its budget of forks.
        result = invoke(*words)
        assert result.exit_code == 0, f"{line}: {result.exception} {result.output}"


def test_every_python_example_has_a_test_below(manual):
    pages = [block["page"].removesuffix(".md") for block in manual.shown if block["language"] == "python"]
    assert (
        " ".join(pages) == "README analysing environments forking objectives operators running running tools"
    )


def clerk(body):
    """It looks up the order of the desk's first task, and then answers."""
    if not body.get("tools"):
        return arbitrary(body)
    if any(message["role"] == "tool" for message in body["messages"]):
        return completion("It is shipped.")
    return scenes.calling("I will look.", ("find_order", {"id": "A102"}))


@pytest.mark.parametrize("agent", ["sdp", "react"])
@pytest.mark.parametrize("page", ["README.md", "tools.md"])
def test_the_desk_is_played_and_scored(manual, model, page, agent):
    model.answer, desk = clerk, manual.python(page).Desk
    run = waystate.run(env=desk, data="deploy/desk.jsonl", agent=agent, episodes=1, base_url=model.url)
    assert [(episode.success, episode.steps) for episode in run.episodes] == [(True, 2)]


def test_the_examples_that_run_fork_and_analyse(manual, model):
    ran = manual.python("running.md")
    assert len(ran.run.scored) == 20 and ran.probes
    forked = manual.python("forking.md")
    assert (forked.forks.success_rate, forked.forks.episodes[0].forked_at) == (1, 5)
    waystate.run(env="objects:S1", horizon=4, base_url=model.url)
    assert manual.python("analysing.md").analysis.failures


def test_the_notebook_with_an_environment_and_a_validator_of_ones_own(manual, model, tiny_model):
    def train(**settings):
        brief = {"updates": 1, "tasks": 1, "strategies": 2, "rollouts": 2, "evaluation": {"episodes": 1}}
        small = {"model": tiny_model[0], "base_url": tiny_model[1], "strategy": {"max_tokens": 3}}
        settings["train"] |= brief | {"oversample": 1, "learner": {"dtype": "float32"}}
        return waystate.train(**settings, **small)

    notebook = manual.python(
        "running.md",
        1,
        waystate=types.SimpleNamespace(
            run=waystate.run, resume=waystate.resume, sweep=waystate.sweep, train=train
        ),
        MyEnvironment=manual.python("environments.md").Recycling,
        MyValidator=manual.python("operators.md").Literal,
        url=model.url,
    )
    assert len(notebook.run.scored) == len(notebook.frame) == 50
    assert Path(notebook.trained.adapter, "adapter_config.json").is_file()


@pytest.fixture
def package(manual, tmp_path):
    """The variables of a Python in which a package with all of the manual's entry points is installed."""
    (info := tmp_path / "site/recycling-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: recycling\nVersion: 1.0\n")
    with (info / "entry_points.txt").open("w") as file:
        for code in manual.blocks("toml"):
            for group, points in tomllib.loads(code)["project"]["entry-points"].items():
                print(f"[{group}]", *(f"{name} = {to}" for name, to in points.items()), sep="\n", file=file)
    (module := info.with_name("my_package")).mkdir()
    examples = manual.blocks("python", "operators.md") + manual.blocks("python", "objectives.md")
    (module / "__init__.py").write_text("\n".join(examples))
    (module / "presets.py").write_text(f"PATIENT = {yaml.safe_load(Path('patient.yaml').read_text())}")
    info.with_name("own_environment.py").write_text(manual.blocks("python", "environments.md")[0])
    return os.environ | {"PYTHONPATH": str(info.parent)}


def test_an_installed_environment_preset_and_validator_are_found(package, model):
    flags = ["--env=recycling", "--agent=patient", "--set=validator.implementation=literal"]
    result = cli("run", *flags, f"--base-url={model.url}", env=package)
    assert result.returncode == 0, result.stderr


def test_an_installed_objective_trains(package, tiny_model):
    sizes = "updates=1 tasks=1 strategies=1 rollouts=2 evaluation.episodes=1 learner.dtype=float32"
    flags = [f"--set=train.{setting}" for setting in ["objective=best-of-group", *sizes.split()]]
    flags += ["--env=recycling", "--agent=react", f"--model={tiny_model[0]}", f"--base-url={tiny_model[1]}"]
    result = cli("train", *flags, env=package)
    assert result.returncode == 0, result.stderr
