import io

import pytest
from google.protobuf import proto

import waystate
from harness.support import of_kind
from waystate.journal import FORMAT_VERSION, new_record, new_run_id
from waystate.journal.files import delimited
from waystate.journal.run_summary import Run
from waystate.v1.trajectory_pb2 import Event, Record, Validated


@pytest.fixture
def stored(home):
    run = waystate.run(agent="expert", episodes=2)
    return run, home / "runs" / run.run


def test_a_torn_file_opens_up_to_its_last_whole_record(stored):
    run, folder = stored
    whole, data = waystate.events(f"{run.run}-0"), (folder / "0.pb").read_bytes()
    lengths = set()
    for size in range(0, len(data), 61):
        (folder / "0.pb").write_bytes(data[:size])
        torn = waystate.events(f"{run.run}-0")
        assert torn == whole[: len(torn)] and not of_kind(torn, "stopped")
        lengths.add(len(torn))
    assert len(lengths) == run.episodes[0].steps + 1
    assert "running" in waystate.show(f"{run.run}-0")


def test_summaries_are_rebuilt_from_the_records(stored):
    run, folder = stored
    (folder / "summary.jsonl").write_text('{"id": "torn')
    assert [e.model_dump(exclude={"seconds"}) for e in waystate.load().episodes] == [
        e.model_dump(exclude={"seconds"}) for e in run.episodes
    ]


def test_a_newer_format_is_refused(stored):
    run, folder = stored
    proto.serialize_length_prefixed(Record(format_version=FORMAT_VERSION + 1), data := io.BytesIO())
    (folder / "0.pb").write_bytes(data.getvalue())
    with pytest.raises(waystate.BadInput, match="upgrade waystate"):
        waystate.events(f"{run.run}-0")


@pytest.mark.parametrize("name", ["../runs", "a.b", "*", "nosuchrun", "last-7"])
def test_an_id_that_is_none_is_refused(stored, name):
    with pytest.raises(waystate.BadInput, match="waystate runs"):
        waystate.show(name)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"\x02\xff\xff" + data,
        lambda data: b"\xff" * 64,
        lambda data: b"\x02\x08\x63" + data,
        lambda data: delimited([new_record([Event(validated=Validated(k=1))], 1)]) + data,
    ],
)
def test_a_damaged_episode_with_no_summary_costs_only_that_episode(home, tmp_path, damage):
    run = waystate.run(agent="expert", episodes=3, seed=7, concurrency=1)
    folder = home / "runs" / run.run
    (folder / "0.pb").write_bytes(damage((folder / "0.pb").read_bytes()))
    (folder / "summary.jsonl").write_text(
        "".join((folder / "summary.jsonl").read_text().splitlines(True)[1:])
    )
    for _ in range(2):
        assert [e.stop_reason for e in waystate.load().episodes] == ["damaged", *["environment_done"] * 2]
        assert waystate.load().episodes[0].seed == 7
        assert "3 asked for, 2 scored, 1 left out" in waystate.show()
        assert (waystate.analyse().asked, waystate.analyse().episodes) == (3, 2)
        assert waystate.export("last", tmp_path / "a.csv", rows="steps") == sum(
            e.steps + 1 for e in run.episodes[1:]
        )
        assert [(line.scored, line.left_out) for line in waystate.status().runs] == [(2, 1)]
        (folder / "run.json").unlink(missing_ok=True)  # As an earlier release left it.


def test_a_resume_sets_a_damaged_journal_aside_and_a_damaged_summary_is_rebuilt(stored):
    run, folder = stored
    (folder / "0.pb").write_bytes(b"\x02\xff\xff\x00")
    (folder / "summary.jsonl").write_text(f'{{"id":"{run.run}-1","success":true,"sco\n')
    assert [e.steps for e in waystate.resume().scored] == [e.steps for e in run.episodes]
    assert (folder / "0.pb.damaged-1").read_bytes() == b"\x02\xff\xff\x00"


def test_the_ids_of_runs_that_begin_within_a_second_sort_by_time(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("time.time", iter([1_800_000_000 + n / 100 for n in range(100)]).__next__)
        ids = [new_run_id() for _ in range(100)]
    assert ids == sorted(ids)


def test_the_range_of_pass_at_k_holds_while_many_tasks_are_in_hand():
    first = waystate.run(env="rooms", agent="expert", episodes=4).episodes
    failed = first[0].model_copy(update={"success": None, "repeat": 1})
    run = Run(run="0", episodes=[*first, failed], asked=40, repeats=4, to_come=35)
    assert (run.missed, run.pass_at_k_range, run.pass_all_k_range) == (1, (1, 1), (0, 1))
