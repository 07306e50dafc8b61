"""The examples of the README and the manual work as they are written.

Each page is followed from top to bottom, in a folder that has only a copy of `deploy`. Every `sh` and `python` block
is run, and each command must exit with 0. A block whose paragraph ends with "Save this as `NAME`:" is written to that
file. Every model is played by the fake server, and the bus is a real nats-server.

A block is not run if its fence says what CI lacks for it, as in "```sh needs=gpu". `NEEDS` has the only reasons.
Its `waystate` commands are still parsed, and their settings are checked, as are those that the prose quotes.
"""

import contextlib
import itertools
import json
import re
import shutil
import tomllib
from pathlib import Path

import pytest
import typer
import yaml

from fakes.collector import Collector
from harness.manifests import rendered
from harness.support import nats_server, need
from manual import pages
from manual.reader import Reader
from waystate.cli import app
from waystate.optimizing.settings import Optimizing
from waystate.spec import files
from waystate.training.settings import Training

NEEDS = {
    "needs=install": "It installs packages, as CI has done already.",
    "needs=download": "It downloads a model of gigabytes, a benchmark's data or container images.",
    "needs=training": "It trains for many minutes.",
    "needs=gpu": "It needs a GPU.",
    "needs=cluster": "It needs Kubernetes, or several machines.",
}
PRINTS = {
    "README.md": ["won (environment_done)"],
    "scoring.md": ["won 3 of 3", "pass^4"],
    "models.md": ["validator"],
    "environments.md": ["It must say shipped."],
    "sandboxes.md": ["won (environment_done)"],
    "agents.md": ["144", "find_order"],
    "analysing.md": ["It runs out of steps", "forks were played"],
    "improving.md": ["after:", "threshold"],
    "services.md": ["strict shadow", "(canary)"],
}
"""Signs that the examples did what the page says, which an exit status of 0 does not show."""

BLOCKS = [block for page in pages.PAGES for block in pages.blocks(page)]
RUNNABLE = [
    page
    for page in pages.PAGES
    if any(block.language in ("sh", "python") and not block.mark for block in pages.blocks(page))
]


def by_place(*languages):
    chosen = [block for block in BLOCKS if block.language in languages]
    return pytest.mark.parametrize("block", chosen, ids=[block.place for block in chosen])


@pytest.mark.slow
@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_a_page_can_be_followed(page, model, tmp_path, monkeypatch):
    if page.name == "sandboxes.md":
        need(shutil.which("bwrap"), "bubblewrap")
    if page.name == "services.md":
        nats_server()
    shutil.copytree(pages.ROOT / "deploy", tmp_path / "work/deploy")
    monkeypatch.chdir(tmp_path / "work")
    with (
        contextlib.closing(Collector()) as collector,
        contextlib.closing(Reader(model, collector, monkeypatch)) as reader,
    ):
        for block in pages.blocks(page):
            if not block.mark:
                reader.follow(block)
    assert not [sign for sign in PRINTS.get(page.name, ()) if sign not in reader.printed], reader.printed
    assert bool(collector.spans) == ("export OTEL_" in page.read_text())


def test_every_block_is_of_a_kind_that_is_checked():
    kinds = {(language, "") for language in ("sh", "python", "yaml", "json", "toml", "text")}
    kinds |= {("sh", reason) for reason in NEEDS} | {("yaml", "helm")}
    assert not [block.place for block in BLOCKS if (block.language, block.mark) not in kinds]
    assert not [block.place for block in BLOCKS if block.language == "text" and "$ " in block.code]


def check_settings(values):
    kind = Training.of if "train" in values else Optimizing.of if "optimize" in values else files.spec_from
    kind(values)


def check_command(words, whole):
    """One that the prose quotes is not `whole`, and may lack what the command requires."""
    command = typer.main.get_command(app)
    while words and hasattr(command, "commands") and words[0] != "COMMAND":
        command, words = command.commands[words[0]], words[1:]
    known = {"--help", *(flag for parameter in command.params for flag in parameter.opts)}
    assert {word for word in words if word.startswith("--")} <= known
    if whole:
        command.make_context("waystate", list(words))
    settings = [word for flag, word in itertools.pairwise(words) if flag == "--set" and "$(" not in word]
    check_settings(files.layered({}, files.parse_settings(settings)))


@pytest.mark.parametrize("page", pages.PAGES, ids=lambda page: page.name)
def test_every_command_is_understood(page):
    lines = [line for block in pages.blocks(page) if block.language == "sh" for line in block.lines()]
    quoted = [text.split() for text in pages.quoted(page)]
    targets = re.findall(r"^([\w-]+):", (pages.ROOT / "Makefile").read_text(), re.MULTILINE)
    for line in filter(None, lines + quoted):
        if line[0] == "waystate":
            check_command([word for word in line[1:] if word != "&"], whole=line in lines)
        elif line[0] == "make":
            assert any(re.fullmatch(line[1].replace("*", ".*"), target) for target in targets), line


@pytest.mark.parametrize(
    "line", ["walk", "run --episode 3", "run --set sdp.gone=1", "train --set train.gone=1", "fork"]
)
def test_a_wrong_command_would_be_noticed(line):
    with pytest.raises(Exception, match=r"walk|--episode|gone|[Mm]issing"):
        check_command(line.split(), whole=True)


@by_place("yaml")
def test_a_spec_or_a_charts_values_are_taken(block, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("shown.yaml").write_text(block.code.replace("REGISTRY", "localhost"))
    if block.mark == "helm":
        assert rendered(f"--values={tmp_path / 'shown.yaml'}")
    elif "extends" in yaml.safe_load(block.code):
        files.spec_from({"agent": "shown.yaml"})
    else:
        check_settings(files.read_file(Path("shown.yaml")))


@by_place("json")
def test_a_task_has_what_is_required(block):
    assert all({"id", "goal"} <= json.loads(line).keys() for line in block.code.splitlines())


@by_place("toml")
def test_an_entry_point_is_in_a_group_that_is_read(block):
    def groups(text):
        return tomllib.loads(text)["project"]["entry-points"].keys()

    assert groups(block.code) <= groups((pages.ROOT / "pyproject.toml").read_text())
