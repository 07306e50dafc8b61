"""Each analysis, against answers that were worked out from the episode's description."""

import copy

import pytest

import waystate
from harness.support import journal_of, of_kind
from samples.guided_episode import GuidedEpisode
from samples.known_episode import HALL, HOLD, OPEN, SEE, UNLOCK, known, store
from samples.tool_tasks import calls
from waystate import Setup, plugins
from waystate.agent import State
from waystate.analysis.forms import Forms
from waystate.methods.beliefs import Memory
from waystate.v1 import operators_pb2 as messages
from waystate.v1.trajectory_pb2 import TRUTH_FAILS, TRUTH_UNSPECIFIED, Acted, Event
from waystate.v1.world_pb2 import Aids, Belief, Observation, Task, Tool

CORRIDOR = {f"{role}.implementation": "corridor" for role in ("proposer", "realizer", "replanner")}
CORRIDOR |= {"env": "corridor", "validator.implementation": "literal"}


def counts(confusion):
    return confusion.true_yes, confusion.false_yes, confusion.false_no, confusion.true_no


def test_credit_per_predicate():
    assert [
        (
            c.predicate,
            c.ending,
            c.first_step,
            c.last_step,
            c.actions,
            c.refused,
            c.failed_attempts,
            c.tokens,
            c.reward,
        )
        for c in waystate.explain(known()).credit
    ] == [
        (SEE, "direct", 1, 2, ["look", "take key"], 0, 0, 110 + 21 + 2 * (52 + 21), 0.5),
        (HOLD, "cascade", 2, 2, [], 0, 0, 0, 0),
        (OPEN, "abandoned", 3, 4, ["push door"] * 2, 1, 2, 2 * (52 + 21), 0),
        (HALL, "already", 4, 4, [], 0, 0, 205 + 21, 0),
        (UNLOCK, "open", 5, 5, ["turn key"], 0, 1, 52 + 21, 0),
    ]


def test_failure_localisation():
    assert waystate.explain(known()).failure.model_dump() == {
        "first": OPEN,
        "cause": "spent its attempts",
        "step": 4,
        "open": UNLOCK,
        "exhausted": [OPEN],
        "falsely_certified": [HOLD],
        "actions": ["push door"] * 2,
    }
    store(known())
    assert waystate.load().episodes[0].failed_at == OPEN


def test_partial_progress_cascades_and_cost():
    found = waystate.explain(known())
    assert (found.progress, found.cascades) == (3 / 5, {0: 4, 2: 1})
    assert {name: tuple(cost.model_dump().values()) for name, cost in found.cost.items()} == {
        "proposer": (1, 100, 5, 10, 0.5),
        "validator": (7, 140, 35, 7, 3.5),
        "realizer": (5, 250, 25, 10, 2.5),
        "replanner": (1, 200, 5, 5, 0.5),
    }


def test_the_audit_counts_only_the_predicates_that_a_verdict_speaks_of():
    audit = waystate.explain(known()).audit
    assert counts(audit.goal) == (0, 0, 0, 1)
    assert {name: counts(found) for name, found in audit.predicates.items()} == {
        SEE: (1, 0, 0, 1),
        HOLD: (0, 1, 0, 0),
        OPEN: (0, 0, 1, 2),
    }


def test_a_false_claim_of_the_goal_is_the_failure_and_is_no_progress():
    episode = GuidedEpisode(horizon=2).planned("One.")
    episode.act(2)
    episode.answer(messages.ReplanResponse(targets=["Two."]))
    won = copy.deepcopy(episode.events)
    episode.act(1)
    found = waystate.explain(episode.events)
    assert (found.failure.first, found.failure.cause, found.failure.step) == (
        "Goal.",
        "certified falsely (horizon)",
        1,
    )
    assert (found.progress, counts(found.audit.goal)) == (2 / 3, (0, 1, 0, 0))
    assert [(c.predicate, c.ending, c.revoked) for c in found.credit] == [
        ("One.", "direct", False),
        ("Goal.", "cascade", True),
        ("Two.", "direct", False),
        ("Goal.", "open", False),
    ]
    won += [Event(acted={"observation": {"success": True}}), Event(stopped={"reason": "STOP_REASON_HORIZON"})]
    assert counts(waystate.explain(won).audit.goal) == (0, 1, 1, 0)


def test_a_verdict_that_nobody_gave_is_not_audited():
    episode = GuidedEpisode().planned()
    episode.act(None)
    episode.answer(messages.ValidateResponse(), [TRUTH_FAILS])
    assert waystate.explain(episode.events).audit.predicates == {}
    unchecked = GuidedEpisode(sdp={"check": False}).planned("One.")
    unchecked.act(None)
    of_kind(unchecked.events, "validated")[0].truths.extend([TRUTH_FAILS] * 2)
    assert list(waystate.explain(unchecked.events).audit.predicates) == ["One."]


def test_a_revoked_state_keeps_its_credit_and_loses_its_progress():
    found = waystate.explain(waystate.run(CORRIDOR).episodes[0].id)
    assert [(c.predicate, c.ending, c.revoked) for c in found.credit] == [
        ("The key is in the hall.", "already", True),
        ("You are in the porch.", "direct", False),
        ("You hold the key.", "direct", False),
    ]
    assert (found.failure, found.progress, counts(found.audit.goal)) == (None, 1, (1, 0, 0, 0))


def test_an_episode_can_be_explained_at_any_point_and_its_costs_add_up():
    events = known()
    for length in range(len(events)):
        assert waystate.explain(events[:length]).failure is None
    found = waystate.explain(events)
    assert sum(credit.tokens for credit in found.credit) == sum(cost.tokens for cost in found.cost.values())


def test_the_actions_tried_with_tools_are_counted_by_tool():
    find, cancel = calls(findOrder={"id": "A1"}, cancel={"id": "A1"})
    episode = GuidedEpisode(horizon=3, tools=[Tool(name="findOrder"), Tool(name="cancel")]).planned("Known.")
    for made in ([find], [find, cancel]):
        episode.answer(messages.RealizeResponse(calls=made))
        action, seen = episode.state.intended, Observation(text="So.", results=["So."] * len(made))
        episode.note(acted=Acted(kind=action.kind, calls=action.calls, observation=seen))
        episode.answer(messages.ValidateResponse(k=0))
    episode.act(None, action="It is shipped.")
    store(episode.events)
    assert waystate.analyse().failures[0].verbs == {"findOrder": 2, "cancel": 1, "answer": 1}


def test_a_run_adds_its_episodes_up_and_groups_like_failures():
    def stuck(target, **settings):
        episode = GuidedEpisode(horizon=1, **settings).planned(target)
        episode.act(0, action="Pull it")
        return episode.events

    won = GuidedEpisode().planned()
    won.answer(messages.RealizeResponse(action="a"))
    won.note(acted={"action": "a", "observation": {"done": True, "success": True, "score": 1}})
    won.answer(messages.ValidateResponse(k=0))
    alike = [stuck(f"You open the old box {n}.") for n in (1, 22)] + [stuck("You open the big old box 3.")]
    for index, events in enumerate([known(), *alike, stuck("It rains."), won.events, known()[:9]]):
        store(events, index=index)
    found = waystate.analyse()
    assert (found.episodes, found.lost) == (6, 5)
    assert [(g.form, g.cause, g.episodes, g.verbs) for g in found.failures] == [
        ("You open the old box <…>.", "open at the end (horizon)", 3, {"pull": 3}),
        (OPEN, "spent its attempts", 1, {"push": 2}),
        ("It rains.", "open at the end (horizon)", 1, {"pull": 1}),
    ]
    assert list(found.failures[0].examples) == ["run-1", "run-2", "run-3"]
    assert (found.progress.mean, found.progress.mean_when_lost) == pytest.approx((0.6 / 6, 0.6 / 5))
    assert (found.progress.lost, found.progress.won) == ([4, 0, 0, 1, 0, 0], [1, 0, 0, 0, 0, 0])
    assert (found.cascades, counts(found.audit.goal)) == ({0: 9, 2: 1}, (0, 0, 1, 5))
    assert (found.audit.goal.precision, found.audit.goal.recall) == (None, 0)
    assert (found.credit[0].pursued, found.credit[0].failed_attempts, found.cost["realizer"].calls) == (
        3,
        3,
        5,
    )


@pytest.mark.parametrize(
    ("predicate", "form"),
    [
        ("you TAKE the red [cup]", "You take the <object>."),
        ("You take the cup from the top shelf.", "You take the <object> from the <place>."),
        ("You take the ring.", "the goal: You take the <object>."),
        ("You take their word.", "You take their word."),
        ('The Red Door says "go 2" in 3 ways.', "The <…> says <…> in <…> ways."),
    ],
)
def test_a_predicates_form_is_its_template_or_else_its_text_without_names(predicate, form):
    aids = Aids(predicate_templates=["You take the <object>.", "You take the <object> from the <place>."])
    task = Task(goal="You take the ring.", aids=aids)
    state = State(task=task, request=task.goal, memory=Memory(table={"red door": Belief()}))
    assert Forms().of(predicate, state) == form


def test_opposites_keep_their_own_forms():
    texts = [
        "The door is open.",
        "The door is locked.",
        "The key is in the old box.",
        "The key is not in the old box.",
    ]
    forms = Forms()
    assert [forms.of(text, State()) for text in texts] == texts


def test_a_form_names_no_item_that_only_one_of_its_episodes_has():
    forms, said = Forms(), "You have put the {} on the big oak table in the hall."
    (form,) = {forms.of(said.format(item), State()) for item in ("apple", "pear")}
    assert forms.label(form) == said.format("<…>")


def test_the_number_of_forms_is_bounded():
    forms = Forms()
    assert len({forms.of("x" * n, State()) for n in range(1, 300)}) == 201


def test_an_agent_with_no_plan_fails_at_its_goal():
    waystate.run(env="levers:none", agent="random", episodes=2)
    found = waystate.analyse()
    assert [(g.form, g.cause, g.episodes) for g in found.failures] == [
        ("the goal", "open at the end (environment_done)", 2)
    ]
    assert (found.credit, found.progress.mean, found.audit.goal.total) == ([], None, 0)


@pytest.mark.parametrize("name", ["objects", "graph", "tools"])
def test_by_gold_a_worlds_goal_holds_just_when_it_is_won(name):
    world = plugins.load("environments", name)(Setup())
    for seed in range(5):
        task, seen = world.reset(seed)
        while not seen.done:
            assert world.holds(task.goal) is False
            for fact in seen.facts:
                if name == "objects" and fact.field in world.things and fact.value != "inventory":
                    assert world.holds(f"You see the {fact.field}.") is not fact.negated
            seen = world.step(world.expert())
        assert world.holds(task.goal.upper()) is True
        assert {
            world.holds(text) for text in ("You hold the moon.", "You are in the moon.", "It rains.")
        } == {None}


def test_gold_is_journalled_beside_each_verdict_even_an_unchecked_one():
    agent = {f"{role}.implementation": "dice" for role in ("proposer", "realizer", "validator", "replanner")}
    for settings in ({}, {"sdp.check": False}):
        events = journal_of(waystate.run(agent | settings, horizon=1))
        assert of_kind(events, "validated")[0].truths == [TRUTH_UNSPECIFIED] * 3 + [TRUTH_FAILS]
