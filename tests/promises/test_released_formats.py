"""Each format of journal and checkpoint that a release wrote must open in every later one.

tests/fixtures/format-N is a WAYSTATE_HOME with journals of that format. Release c20f56e wrote format-1.
"""

import json
import shutil

import pytest

import waystate
from promises import readings, releases

HOMES = sorted(path.name for path in releases.FIXTURES.glob("format-*"))
TRAINED = [
    *(path.parent for path in sorted(releases.FIXTURES.glob("format-*/training"))),
    *releases.having("training.tar.xz"),
]


@pytest.fixture(params=HOMES)
def runs(request, home):
    """The summaries that were written with each run. An episode's last one counts."""
    shutil.copytree(releases.FIXTURES / request.param, home, symlinks=True)
    found = {}
    for path in sorted(home.glob("runs/*/summary.jsonl")):
        rows = map(json.loads, path.read_text().splitlines())
        found[path.parent.name] = list({row["id"]: row for row in rows}.values())
    assert found
    return found


def summaries(run, **changes):
    return [episode.model_dump(mode="json") | changes for episode in waystate.load(run).episodes]


def test_a_journal_opens_and_folds_to_the_summaries_that_were_written_with_it(runs, home):
    for run, written in runs.items():
        releases.assert_kept(written, summaries(run), run)
        (home / "runs" / run / "summary.jsonl").unlink()
        releases.assert_kept([row | {"seconds": 0} for row in written], summaries(run, seconds=0), run)
        for row in written:
            assert row["stop_reason"] in waystate.show(row["id"], calls=True)
        assert waystate.analyse(run).episodes == len(written)
        assert len(readings.exported(run, "steps")) == sum(row["steps"] + 1 for row in written)


def test_no_field_of_a_journal_is_lost(runs):
    kinds = set()
    for row in (row for written in runs.values() for row in written):
        for event in waystate.events(row["id"]):
            size = event.ByteSize()
            event.DiscardUnknownFields()
            assert event.ByteSize() == size
            kinds.add(event.WhichOneof("kind"))
    assert len(kinds) >= 15 and None not in kinds


def test_a_run_can_be_forked_and_given_more_episodes(runs, model):
    for run, (written,) in runs.items():
        if written["task"] != "bare":  # That environment does not allow its actions to be repeated.
            step = written["steps"] - 1
            fork = waystate.fork(written["id"], step, base_url=model.url)
            assert [(each.parent, each.forked_at) for each in fork.scored] == [(written["id"], step)]
            assert readings.moves(fork.run)[:step] == readings.moves(run)[:step]

        more = waystate.resume(run, episodes=2, base_url=model.url)
        assert len(more.scored) == 2
        releases.assert_kept(written, more.episodes[0].model_dump(mode="json"), run)


@pytest.mark.parametrize("source", TRAINED, ids=lambda path: path.name)
def test_training_goes_on_from_a_checkpoints_weights_optimiser_and_curves(source, tiny_model, home):
    import torch
    from safetensors.torch import load_file

    if (source / "training").is_dir():
        shutil.copytree(source / "training", home / "training", symlinks=True)
    else:
        releases.unpack(source / "training.tar.xz", home)
    (folder,) = home.glob("training/*")

    def newest():
        files = [folder / "final" / f"{name}.safetensors" for name in ("adapter_model", "optimiser")]
        tensors = [{key: value.clone() for key, value in load_file(file).items()} for file in files]
        return releases.read(folder / "final/state.json"), *tensors

    state, weights, optimiser = newest()
    version = state["version"] + 1
    trained = waystate.train(
        resume=folder,
        model=tiny_model[0],
        base_url=tiny_model[1],
        train={"updates": version, "learner": {"learning_rate": 1e-12}},  # So that the weights stay put.
    )
    new_state, new_weights, new_optimiser = newest()
    assert list(trained.curves["loss"]) == list(range(1, version + 1))
    del state["curves"]["parity"]  # It is measured again on the new server.
    releases.assert_kept(state["curves"], new_state["curves"], "curves")
    torch.testing.assert_close(new_weights, weights, atol=1e-9, rtol=0)
    steps = [key for key in optimiser if key.endswith("step")]
    assert steps and all(new_optimiser[key] > optimiser[key] for key in steps)
