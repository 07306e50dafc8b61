"""Choosing tasks, repeating them, and finding the run again."""

import json
import platform

import pytest

import waystate
from harness.support import cli, cli_json

ROOMS = {"env": "rooms", "agent": "random"}


def test_tasks_are_chosen_by_id_or_as_a_whole_split_and_repeated(server):
    run = waystate.run(ROOMS, tasks=["room-7", "room-2"], repeats=2, seed=5, server=server)
    assert [(e.instance, e.repeat) for e in run.episodes] == [
        (f"room-{n}", r) for n in (7, 2) for r in (0, 1)
    ]
    assert "room-2" not in waystate.events(run.episodes[0].id, server=server)[0].started.spec
    assert waystate.resume(tasks=["room-7", "room-2"], concurrency=1, server=server).episodes == run.episodes
    whole = waystate.run(ROOMS, episodes="all", server=server)
    assert [e.instance for e in whole.episodes] == [f"room-{n}" for n in range(12)]
    assert (whole.asked, whole.pass_at_k) == (12, None)
    with pytest.raises(waystate.BadInput, match=r"no task 'room-12' .* such as 'room-0'"):
        waystate.run(ROOMS, tasks=["room-1", "room-12"], server=server)


def test_where_tasks_are_made_up_their_ids_are_their_seeds():
    assert [e.seed for e in waystate.run(agent="expert", tasks=[17, "3"]).episodes] == [17, 3]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"tasks": []}, "give a list of task ids"),
        ({"tasks": [1, "1"]}, "listed twice"),
        ({"tasks": ["q1"]}, "known by their seeds"),
        ({"episodes": "all"}, "lists no tasks"),
        ({"episodes": 1000, "repeats": 1001}, "the limit is 1,000,000"),
    ],
)
def test_tasks_that_cannot_be_played_are_refused(settings, said):
    with pytest.raises(waystate.BadInput, match=said):
        waystate.run(agent="expert", **settings)
    assert waystate.runs() == []


def test_repeats_draw_anew_and_give_pass_at_k_and_pass_all_k():
    printed = cli_json("run", "--env=rooms", "--agent=random", "--episodes=all", "--set=repeats=3")
    wins = [[e["success"] for e in printed["episodes"] if e["seed"] == seed] for seed in range(12)]
    assert printed["pass_at_k"] == sum(map(any, wins)) / 12 > printed["success_rate"]
    assert printed["pass_all_k"] == sum(map(all, wins)) / 12 < printed["success_rate"]
    assert (printed["asked"], printed["scored"], printed["left_out"]) == (36, 36, 0)
    assert (
        f"pass@3 {printed['pass_at_k']:.0%}" in waystate.show() and "pass^3" in cli("report", "last").stdout
    )


def test_runs_are_found_by_name_and_tag_and_record_their_versions():
    first = cli_json("run", "--agent=expert", "--name=Baseline", "--tag=paper", "--tag=2026")
    second = waystate.run(ROOMS, tags="paper")
    assert first["starts"][0]["versions"].keys() >= {"python", "waystate"}
    assert second.starts[0].versions.items() >= {("python", platform.python_version())}
    assert [line.run for line in waystate.runs(tags=["paper"])] == [first["run"], second.run]
    assert [line.run for line in waystate.runs("baseline", tags="2026")] == [first["run"]]
    assert waystate.runs(state="interrupted") == []
    listed = cli("runs", "--tag=paper", "--limit=1", "--json")
    assert [line["run"] for line in json.loads(listed.stdout)["runs"]] == [second.run]
    assert "--limit 0" in listed.stderr


def test_a_run_is_a_data_frame():
    frame = waystate.run(agent="expert", episodes=3).to_pandas()
    assert list(frame.seed) == [0, 1, 2] and frame.success.mean() == 1
    assert frame["belief_accuracy_by_type.spatial"].between(0, 1).all()
    assert waystate.Run(run="none", episodes=[]).to_pandas().success.empty
