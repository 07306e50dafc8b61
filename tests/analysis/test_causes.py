"""Losses by cause."""

import contextlib
import json
import string
from pathlib import Path

import pytest

import waystate
from fakes.model import FakeModel, calling, completion, obeying
from harness.support import cli, cli_json
from samples import sql_task
from samples.guided_episode import GuidedEpisode
from samples.known_episode import store
from samples.tool_tasks import task_file
from waystate.analysis.causes.wording import Wordings, words_in

DESK = str(Path(__file__).parents[2] / "deploy/examples/desk.py")
ROWS = "The scorer said: Expected <…> rows, got <…>: <…>"
TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line {}, in <module>\n    {}\n{}'
PROSE = (
    "The reply names the right city and gives a source, but it {} the year in which the bridge was opened."
)


@pytest.fixture
def lost(tmp_path, model):
    return waystate.run(**sql_task.settings(tmp_path, model))


@pytest.fixture
def namer():
    with FakeModel() as server:
        server.answer = obeying(
            lambda _: completion("Here they are:\n1. **Off by one**\n3) Wrong table\n77. No")
        )
        yield server
        server.shutdown()


def ways(causes):
    return [
        (cause.title, sorted({case.task.partition("-")[0] for case in cause.episodes})) for cause in causes
    ]


def test_each_way_of_losing_a_sql_task_has_its_own_group(lost, model):
    calls, found = len(model.bodies), waystate.analyse()
    assert ways(found.causes) == [
        (ROWS, ["recovers", "rows"]),
        ("The scorer said: The query failed: no such column: <…>", ["column"]),
        (f"{ROWS} · the last call to query failed: OperationalError: no such table: <…>", ["locked"]),
        ("The scorer said: The rows are in the wrong order.", ["order"]),
        ("It used all its steps", ["loops"]),
    ]
    assert [len(cause.episodes) for cause in found.causes] == [11, 6, 4, 3, 3] and found.lost == 29
    assert (found.causes[2].tool, found.causes[4].limit, found.causes[0].limit) == ("query", "horizon", "")
    (crashed,), (refused,) = found.crashed, found.not_scored
    assert (crashed.stop_reason, [case.task for case in crashed.episodes]) == (
        "scorer_error",
        ["crash-32", "crash-33"],
    )
    assert "ValueError: cannot parse <…>" in crashed.title and "Request <…> was flagged" in refused.title
    for flags in ([], ["--markdown"]):
        shown = cli("report", "last", *flags).stdout
        for words in ("wrong order", "order-20, order-21", "and 6 more", "cannot parse", "was flagged"):
            assert words in shown
        assert "first failed predicate" not in shown
    assert len(model.bodies) == calls


def test_a_model_names_the_groups_when_asked_and_later_reports_keep_the_names(lost, namer):
    (found,) = cli_json("report", "last", "--name-causes", "--base-url", namer.url)["analyses"].values()
    names = ["Off by one", "", "Wrong table", "", ""]
    assert [cause["name"] for cause in found["causes"]] == names and found["named_by"] == "fake"
    assert "Which orders came after order 5?" in json.dumps(namer.bodies)
    assert [cause.name for cause in waystate.analyse().causes] == names and len(namer.bodies) == 1

    namer.answer = lambda _: completion("I would rather not.")
    done = cli("report", "last", "--name-causes", "--base-url", namer.url)
    assert "named no cause" in done.stderr and "Off by one" in done.stdout

    namer.answer = obeying(lambda _: completion("1. Small\n5. Unseen"), context_tokens=1024 + 600)
    found = waystate.analyse(name_causes=True, base_url=namer.url)
    assert [cause.name for cause in found.causes] == ["Small", "", "", "", ""]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"name_causes": True}, "choose the model"),
        ({"model": "any"}, "only with name_causes"),
        ({"name_causes": True, "horizon": 3}, r"only model\.\*"),
    ],
)
def test_a_model_must_be_both_chosen_and_asked_for(settings, said):
    with pytest.raises(waystate.BadInput, match=said):
        waystate.analyse(**settings)


def test_a_ready_scorer_tells_a_wordy_answer_from_a_wrong_one(tmp_path):
    rows = [{"answer": "Paris", "expert": [said]} for said in ("It is Paris.", "Paris, I think", "Lyon")]
    waystate.run(env="tasks", data=task_file(tmp_path, *rows), agent="expert", episodes="all")
    assert [(cause.title, len(cause.episodes)) for cause in waystate.analyse().causes] == [
        ("The answer holds the expected one, but does not match it exactly", 2),
        ("The answer was not the expected one", 1),
    ]


def test_made_up_tools_are_one_cause_unless_a_later_call_worked(tmp_path, model):
    def answer(body):
        (goal,) = [m["content"] for m in body["messages"] if m["role"] == "user"]
        turns = goal.split()[sum(m["role"] == "assistant" for m in body["messages"]) :]
        return (
            calling(*((name, {"id": "A1"}) for name in turns[0].split("+"))) if turns else completion("Done.")
        )

    model.answer = answer
    task = {"orders": {"A1": {"status": "paid"}}, "cancels": ["A1"], "says": ""}
    goals = ("lookup", "get_order+find_order", "lookup orders_of search", "lookup find_order")
    data = task_file(tmp_path, *(task | {"goal": goal} for goal in goals))
    waystate.run(env=DESK, data=data, agent="react", episodes="all", model={"base_url": model.url})
    assert [(cause.tool, len(cause.episodes)) for cause in waystate.analyse().causes] == [
        ("a tool that does not exist", 3),
        ("", 1),
    ]


def test_a_predicate_splits_a_group_only_if_several_episodes_failed_at_it():
    targets = ["You open box 1.", "You open box 22.", "It rains.", "The cat sleeps."]
    for index, target in enumerate(targets):
        (episode := GuidedEpisode(horizon=1).planned(target)).act(0, action="Pull it")
        store(episode.events, index=index)
    shared, others = waystate.analyse().causes
    assert (shared.limit, shared.predicate, others.predicate) == ("horizon", "You open box <…>.", "")
    assert [case.said for case in others.episodes] == targets[2:]


@pytest.mark.parametrize(
    ("texts", "own", "label"),
    [
        (["expected 1 row, got 5", "expected 1,200 rows, got -0.5"], "", "expected <…> row, got <…>"),
        (["order A-102 wasn't sent", "order 9f3c-77e1 wasn't sent"], "", "order <…> wasn't sent"),
        (["wanted 'a b' in \"x\"", "wanted 'c' in `y`"], "", "wanted <…> in <…>"),
        (["got [(1, 'a'), (2, None)]", "got []", "got [{'cut': [1, …"], "", "got <…>"),
        (["no file /tmp/a.txt", "no file src/b.py"], "", "no file <…>"),
        (
            ["It is Paris and not New York.", "It is Rio de Janeiro and not Lyon."],
            "de",
            "It is <…> and not <…>.",
        ),
        (["no such column: cost", "no such column: o.due"], "cost o due", "no such column: <…>"),
        (["Over 20 kg goes by freight."] * 2, "", "Over 20 kg goes by freight."),
        (["行数が3ではなく5です", "行数が12ではなく0です"], "", "行数が<…>ではなく<…>です"),
        ([PROSE.format("omits"), PROSE.format("leaves out")], "", PROSE.format("<…>")),
        ([TRACEBACK.format(n, f"f{n}()", f"KeyError: 'k{n}'") for n in (1, 2)], "", "KeyError: <…>"),
    ],
)
def test_messages_that_differ_in_their_particulars_are_one(texts, own, label):
    wordings = Wordings()
    (found,) = {wordings.of(text, words_in([own])) for text in texts}
    assert str(found) == label


@pytest.mark.parametrize(
    ("texts", "own"),
    [
        (["too many rows", "too few rows"], "many"),
        (["wrong order", "wrong count"], "order count"),
        (["the parcel was sent", "the parcel was not sent"], "not"),
        (["it raised KeyError at 3", "it raised ValueError at 3"], ""),
        (["the query lacks a JOIN", "the query lacks a WHERE"], ""),
        (['{"reason": "too slow"}', '{"reason": "wrong rows"}'], ""),
        ([f"{PROSE.format('gives')} In short: {why}" for why in ("too long", "rude")], ""),
        (["3 != 5", "42"], ""),
        (["行数が3です", "列名が3です"], ""),
        ([PROSE.format("gives"), PROSE.format("never gives")], ""),
    ],
)
def test_messages_that_say_something_else_stay_apart(texts, own):
    wordings = Wordings()
    assert len({wordings.of(text, words_in([own])) for text in texts}) == len(texts)


def test_the_number_of_wordings_is_bounded():
    wordings, letters = Wordings(), string.ascii_lowercase
    assert len({wordings.of(f"{a}{b}x failed") for a in letters for b in letters}) == 201


def test_a_run_that_stopped_itself_says_why_the_rest_was_not_played(tmp_path, model):
    settings = sql_task.settings(tmp_path, model) | {"concurrency": 1, "limits": {"run_tokens": 20}}
    with contextlib.suppress(waystate.WaystateError):
        waystate.run(**settings)
    found = waystate.analyse()
    assert found.unfinished == 34 and "limits.run_tokens" in found.stopped
    assert "34 of the episodes did not begin" in cli("report", "last").stdout
