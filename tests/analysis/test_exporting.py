"""Exports, archives and reports, read back as their users would."""

import csv
import fcntl
import json
import tracemalloc

import pytest
from pyarrow import parquet

import waystate
from harness.support import cli, cli_json, journal_of
from samples.known_episode import HALL, HOLD, OPEN, SEE, known, store
from waystate.analysis.exporting import formats


def rows_of(path):
    if path.suffix == ".parquet":
        return parquet.read_table(path).to_pylist()
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file)) if path.suffix == ".csv" else [json.loads(line) for line in file]


def exported(tmp_path, rows, suffix="jsonl", **options):
    count = waystate.export("last", path := tmp_path / f"{rows}.{suffix}", rows=rows, **options)
    found = rows_of(path)
    assert count == len(found)
    return found


def test_episodes_are_those_of_the_json_output_in_every_format(tmp_path):
    printed = cli_json("run", "--agent=random", "--episodes=12", "--set=horizon=8")["episodes"]
    assert cli("export", "last", "--format", "JSONL", "--out", tmp_path / "out").returncode == 0
    assert rows_of(tmp_path / "out") == printed
    assert [(row["id"], row["success"]) for row in exported(tmp_path, "episodes", "csv")] == [
        (e["id"], str(e["success"])) for e in printed
    ]
    for row, episode in zip(exported(tmp_path, "episodes", "parquet"), printed, strict=True):
        assert row == {name: json.dumps(v) if isinstance(v, dict) else v for name, v in episode.items()}
    assert 0 < len(won := exported(tmp_path, "episodes", won=True)) < 12 and all(e["success"] for e in won)


def test_steps_and_certified_transitions(tmp_path):
    store(known())
    assert [(r["step"], r["target"], r["action"], r["invalid"], r["k"]) for r in exported(tmp_path, "steps")][
        :4
    ] == [
        (0, "", "", False, 0),
        (1, SEE, "look", False, 0),
        (2, SEE, "take key", False, 2),
        (3, OPEN, "push door", True, 0),
    ]
    row, after_replan = exported(tmp_path, "transitions", "parquet")
    assert (after_replan["state"], after_replan["action"], after_replan["next_state"]) == (
        HOLD,
        "push door",
        HALL,
    )
    assert (row["state"], row["action"], row["next_state"]) == ("room: hall", "take key", HOLD)
    assert (row["k"], row["earlier_actions"], row["reward"], row["revoked"]) == (2, ["look"], 0.5, False)


def test_hugging_face_loads_every_kind_of_row(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_DATASETS_OFFLINE", "1")
    import datasets

    store(known("Café \u2028 “so”", reply="No"))
    for rows, count in {"episodes": 1, "steps": 6, "transitions": 2, "chat": 14}.items():
        for suffix, loader in (("csv", "csv"), ("jsonl", "json"), ("parquet", "parquet")):
            waystate.export("last", path := tmp_path / f"{rows}.{suffix}", rows=rows)
            loaded = getattr(datasets.Dataset, f"from_{loader}")(str(path), cache_dir=str(tmp_path / "cache"))
            assert len(loaded) == count
            if rows == "chat" and suffix != "csv":
                assert (loaded[2]["operator"], loaded[2]["step"]) == ("realizer", 1)
                assert loaded[2]["messages"] == [
                    {"role": "user", "content": "Café \u2028 “so”"},
                    {"role": "assistant", "content": "No"},
                ]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-2+3", "@SUM(A1)", "\t=1", " \n=1", "\uff1d1"])
def test_a_formula_stays_text_in_csv_and_whole_elsewhere(tmp_path, text):
    store(known(text))
    assert exported(tmp_path, "steps", "csv")[1]["observation"] == f"'{text}"
    assert exported(tmp_path, "steps")[1]["observation"] == text


def test_csv_quotes_all_text_and_leaves_numbers_alone(tmp_path):
    events = known("a;=1\r\x1b[2J")
    next(event for event in events if event.HasField("acted")).acted.observation.reward = -0.5
    store(events)
    exported(tmp_path, "steps", "csv")
    assert r'"a;=1\r\x1b[2J",-0.5,' in (tmp_path / "steps.csv").read_text()


def test_a_failed_export_leaves_the_old_file(tmp_path):
    store(known())
    (out := tmp_path / "out" / "rows.csv").parent.mkdir()
    out.write_text("kept")
    for name, options, said in (
        ("nosuch", {}, "there is no run"),
        ("last-3", {}, "there is no episode"),
        ("last", {"rows": "step"}, "did you mean 'steps'"),
        ("last", {"format": "xlsx"}, "unknown format"),
    ):
        with pytest.raises(waystate.BadInput, match=said):
            waystate.export(name, out, **options)
    for path in (out.parent, out / "under" / "a.csv"):
        with pytest.raises(waystate.BadInput, match="cannot write"):
            waystate.export("last", path, format="csv")
    assert out.read_text() == "kept" and list(out.parent.iterdir()) == [out]


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_an_export_holds_a_small_part_of_what_it_writes(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(formats, "_GROUP_BYTES", 2**19)
    events = known("x" * 50_000)
    for index in range(40):
        store(events, index=index)
    tracemalloc.start()
    assert waystate.export("last", tmp_path / f"chat.{suffix}", rows="chat") == 14 * 40
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 14 * 40 * 50_000 / 4


@pytest.mark.slow
def test_an_archive_opens_with_no_server_and_outlives_pruning(cluster, tmp_path, monkeypatch):
    cluster.serve("runner")
    run = waystate.run(agent="expert", episodes=3, server=cluster.url)
    gone = waystate.run(agent="expert", server=cluster.url)
    whole, there = journal_of(run, 2, server=cluster.url), ("--server", cluster.url)
    assert "archived 3" in cli("archive", run.run, *there).stderr
    assert "removed 4" in cli("prune", "--days=0", *there).stdout
    assert journal_of(run, 2, server=cluster.url) == whole
    said = cli("archive", run.run, gone.run, "--out", tmp_path / "laptop", *there).stderr
    assert "archived 4" in said and "1 of the episodes have no steps" in said

    cluster.stop_nats()
    monkeypatch.setenv("WAYSTATE_HOME", str(tmp_path / "laptop"))
    assert (waystate.load(run.run), waystate.load(gone.run), journal_of(run, 2)) == (run, gone, whole)
    assert waystate.analyse(gone.run).missing == 1 and waystate.export(gone.run, tmp_path / "a.csv") == 1
    assert cli_json("report", gone.run)["environments"]["objects:S1"][0]["label"] == "expert"
    assert "in files already" in cli("archive", run.run).stderr


@pytest.mark.slow
def test_damaged_and_unfinished_episodes_are_counted_and_take_nothing_from_an_archive(home, tmp_path):
    run = waystate.run(agent="expert", episodes=4)
    folder, copy = home / "runs" / run.run, tmp_path / "copy/runs" / run.run
    store(known()[:8], run.run, 4)
    assert "archived 5" in cli("archive", "last", "--out", tmp_path / "copy").stderr
    before = {path.name: path.read_bytes() for path in copy.iterdir()}
    (folder / "0.pb").write_bytes(before["0.pb"][:-20])
    (folder / "1.pb").write_bytes(b"\x02\xff\xff" + before["1.pb"])
    (folder / "2.pb").unlink()
    found = cli_json("report", "last")["analyses"][run.run]
    assert (found["episodes"], found["missing"]) == (1, 3)
    export = ("export", "last", "--rows=steps", "--out", tmp_path / "steps.csv")
    with (folder / "lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # As the process that plays the run does.
        said = cli(*export).stderr
    assert "3 of the episodes have no steps" in said and "1 more episodes have not finished" in said
    assert "from 5 episodes" in cli(*export).stderr  # With nobody to play it, the fifth is interrupted.
    (folder / "summary.jsonl").unlink(), (folder / "1.pb").unlink()
    assert cli("archive", "last", "--out", tmp_path / "copy").returncode == 0
    assert {path.name: path.read_bytes() for path in copy.iterdir()} == before


@pytest.mark.slow
def test_a_report_has_the_analyses_and_what_a_model_wrote_stays_text_in_the_terminal():
    events = known()
    hostile = "[red]x[/] \x1b[2J | <b>"
    next(event for event in events if event.HasField("proposed")).proposed.targets[2] = hostile
    store(events)
    shown, marked = cli("report", "last").stdout, cli("report", "last", "--markdown").stdout
    assert r"[red]x[/] \x1b[<…>J | <b>" in shown and "\x1b" not in shown + marked
    assert r"\[red\]x\[/\] \\x1b\[\<…\>J \| \<b\>" in marked
    assert "partial progress: 60%" in shown and "1 certified 2" in shown and "spent its attempts" in shown
    assert cli_json("report", "last")["analyses"]["run"]["cost"]["validator"]["calls"] == 7
    assert not cli_json("report", "last", "--brief")["analyses"]
