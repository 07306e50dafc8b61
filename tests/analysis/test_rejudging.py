import pytest

import waystate
from fakes.model import completion
from harness.support import cli, cli_json
from samples.known_episode import HALL, OPEN, SEE, known, store


def differences(found):
    return [(d.step, d.predicate, d.stored_k, d.new_k, d.true) for d in found.disagreements]


def test_another_validator_is_asked_each_question_as_it_was(home):
    events = known(OPEN)
    events[0].started.spec = events[0].started.spec.replace("objects:S1", "not_installed")
    store(events)
    before = (home / "runs/run/0.pb").read_bytes()
    found = waystate.rejudge(validator={"implementation": "literal"})
    assert differences(found) == [
        (2, SEE, 2, 0, True),
        (3, OPEN, 0, 1, False),
        (4, OPEN, 0, 1, True),
        (4, HALL, 1, 0, None),
    ]
    assert (found.episodes, found.verdicts, found.unanswered) == (1, 7, 0)
    assert [
        (each.true_yes, each.false_yes, each.false_no, each.true_no) for each in (found.stored, found.new)
    ] == [
        (1, 0, 1, 2),
        (1, 1, 1, 1),
    ]
    assert (home / "runs/run/0.pb").read_bytes() == before
    shown = cli("rejudge", "last-0", "--validator", "literal").stdout
    assert "run-0 step 2: k was 2, and is now 0; by gold it holds" in shown and "differ on 4 of 7" in shown


def test_a_server_that_only_the_journal_names_gets_no_key(model, monkeypatch):
    run = waystate.run(base_url=model.url, horizon=3, episodes=5)
    monkeypatch.setenv("WAYSTATE_API_KEY", "secret")
    model.headers.clear()
    model.answer = lambda body: completion("No")
    found = waystate.rejudge(validator={"threshold": 1})
    assert len(found.disagreements) > 0 and {each.new_k for each in found.disagreements} == {0}
    assert [each.episode for each in found.disagreements] == sorted(
        each.episode for each in found.disagreements
    )
    assert {headers["Authorization"] for headers in model.headers} == {None}

    model.answer = lambda body: completion("Perhaps")
    found = waystate.rejudge(run.episodes[0].id, base_url=model.url)
    assert (found.episodes, found.disagreements) == (1, []) and found.unanswered == found.verdicts > 0
    assert model.headers[-1]["Authorization"] == "Bearer secret"


def test_a_variant_on_the_bus_rejudges_a_run_in_files(cluster):
    store(known(OPEN))
    cluster.serve("validator", flags=["--variant=words", "--set=validator.implementation=literal"])
    printed = cli_json("rejudge", "--variant=words", "--server", cluster.url)
    assert [each["new_k"] for each in printed["disagreements"]] == [0, 1, 1, 0]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, "name the other validator"),
        ({"horizon": 3}, "only validator"),
        ({"variant": "nli"}, "needs a NATS server"),
        ({"validator": {"implementation": "nil"}}, "did you mean 'nli'"),
        ({"validator": {"treshold": 1}}, "validator.threshold"),
        ({"validator": {"implementation": "broken"}}, "KeyError"),
    ],
)
def test_a_rejudging_that_cannot_work_says_why(options, said):
    store(known())
    with pytest.raises(waystate.WaystateError, match=said):
        waystate.rejudge(**options)


def test_a_run_with_no_validator_has_nothing_to_rejudge():
    waystate.run(agent="expert")
    with pytest.raises(waystate.BadInput, match="holds no verdicts"):
        waystate.rejudge(validator={"implementation": "literal"})


def test_a_rejudging_that_is_cut_short_keeps_the_episodes_that_it_did(model):
    waystate.run(base_url=model.url, horizon=2, episodes=12)
    other = {"validator": {"threshold": 1}}
    model.bodies.clear()
    model.answer = lambda body: completion("No")
    whole, calls = waystate.rejudge(**other), len(model.bodies)

    model.bodies.clear()
    no_credit = 402, {"error": {"message": "The credit is used up."}}
    model.answer = lambda body: completion("No") if len(model.bodies) < calls - 2 else no_credit
    with pytest.raises(waystate.WaystateError, match="credit"):
        waystate.rejudge(**other)
    model.answer = lambda body: completion("No")
    for most, least in ((calls // 2, 1), (calls, calls)):  # Once it has ended, nothing is kept.
        model.bodies.clear()
        assert waystate.rejudge(**other) == whole and least <= len(model.bodies) <= most
