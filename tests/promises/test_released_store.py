"""The JetStream store that a release wrote must open whole, and the commands must answer about it as they did.

tests/fixtures/release-NAME holds the store, the ids of its runs, and what the release's own commands answered.
"""

import gzip
import json
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import waystate
from harness.support import cli_json, of_kind
from waystate.system import processes

HERE = Path(__file__).parent


@pytest.fixture(params=sorted(HERE.parent.glob("fixtures/release-*")), ids=lambda path: path.name)
def release(request, tmp_path):
    with tarfile.open(request.param / "jetstream.tar.xz") as archive:
        archive.extractall(tmp_path / "store", filter="data")
    return request.param


@pytest.fixture
def server(release, cluster):
    """`release` comes first, so that nats-server starts on its store."""
    return cluster.url


def fields(value, path):
    """Each field that has a value, with its JSON type. Where a field is null, a later release may fill it."""
    yield path
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from fields(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from fields(inner, f"{path}[]")
    elif value is not None:
        yield f"{path} as a {({bool: 'boolean', str: 'string'}).get(type(value), 'number')}"


def changes(old, new, path):
    """Later releases may add fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, inner in old.items():
            yield from changes(inner, new[key], f"{path}.{key}") if key in new else [f"{path}.{key} is gone"]
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from changes(*pair, f"{path}[{index}]")
    elif old != new:
        yield f"{path} was {old!r:.80} and is now {new!r:.80}"


def test_the_commands_answer_with_all_that_the_release_stored_and_in_all_of_its_fields(
    release, server, cluster
):
    cluster.serve("validator")
    command = [sys.executable, HERE / "answers.py", server, (release / "runs.json").read_text()]
    new = json.loads(subprocess.check_output(command, env=processes.python_environment()))
    old = json.loads(gzip.decompress((release / "answers.json.gz").read_bytes()))
    problems = [
        change for name, was in old["stored"].items() for change in changes(was, new["stored"][name], name)
    ]
    for name, was in old["computed"].items():
        gone = set(fields(was, name)) - set(fields(new["computed"][name], name))
        problems += [f"{field} is gone" for field in sorted(gone)]
    if problems:
        pytest.fail("\n  ".join([f"The commands no longer answer as in {release.name}:", *problems]), False)


def test_a_run_that_the_release_left_unfinished_is_finished_under_its_key(release, server, cluster, model):
    runs = json.loads((release / "runs.json").read_text())
    before = waystate.events(f"{runs['unfinished']}-0", server=server)
    assert len(of_kind(before, "realized")) == 2 and not of_kind(before, "stopped")

    cluster.serve("runner", "realizer", flags=[f"--base-url={model.url}"])
    flags = ["--agent=react", "--episodes=2", "--set=horizon=4", "--set=concurrency=1", "--key=unfinished"]
    run = cli_json("run", *flags, "--server", server)
    assert run["run"] == runs["unfinished"]
    assert [(episode["steps"], episode["success"]) for episode in run["episodes"]] == [(4, False)] * 2
    assert waystate.events(f"{runs['unfinished']}-0", server=server)[: len(before)] == before

    with pytest.raises(waystate.BadInput, match="waystate prune"):
        waystate.events(f"{runs['pruned']}-0", server=server)
