import contextlib
import importlib.util
import json
import shutil
import sys

import pytest

import waystate
from harness.benchmark_data import sample
from harness.support import journal_of, need, of_kind
from waystate import BadInput, Setup
from waystate.benchmarks.alfworld import games as alfworld_games
from waystate.benchmarks.alfworld.environment import AlfWorld


@pytest.fixture(scope="module")
def games(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alfworld")
    shutil.unpack_archive(sample("alfworld") / "games.tar.xz", folder)
    return folder


@pytest.fixture
def simulator(monkeypatch, tmp_path):
    need(importlib.util.find_spec("alfworld"), "the alfworld extra")
    monkeypatch.setenv("ALFWORLD_DATA", str(tmp_path))
    monkeypatch.setattr(sys, "argv", list(sys.argv))  # The planner overwrites it.


def only(games, pattern, folder):
    """A data folder with one game."""
    source = min(games.glob(f"json_2.1.1/valid_unseen/{pattern}/*/game.tw-pddl"))
    copy = folder / "valid_unseen" / source.parts[-3] / source.parts[-2] / source.name
    copy.parent.mkdir(parents=True)
    return shutil.copy(source, copy)


def beliefs(observation):
    return {fact.field: fact.value for fact in observation.facts}


def test_every_game_of_a_split_comes_once_and_each_type_has_its_own(games):
    every = alfworld_games.solvable(games, "valid_unseen", "")
    assert len(set(every)) == len(every) == 102
    assert len({alfworld_games.type_of(path) for path in every[:30]}) == 6
    heated = alfworld_games.solvable(games, "valid_unseen", alfworld_games.task_type("heat"))
    assert heated == [path for path in every if "pick_heat" in path.parts[-3]]


def test_the_expert_wins_from_a_file_with_a_bom_and_crlf_and_the_run_has_metrics(games, simulator, tmp_path):
    path = only(games, "look_at_obj_in_light-AlarmClock-*", tmp_path)
    pretty = json.dumps(json.loads(path.read_text()), indent=1).replace("\n", "\r\n\r\n")
    path.write_bytes(pretty.encode("utf-8-sig"))
    run = waystate.run(env="alfworld", data=str(tmp_path), agent="expert")
    (episode,) = run.episodes
    assert (episode.split, episode.task_type, episode.metrics) == ("valid_unseen", "look", {"success": 1})
    assert episode.belief_accuracy == 1
    assert beliefs(of_kind(journal_of(run), "acted")[-1].observation)["desklamp 1 condition"] == "on"


def test_an_old_game_shows_only_what_was_seen_and_takes_either_wording(games, simulator):
    with contextlib.closing(AlfWorld(Setup("pick", data=str(games / "legacy")))) as world:
        task, first = world.reset(0)
        assert "You put the <object> in/on the <place>." in task.aids.predicate_templates
        assert [field.id for field, _ in world.gold()] == ["you are at"]
        assert "drawer 1-" in beliefs(first)["not searched"]
        closed = beliefs(world.step("go to drawer 1"))
        assert closed.pop("not searched") == beliefs(first)["not searched"]
        assert closed == {"you are at": "drawer 1", "drawer 1": "closed", "you hold": ""}
        assert "drawer 2-" in beliefs(world.step("Open  Drawer 1"))["not searched"]
        assert world.step("fly").invalid
        while not (action := world.expert()).startswith("put "):
            last = world.step(action)
            assert not last.invalid
        mug = action.removeprefix("put ").partition(" in/on ")[0]
        assert (world.probe(mug), world.probe("drawer 1")) == ("inventory", "open")
        assert [world.holds(f"You {did}.") for did in ("pick up the mug", "heat the mug", "sing")] == [
            True,
            False,
            None,
        ]
        assert world.holds("You heat the mug using the microwave.") is False
        here = world.probe("you are at").split()[0]
        assert [world.holds(f"You are at the {at}.") for at in (here, "drawer", "moon")] == [
            True,
            "drawer" in world.probe("you are at"),
            None,
        ]
        assert len(world.expert_plan()) == 1
        assert world.step(action.replace("put", "move").replace("in/on", "to")).success


def test_our_driver_agrees_with_the_official_one_and_the_expert_recovers_from_random_steps(games, simulator):
    from benchmarks.alfworld_driver import side_by_side

    assert side_by_side(str(games), "valid_unseen", [1], wander=0.3)["won"] == 1


def test_missing_and_broken_data_is_named_with_its_cure(games, tmp_path):
    def refusal(data, **changes):
        with pytest.raises(BadInput) as raised:
            AlfWorld(Setup(data=str(data), **changes))
        return str(raised.value)

    assert "alfworld-download" in refusal(tmp_path / "nothing")
    assert "unpack games.tar.xz" in refusal(sample("alfworld"))
    assert "choose --split from valid_train, valid_seen, valid_unseen" in refusal(games, split="train")
    path = only(games, "pick_two*", tmp_path)
    path.write_text('\n\n{"grammar": ')
    assert f"{path}, line 3" in refusal(tmp_path)
