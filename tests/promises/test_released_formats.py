"""What users stored with a release must open in every later one.

tests/fixtures/format-N is a WAYSTATE_HOME that the release with those formats wrote. Never write one again: add
another when a format changes.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import waystate
from harness.support import of_kind
from waystate import journal
from waystate.bus.connection import connect
from waystate.journal.files import FileJournal
from waystate.journal.stores import Stores
from waystate.running.progress import Progress
from waystate.spec.files import layered
from waystate.training import checkpoints, new_learner
from waystate.training.settings import Training
from waystate.v1.trajectory_pb2 import Event
from waystate_coordinator.local import train

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(params=sorted(path.name for path in FIXTURES.glob("format-*")))
def stored(request, home):
    return shutil.copytree(FIXTURES / request.param, home, symlinks=True)


def within(old, new):
    """Later releases may add keys."""
    return all(within(value, new[key]) for key, value in old.items()) if isinstance(old, dict) else old == new


def test_there_is_a_fixture_of_the_present_formats():
    assert (FIXTURES / f"format-{max(journal.FORMAT_VERSION, checkpoints.FORMAT_VERSION)}").is_dir()


async def test_a_journal_opens_whole_and_folds_to_the_summaries_that_were_written_with_it(stored, tmp_path):
    kinds = set()
    for path in stored.glob("runs/*/summary.jsonl"):
        written = {row["id"]: row for row in map(json.loads, path.read_text().splitlines())}.values()
        for summary in written:
            (opened,) = [e for e in waystate.load(path.parent.name).episodes if e.id == summary["id"]]
            assert within(summary, opened.model_dump())
            records = await FileJournal().history(summary["id"])
            assert within(summary | {"seconds": 0}, journal.summary_of(records).model_dump() | {"seconds": 0})
            for record in records:
                size = record.ByteSize()
                record.DiscardUnknownFields()
                assert record.ByteSize() == size
            events = journal.events_of(records)
            spec = (await Stores("").spec(summary["id"])).model_dump()
            assert within(json.loads(of_kind(events, "started")[0].spec), spec)
            assert summary["stop_reason"] in waystate.show(summary["id"], calls=True)
            kinds |= {event.WhichOneof("kind") for event in events}
        assert waystate.analyse(path.parent.name).episodes == len(written)
        assert waystate.export(path.parent.name, tmp_path / "steps.csv", rows="steps") == sum(
            summary["steps"] + 1 for summary in written
        )
    assert len(kinds) == 15 and kinds <= {field.name for field in Event.DESCRIPTOR.fields}


async def test_a_journal_on_jetstream_opens_under_the_names_that_it_was_stored_by(stored, cluster):
    folder = min(stored.glob("runs/*"))
    line = (folder / "summary.jsonl").read_bytes().splitlines()[0]
    episode = waystate.Episode.model_validate_json(line)
    records = await FileJournal().records(episode.id)
    shutil.rmtree(folder)
    async with connect(cluster.url, "test") as bus:
        await bus.js.publish(f"$KV.waystate-runs.{folder.name}", b'{"spec":"","cancelled":false}')
        await bus.js.publish(f"$KV.waystate-summaries.{folder.name}.{episode.index}.{episode.outcome}", line)
        for record in records:
            await bus.js.publish(
                f"waystate.journal.{folder.name}.{episode.index}", record.SerializeToString()
            )
    assert waystate.load(folder.name, server=cluster.url).episodes == [episode]
    assert waystate.events(episode.id, server=cluster.url) == journal.events_of(records)


@pytest.mark.parametrize(
    "stored", sorted(path.parent.name for path in FIXTURES.glob("format-*/training")), indirect=True
)
async def test_a_checkpoint_opens_whole_and_training_goes_on_from_it(stored, tiny_model, tmp_path):
    (folder,) = stored.glob("training/*")
    kept = checkpoints.Checkpoints(folder)
    written, checkpoint = json.loads((folder / "final/state.json").read_text()), kept.newest()
    assert within(written, json.loads(checkpoint.model_dump_json()))
    changes = {
        "model.name": tiny_model[0],
        "model.base_url": tiny_model[1],
        "train.updates": checkpoint.version + 1,
    }
    checkpoint.training = Training.of(layered(checkpoint.training.values, changes))

    learner = new_learner(checkpoint.training)
    learner.restore(folder / "final")
    learner.save(tmp_path)
    for name in ("adapter_model.safetensors", "optimiser.safetensors"):
        torch.testing.assert_close(
            load_file(tmp_path / name), load_file(folder / "final" / name), atol=0, rtol=0
        )

    await train(checkpoint, kept, Progress())
    assert list(kept.newest().curves["loss"]) == list(range(1, written["version"] + 2))
