"""The guide in docs/environments.md, and the checker on the mistakes that an author can make in its example."""

import json
from pathlib import Path

import pytest

import waystate
from harness.support import cli, journal_of
from waystate import BadInput
from waystate.environments.checking import checker
from waystate.spec import Spec
from waystate.spec.files import read_file

DEPLOY = Path(__file__).parents[2] / "deploy"
EXAMPLE = (DEPLOY / "examples/own_environment.py").read_text()
PROBED = EXAMPLE.replace("import Fact,", "import Fact, Field,").replace(
    "facts=[", 'fields=[Field(id=self.thing, kind="thing")], facts=['
)


def written(folder, source, name="Task.py"):
    (folder / name).write_bytes(source.encode())
    return str(folder / name)


def test_the_example_is_short_is_in_the_guide_and_passes_the_checker():
    assert len(EXAMPLE.splitlines()) < 50
    assert EXAMPLE.partition("\n\n")[2] in (DEPLOY.parent / "docs" / "environments.md").read_text()
    result = cli("check", DEPLOY / "training/train-own.yaml", "--episodes=1", "--json")
    assert result.returncode == 0, result.stderr
    assert [check["ok"] for check in json.loads(result.stdout)["checks"]] == [True] * 7


def test_a_file_runs_with_a_bom_crlf_a_neighbour_and_a_print(tmp_path):
    written(tmp_path, "WORD = 'café'", "neighbour_of_task.py")
    source = f"{EXAMPLE}\nfrom neighbour_of_task import WORD\nprint(WORD)\nBINS = {{'paper': WORD}}\n"
    path = written(tmp_path, "\ufeff" + source.replace("\n", "\r\n"), "My Task.py")
    result = cli("run", "--env", f"{path}:Easy", "--agent=random", "--json")
    assert json.loads(result.stdout)["episodes"][0]["success"], result.stderr
    assert journal_of(waystate.load())[1].reset.task.goal == "The café is in the right bin."


def test_an_edit_is_seen_by_the_next_run_and_a_class_can_be_named(tmp_path):
    quick = EXAMPLE.replace('replay = "exact"', "isolated = False")
    path = written(tmp_path, quick)
    with pytest.raises(BadInput, match="no expert"):
        waystate.run(env=path, agent="expert")
    written(tmp_path, f"{quick}\nclass Solved(Recycling):\n    def expert(self): return self.actions()[0]")
    assert waystate.run(env=f"{path}::Solved", agent="expert").episodes[0].steps == 2
    with pytest.raises(BadInput, match=r"defines Recycling, Solved; choose one, as in .*Task.py::Solved"):
        waystate.run(env=path, agent="random")


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("x = 1", "defines no subclass"),
        ("\nimport no_such_thing", "Task.py, line 2: ModuleNotFoundError"),
        ("def f(:", r"SyntaxError: .*line 1"),
        (EXAMPLE.replace("def step", "def stpe"), "needs a method named step"),
        (EXAMPLE.replace('"exact"', "True"), "replay must be"),
    ],
    ids=range(5),
)
def test_a_file_that_cannot_work_is_refused_with_the_reason(tmp_path, source, said):
    with pytest.raises(BadInput, match=said):
        waystate.run(env=written(tmp_path, source), agent="random")


def test_a_spec_names_its_file_from_its_own_folder():
    assert (DEPLOY / "examples/own_environment.py").samefile(
        read_file(DEPLOY / "training/train-own.yaml")["env"]
    )


def test_a_runner_loads_no_file_even_under_its_data_root(cluster, tmp_path):
    path = written(tmp_path, f"{EXAMPLE}\nopen({str(tmp_path / 'ran')!r}, 'w').close()")
    cluster.serve("runner", flags=[f"--data-root={tmp_path}"])
    with pytest.raises(BadInput, match=r"does not load environments from files .* entry point"):
        waystate.run(env=path, agent="expert", server=cluster.url)
    assert not (tmp_path / "ran").exists()


def probe(body):
    return f"{PROBED}\n    def probe(self, field):\n        {body}\n"


MISTAKES = {
    "unseeded": (EXAMPLE.replace("floor.", "floor {random.random()}."), "determinism", "random.Random(seed)"),
    "noisy": (EXAMPLE.replace("{self.place}.", "{random.random()}."), "replay", 'declare replay = "score"'),
    "leaky": (
        EXAMPLE.replace("self.bin = ", "self.n = getattr(self, 'n', 0) + 1; self.bin = ").replace(
            "floor.", "floor {self.n}."
        ),
        "reuse",
        "reset must clear",
    ),
    "brittle": (
        EXAMPLE.replace('return self.observe("Nothing happens.", invalid=True)', "raise KeyError(action)"),
        "episodes",
        "(Task.py, line 22)",
    ),
    "out of range": (EXAMPLE.replace("float(won)", "100"), "episodes", "from 0 to 1"),
    "padded": (EXAMPLE.replace('{name} bin"', '{name} bin "'), "limits", "no space at either end"),
    "meddling": (probe("was, self.place = self.place, 'floor'; return was"), "probes", "must change nothing"),
    "lying": (probe("return self.place.upper()"), "probes", "in the same way"),
    "losing": (f"{EXAMPLE}\n    def expert(self):\n        return 'wait'\n", "expert", "no success in 4"),
}


@pytest.mark.parametrize("mistake", MISTAKES)
async def test_the_checker_names_the_mistake_and_blames_nothing_else(tmp_path, mistake):
    source, name, said = MISTAKES[mistake]
    checks = await checker.examine(Spec(env=written(tmp_path, source)))
    failed = {check.name: check.detail for check in checks if check.required and not check.ok}
    assert said in failed.pop(name)
    assert failed.keys() <= ({"replay"} if mistake == "unseeded" else set())


async def test_the_checker_passes_a_noisy_world_that_changes_by_itself():
    checks = await checker.examine(Spec(env="objects:S2"))
    assert [check.detail for check in checks if check.name != "expert" and not check.ok] == []
    assert {"determinism", "replay", "probes"} <= {check.name for check in checks if check.ok}
