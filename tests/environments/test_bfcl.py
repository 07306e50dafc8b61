import json
import random
import sys

import pytest

import waystate
from benchmarks.bfcl import agrees, official
from harness.benchmark_data import sample
from samples.tool_tasks import calling, calls
from waystate import BadInput, Setup
from waystate.benchmarks.bfcl.environment import Bfcl
from waystate.benchmarks.bfcl.package import SETS
from waystate.calls import arguments_of, as_json, call_of, calls_in


@pytest.fixture(autouse=True, scope="module")
def wheel_leaves_the_path():
    """Later tests fork their services from one process, and forks cannot share an open archive."""
    before = sys.path.copy()
    yield
    sys.path[:] = before


def opened(name="base", **options):
    return Bfcl(Setup(name, data=str(sample("bfcl")), options=options))


def take(bfcl, action):
    """As an expert writes it."""
    return bfcl.call_tools(made) if (made := calls_in(action)) else bfcl.step(action)


def gold_actions(bfcl, seed):
    observation, actions = bfcl.reset(seed)[1], []
    while not observation.done:
        actions.append(bfcl.expert())
        observation = take(bfcl, actions[-1])
    return actions, observation.success


def played(bfcl, seed, actions):
    """The last observation, and the actions up to it."""
    bfcl.reset(seed)
    for taken, action in enumerate(actions, 1):
        if (observation := take(bfcl, action)).done:
            return observation, actions[:taken]
    raise AssertionError("the episode did not end")


def spoiled(actions, dice):
    """One call is dropped, doubled or renamed, or has a wrong, missing or unknown argument."""
    at = dice.choice([n for n, action in enumerate(actions) if calls_in(action)])
    first, *rest = calls_in(actions[at])
    name, arguments = first.name, arguments_of(first)
    key = dice.choice(list(arguments) or ["none"])
    changed = [
        [],
        [call_of(name, arguments)] * 2,
        [call_of(f"{name}_x", arguments)],
        [call_of(name, arguments | {key: dice.choice(["x", 7, None, [1]])})],
        [call_of(name, {k: v for k, v in arguments.items() if k != key})],
        [call_of(name, "{broken")],
    ]
    made = [*dice.choice(changed), *rest]
    return [*actions[:at], *([as_json(made)] if made else []), *actions[at + 1 :]]


@pytest.mark.parametrize("name", SETS)
def test_gold_and_spoiled_calls_score_what_the_official_checker_gives_them(name):
    bfcl, dice, wins = opened(name), random.Random(0), []
    for seed, instance in list(enumerate(bfcl.task_ids()))[: 200 if name == "base" else 40]:
        actions, won = gold_actions(bfcl, seed)
        assert won and official(instance, actions) == (True, True), instance
        last, taken = played(bfcl, seed, spoiled(actions, dice))
        assert official(instance, taken)[0] == last.success, (instance, taken)
        wins.append(last.success)
    assert 0 < sum(wins) < len(wins) / 2  # Some changes are harmless, such as looking twice.


def test_a_run_reports_accuracy_and_can_be_scored_again():
    run = waystate.run(
        env="bfcl:miss_param", data=str(sample("bfcl")), agent="expert", episodes=3, concurrency=1
    )
    assert run.metrics[0].values["accuracy"].mean == 1 and all(map(agrees, run.episodes))
    assert not agrees(run.episodes[0].model_copy(update={"success": False}))


def test_a_withheld_tool_appears_with_the_turn_that_brings_it():
    bfcl = opened("miss_func")
    first = bfcl.reset(bfcl.task_ids().index("multi_turn_miss_func_0"))[1]
    assert "sort" not in [tool.name for tool in first.tools]
    while not (observation := take(bfcl, bfcl.expert())).tools:
        assert not observation.done
    assert [tool.name for tool in observation.tools] == ["sort"] and observation.goal
    assert json.loads(observation.tools[0].parameters)["type"] == "object"


def test_no_text_of_the_agent_is_run_as_code(tmp_path):
    (bfcl := opened()).reset(bfcl.task_ids().index("multi_turn_base_0"))
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    hostile = {
        code: {},
        "open": {"file": str(tmp_path / "ran"), "mode": "w"},
        "_load_scenario": {"scenario": {}},
    }
    seen = bfcl.call_tools(calls(**hostile, cd={f"folder={code},x": 1}, echo={"content": code}))
    assert [result.startswith("Error") for result in seen.results] == [True] * 4 + [False]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("in_last_turn", [False, True])
def test_a_turn_has_twenty_steps_and_one_more_stops_the_task(in_last_turn):
    bfcl = opened()
    seed = bfcl.task_ids().index("multi_turn_base_0")
    actions = gold_actions(bfcl, seed)[0][:-1] if in_last_turn else []
    last, taken = played(bfcl, seed, [*actions, *[calling(pwd={})] * 21])
    assert last.success == in_last_turn == official("multi_turn_base_0", taken)[0]
    assert last.metrics["too_many_steps"] != in_last_turn


def test_the_first_tasks_are_a_fair_sample_and_descriptions_are_compact():
    numbers = [int(instance.rpartition("_")[2]) for instance in opened().task_ids()]
    assert sorted(numbers) == list(range(200)) and {n // 50 for n in numbers[:24]} == {0, 1, 2, 3}
    compact, whole = (opened(descriptions=d).reset(0)[1].ByteSize() for d in ("compact", "official"))
    assert compact < whole * 0.8


def test_a_runner_loads_no_code_from_data_and_missing_data_is_explained(tmp_path):
    with pytest.raises(BadInput, match="loads no code from `data`"):
        Bfcl(Setup(data=str(sample("bfcl")), allowed_urls=[]))
    with pytest.raises(BadInput, match="pip download --no-deps"):
        Bfcl(Setup(data=str(tmp_path)))
