"""While any episode is left out, a rate comes with its range from all of them lost to all won."""

import io
import json

import pytest
from rich.console import Console

import waystate
from fakes.model import completion
from harness.support import cli, cli_json, console, fetch
from samples.scored_runs import played
from waystate.display.terminal.learning import Curves
from waystate.journal.stores import Stores
from waystate.training.checkpoints import Checkpoint, Checkpoints
from waystate.training.results import conclude
from waystate.training.settings import Training

FLAKY = '''
import waystate

class Flaky(waystate.ToolEnvironment):
    def start(self, task: dict) -> None:
        if task["id"] == "3":
            raise waystate.WaystateError("the database is down")

    @waystate.tool(read_only=True)
    def ping(self) -> str:
        """Answer."""
        return "pong"
'''


def test_every_view_of_a_run_gives_the_range(model, tmp_path):
    rows = ({"id": str(n), "goal": "Agree.", "answer": "yes" if n < 2 else "no"} for n in range(4))
    (data := tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (env := tmp_path / "flaky.py").write_text(FLAKY)
    model.answer = lambda body: completion("yes")
    flags = [f"--env={env}", f"--data={data}", "--agent=react", f"--base-url={model.url}"]
    assert "50% to 75%" in cli("run", *flags).stdout
    assert "67% [50% to 75%]" in cli("sweep", *flags, "--vary=horizon=3").stderr
    for command in (["show", "last"], ["runs"], ["status"]):
        assert "50% to 75%" in cli(*command).stdout, command
        assert '"success_range": [0.5, 0.75]' in json.dumps(cli_json(*command)), command
    assert "[50 to 75]" in cli("report", "last").stdout
    run = waystate.load("last").run
    with console() as url:
        for path in ("/", f"/runs/{run}"):
            assert "50% to 75%" in fetch(url + path)[1], path


def test_a_whole_run_has_no_range():
    run = played("r", {"a": [True, False]}, repeats=2).run
    assert (run.success_range, run.pass_at_k_range, run.pass_all_k_range) == (None, None, None)


def test_pass_at_k_ranges_over_the_tasks_that_are_not_settled():
    results = {"a": [True, True], "b": [True, None], "c": [False, None], "d": [False, False]}
    run = played("r", results, repeats=2, asked=10).run
    assert (*run.pass_at_k_range, *run.pass_all_k_range) == pytest.approx((0.4, 0.8, 0.2, 0.6))


def test_an_episode_that_was_never_played_may_be_of_any_type():
    results = {"a": {"success": True, "task_type": "x"}, "b": {"success": None, "task_type": "y"}}
    found = {
        part.task_type: part.values["success"].range for part in played("r", results, asked=3).run.metrics
    }
    assert found == {None: (1 / 3, 1), "x": (0.5, 1)}


async def test_a_version_is_not_the_best_for_the_episodes_that_it_left_out(tmp_path):
    state = Checkpoint(training=Training.of({}), version=1)
    state.note(0, {"held_out/success": 0.5, "held_out/episodes": 10})
    state.note(1, figures := {"held_out/success": 1, "held_out/episodes": 2, "held_out/left_out": 8})
    done = await conclude(state, Checkpoints(tmp_path), Stores(""))
    assert (state.best, done.before_range, done.after_range) == (0, None, (0.2, 1))
    Curves(Console(file=(out := io.StringIO()), width=200), state, tmp_path).learned(1, figures)
    assert "20% to 100%" in out.getvalue()
