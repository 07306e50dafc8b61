"""Which runs share a table, and which of their episodes are compared."""

import html
import json
from pathlib import Path

import pytest

import waystate
from fakes.model import completion
from harness.support import cli, cli_json, console, fetch
from samples.scored_runs import played
from waystate.analysis.comparison import compare
from waystate.display import report

RESULTS = {f"q{n}": n < 6 for n in range(12)}
ECHO = '''
import waystate

class Echo(waystate.ToolEnvironment):
    @waystate.tool(read_only=True)
    def ping(self) -> str:
        """Answer."""
        return "pong"
'''


def second_row(*runs):
    ((_, row),) = compare(runs).environments.values()
    return row


def test_tasks_are_paired_by_id_in_any_order():
    turned = played("b", dict(reversed(RESULTS.items())) | {"q11": True}, data_hash="other")
    row = second_row(played("a", RESULTS), turned)
    assert (row.differences["success"].mean, row.unpaired, row.data_differed) == (1 / 12, 0, True)


def test_a_task_that_was_edited_or_left_out_is_counted_and_not_paired():
    changes = {"q0": {"success": False, "task_digest": "edited"}, "q1": None, "new": False}
    row = second_row(played("a", RESULTS), played("b", RESULTS | changes, env_hash="other"))
    assert (row.differences["success"].mean, row.differences["success"].pairs, row.unpaired) == (0, 10, 3)
    assert row.notes == [
        "The environment's file differed from the first run's.",
        "3 of 13 tasks could not be paired (1 changed, 2 scored in only one run).",
    ]


@pytest.mark.parametrize(("data_hash", "pairs"), [("d", 12), ("other", 0)])
def test_a_run_that_recorded_no_content_is_paired_only_on_the_same_data(data_hash, pairs):
    old = played("a", {task: {"success": won, "task_digest": ""} for task, won in RESULTS.items()})
    row = second_row(old, played("b", RESULTS, data_hash=data_hash))
    assert (row.differences["success"].pairs if row.differences else 0) == pairs
    assert pairs or "too old" in row.notes[-1]


@pytest.mark.parametrize(
    ("other", "tables", "label"),
    [
        ({"env": "./desk.py", "data": "sub/../t.jsonl", "data_hash": "x", "env_hash": "y"}, 1, "sdp"),
        ({"data": str(Path("t.jsonl").absolute()), "data_hash": "x"}, 1, "sdp"),
        ({"data": "copy.jsonl"}, 1, "sdp data=copy.jsonl"),
        ({"data": "other.jsonl", "data_hash": "x"}, 2, "sdp"),
        ({"env": "other.py", "env_hash": "y"}, 2, "sdp"),
        ({"env": "desk.py:refunds"}, 2, "sdp"),
    ],
)
def test_a_file_is_known_by_its_place_or_its_content(other, tables, label):
    found = compare([played("a", {"q0": True}), played("b", {"q1": True}, **other)]).environments
    assert (len(found), list(found.values())[-1][-1].label) == (tables, label)


@pytest.mark.parametrize(
    ("changes", "settings", "is_exact"),
    [
        ({}, {"name": "again", "concurrency": 1}, True),
        ({}, {"model": {"name": "another"}}, False),
        ({}, {"model": {"base_url": "http://localhost:1/v1"}}, False),
        ({}, {"env_hash": "edited"}, False),
        ({"q0": {"success": True, "completion_tokens": 9}}, {}, False),
    ],
)
def test_equal_results_are_no_proof_of_equal_agents(changes, settings, is_exact):
    found = second_row(played("a", RESULTS), played("b", RESULTS | changes, **settings)).differences[
        "success"
    ]
    assert (found.low, found.high) == pytest.approx((0, 0) if is_exact else (-0.265, 0.265), abs=0.002)


def test_each_metric_and_each_type_of_task_is_compared():
    def run(name, f1):
        results = {"success": True, "task_type": "easy", "metrics": {"f1": 1}}
        hard = {"success": f1 > 0.5, "task_type": "hard", "metrics": {"f1": f1}}
        return played(name, {"a": results, "b": hard, "c": hard}, asked=4)

    found = compare([run("a", 0.25), run("b", 1)])
    (types,) = found.task_types.values()
    assert {kind: rows[1].differences["f1"].mean for kind, rows in types.items()} == {"easy": 0, "hard": 0.75}
    assert types["hard"][0].success_range == (0, 1 / 3)
    text = report.markdown(found)
    assert "| f1 | Δ f1 |" in text and "| hard | sdp | 2 | 100.0" in text and "| +50.0 (" in text


def test_a_count_is_still_a_count_in_a_type_of_task_where_it_is_small():
    def run(name):
        rows = {"a": ("easy", 0), "b": ("hard", 40)}
        return played(
            name,
            {
                task: {"success": True, "task_type": kind, "metrics": {"rows": n}}
                for task, (kind, n) in rows.items()
            },
            model={"name": name},
        )

    (types,) = compare([run("a"), run("b")]).task_types.values()
    easy, hard = (types[kind][1] for kind in ("easy", "hard"))
    assert easy.amounts == ["rows"]
    assert easy.differences["rows"] == hard.differences["rows"] and easy.differences["rows"].high > 30


def test_every_view_of_a_comparison_says_what_differed(model, tmp_path, monkeypatch):
    def run(order, env, data):
        rows = ({"id": f"q{n}", "goal": f"Say {n}.", "answer": "yes" if n < 2 else "no"} for n in order)
        Path(data).write_text("\n".join(map(json.dumps, rows)))
        return waystate.run(env=env, data=data, agent="react", base_url=model.url).run

    monkeypatch.chdir(tmp_path)
    model.answer = lambda body: completion("yes")
    Path("echo.py").write_text(ECHO)
    first = run([0, 1, 2, 3], "echo.py", "t.jsonl")
    Path("echo.py").write_text(ECHO + "# Edited.\n")
    second = run([4, 3, 2, 1, 0], "./echo.py", "./t.jsonl")
    ((_, row),) = cli_json("report", first, second)["environments"].values()
    assert (row["differences"]["success"]["mean"], row["unpaired"]) == (0, 1)
    shown = cli("report", first, second, "--html=r.html", "--plot=p.svg").stdout
    assert "success, % (95% interval)" in Path("p.svg").read_text()
    with console() as url:
        page = fetch(f"{url}/compare?run={first}&run={second}")[1]
    assert "<b>2</b><span>both won" in page
    for text in (shown, Path("r.html").read_text(), page):
        for words in ("The data differed", "The environment's file differed", "1 of 5 tasks could not"):
            assert words in html.unescape(text)
