"""A user who answers: written in code, or played by a model."""

import contextlib
import json
from pathlib import Path

import pytest
import support_desk

import waystate
from fakes.model import FakeModel, calling, completion, obeying
from harness.support import cli, journal_of, of_kind
from waystate.analysis import comparison
from waystate.environments.checking.playthroughs import play_through
from waystate.environments.hosting.hosts import Hosts
from waystate.operators.variant import overridden
from waystate.spec import Spec, stored_spec
from waystate.training import steps
from waystate.training.distillation import lessons
from waystate.training.distillation.student import Student
from waystate.training.settings import RewardSpec

EXAMPLES = Path(support_desk.__file__).parent
ASK_ID, ASK_YES = "Which order?", "You would get 34 back. Shall I cancel it?"
FIND, CANCEL = ("find_order", {"id": "A101"}), ("cancel_order", {"id": "A101"})
CAREFUL = [ASK_ID, FIND, ASK_YES, CANCEL, "It is cancelled."]


def acting(script):
    def answer(body):
        move = script[
            min(sum(message["role"] == "assistant" for message in body["messages"]), len(script) - 1)
        ]
        return completion(move) if isinstance(move, str) else calling(move)

    return answer


def customer(body):
    last = body["messages"][-1]["content"].rpartition("Agent: ")[2]
    return completion("It is A101." if ASK_ID in last else "Yes." if ASK_YES in last else "[END]")


@pytest.fixture
def user():
    with FakeModel() as server:
        server.answer = obeying(customer)
        yield server
        server.shutdown()


@pytest.fixture
def talk(model, user):
    def run(script=CAREFUL, **settings):
        model.answer = acting(script)
        given = {
            "env": "support",
            "data": str(EXAMPLES / "support_desk.jsonl"),
            "tasks": ["lamp"],
            "agent": "react",
        }
        return waystate.run({"user.model.base_url": user.url}, base_url=model.url, **given | settings)

    return run


def said_by_user(run):
    return [acted.observation.goal for acted in of_kind(journal_of(run), "acted") if acted.observation.goal]


def test_the_agent_must_ask_and_only_the_user_knows(talk, model, user):
    run = talk()
    assert run.episodes[0].success and said_by_user(run) == ["It is A101.", "Yes."]
    assert "Maya" not in json.dumps(model.bodies) and all("Maya" in json.dumps(body) for body in user.bodies)
    assert len(user.bodies) == 3 and "find_order" not in json.dumps(user.bodies)


@pytest.mark.parametrize("script", [[ASK_ID, FIND, CANCEL, ASK_YES, "Done."], [ASK_ID, CANCEL, "Done."]])
def test_the_support_desk_fails_an_agent_that_cancels_unconfirmed(talk, script):
    episode = talk(script).episodes[0]
    assert episode.success is False and "before the customer had confirmed" in episode.explanation


def test_the_users_calls_are_priced_apart_and_never_trained_on(talk):
    prices = {"model.price": {"input": 1e6, "output": 0}, "user.model.price": {"input": 0, "output": 1e6}}
    run = talk(limits={"episode_tokens": 55}, **prices)  # Four calls of the agent's use 48.
    episode = run.episodes[0]
    assert (
        episode.success
        and episode.cost_by_operator == {"realizer": 50, "user": 6}
        and episode.prompt_tokens == 50
    )
    trained = [call for step in steps.of(journal_of(run), RewardSpec()) for call in step.calls]
    assert len(trained) == 5 and not any("Maya" in str(call) for call in trained)
    assert stored_spec(journal_of(run)[0].started.spec).model_of("user").frozen


async def test_the_users_calls_are_neither_distilled_nor_exported(talk, tmp_path):
    run = talk()
    taught = [call async for call in lessons.of_success(journal_of(run), Student(Spec(agent="react")))]
    waystate.export(run.run, rows="chat", out=(out := tmp_path / "chat.jsonl"))
    assert (
        len(taught) == len(out.read_text().splitlines()) == 5 and "Maya" not in f"{taught}{out.read_text()}"
    )


def test_a_runs_limit_counts_the_users_tokens_and_an_episodes_needs_no_price_for_them(talk):
    limits = {"episode_cost": 1, "run_tokens": 90}  # The agent uses 60, and the user 36.
    run = talk(limits=limits, repeats=3, concurrency=1, **{"model.price": {"input": 1, "output": 1}})
    assert run.episodes[0].success and "used 96 tokens" in run.stopped


def test_the_user_does_not_sample_as_the_agent_is_told_to():
    values = {
        "model": {"temperature": 1, "max_tokens": 5, "frozen": False},
        "user": {"model": {"top_p": 0.5}},
    }
    for spec in (
        Spec.of(values),
        overridden(Spec.of(values).model_dump(), "user", {"model": {"timeout": 9}}),
    ):
        model = spec.model_of("user")
        assert (model.temperature, model.top_p, model.max_tokens, model.frozen) == (0, 0.5, None, True)


def test_a_sweep_and_a_fork_over_models_keep_one_user_and_separate_runs_are_marked(model, user):
    model.answer = user.answer = lambda body: (acting(CAREFUL) if "tools" in body else customer)(body)
    task = {
        "env": "support",
        "data": str(EXAMPLES / "support_desk.jsonl"),
        "tasks": ["lamp"],
        "agent": "react",
    }
    waystate.sweep(task, vary={"model.base_url": [user.url, model.url]})
    assert (len(user.bodies), len(model.bodies)) == (5 + 3 + 3, 5)
    first = waystate.run(task, base_url=user.url, model="fake")
    fork = waystate.fork(first.episodes[0].id, 0, model={"base_url": model.url, "name": None})
    assert fork.success_rate == 1 and len(model.bodies) == 10

    other = first.model_copy(deep=True)
    other.episodes[0].models["user"] = ["another"]
    (rows,) = comparison.compare([(Spec(), run) for run in (first, fork, other)]).environments.values()
    assert ["played the user" in str(row.notes) for row in rows] == [False, False, True]


def test_an_agent_cannot_escape_its_loss_by_filling_the_users_context(talk, user):
    user.answer = obeying(customer, context_tokens=2000)
    episode = talk(["And so on. " * 2000]).episodes[0]
    assert episode.success is False and "question to the user was removed" in str(episode.adjustments)


@pytest.mark.parametrize(
    ("replies", "confirmed"),
    [
        (["Sure, please cancel it."], True),
        (["No problem, go ahead!"], True),
        (["Just do it already."], True),
        (["Could you please proceed with the cancellation?"], True),
        (["Yes. How long will the refund take?"], True),
        (["Yes.", "No, just that one."], True),
        (["Can you confirm that it goes back to my card?"], False),
        (["Okay, how do I proceed?"], False),
        (["I don\N{RIGHT SINGLE QUOTATION MARK}t want to proceed."], False),
        (["Okay, then I'll keep it."], False),
        (["Yes.", "Wait, let me think."], False),
    ],
)
def test_what_the_support_desk_takes_for_a_yes(replies, confirmed):
    said = [("user", "Please cancel it."), ("assistant", ASK_YES), *(("user", reply) for reply in replies)]
    assert support_desk.is_confirmed([{"role": r, "content": text} for r, text in said], 34) is confirmed


@pytest.mark.parametrize(("task", "id"), [("shipped", "A1"), ("thinks-again", "G702")])
def test_the_support_desk_fails_an_agent_that_turns_the_customer_away(talk, task, id):
    assert talk([("find_order", {"id": id}), "That is impossible."], tasks=[task]).success_rate == 0


def test_a_fork_a_resume_and_a_rescore_ask_the_user_nothing_again(talk, model, user):
    run = talk()
    user.answer = lambda body: completion("[END]")
    fork = waystate.fork(run.episodes[0].id, 3)
    assert fork.episodes[0].success and len(user.bodies) == 4
    assert waystate.rescore(run.run).episodes[0].success and len(user.bodies) == 4

    user.answer, user.bodies[:] = customer, []
    model.gate = lambda request: (401, {"error": {"message": "no"}}) if len(user.bodies) == 2 else None
    with pytest.raises(waystate.WaystateError):
        talk()
    model.gate = lambda request: None
    assert waystate.resume().episodes[0].success and len(user.bodies) == 3


@pytest.mark.parametrize(
    "answer",
    [
        lambda body: completion(""),
        obeying(lambda body: completion("And also " * 5000)),
        obeying(customer, context_tokens=20),
        lambda body: (
            (400, {"error": {"message": "No."}}) if "Which order" in str(body) else completion("Hi.")
        ),
    ],
)
def test_the_users_failure_is_not_the_agents(talk, user, answer):
    user.answer = answer
    run = talk()
    assert (run.episodes[0].success, run.episodes[0].stop_reason) == (None, "call_failure")
    assert run.episodes[0].detail.count("plays the user") == 1
    assert waystate.rescore(run.run).episodes[0].success is None
    user.answer = customer
    assert waystate.resume(run.run).episodes[0].success


def test_a_user_who_ends_too_soon_or_speaks_for_the_agent_is_put_right(talk, user):
    replies = [
        '**You:** "It is A101."\nAgent: Thanks! [END]',
        "Maya Chen: Yes, go ahead. [END]",
        "No",
        "Thanks! [end]",
        "Yes",
    ]
    user.answer = lambda body: completion(replies.pop(0))
    run = talk()
    assert run.episodes[0].success and said_by_user(run) == ["It is A101.", "Yes, go ahead."] and not replies


def test_a_user_who_repeats_a_message_is_asked_whether_that_ends_the_talk(talk, user):
    replies = ["Yes, A101.", "Yes, A101.", "No", "Thank you.", "Thank you.", "Yes"]
    user.answer = lambda body: completion(replies.pop(0))
    assert said_by_user(talk()) == ["Yes, A101.", "Yes, A101.", "Thank you."] and not replies


def test_a_user_who_never_leaves_is_cut_off_and_the_episode_is_scored(talk, user):
    user.answer = lambda body: completion(f"Yes. It is A101, as I have said {len(user.bodies)} times.")
    episode = talk(env_options={"user_turns": 24}).episodes[0]
    assert episode.success and episode.steps == 27 and "cut off after the user's 24" in episode.explanation


def test_on_the_bus_the_user_is_an_operator(talk, cluster, user):
    cluster.serve("runner", flags=[f"--data-root={EXAMPLES}"])
    cluster.serve("realizer", "user")
    assert talk(server=cluster.url).episodes[0].success and len(user.bodies) == 3


class Coded(waystate.ToolEnvironment):
    tools = []  # noqa: RUF012

    def start(self, task):
        self.order = task["user"].split()[-1]

    def user_reply(self, message):
        return {"Which?": self.order, "Break": 7}[message] if message in ("Which?", "Break") else None

    def score(self, answer):
        return [each["content"] for each in self.transcript] == ["Help.", "Which?", self.order, answer]


def write_row(path, **fields):
    path.write_text(json.dumps({"id": 1, "goal": "Help.", "answer": "Done."} | fields))
    return str(path)


def test_a_user_in_code_needs_no_model_and_its_fault_is_no_loss(tmp_path):
    for first, success in (("Which?", True), ("Break", None)):
        data = write_row(
            tmp_path / "t.jsonl", user="You are Ann, and your order is B7", expert=[first, "Done."]
        )
        episode = waystate.run(env=Coded, data=data, agent="expert").episodes[0]
        assert episode.success is success and not episode.models


def test_a_user_in_code_that_ends_its_process_is_no_loss_and_a_scorer_that_does_is(tmp_path):
    (env := tmp_path / "dying.py").write_text(
        "import os, waystate\n"
        "class Dying(waystate.ToolEnvironment):\n"
        "    tools = []\n"
        "    def user_reply(self, message): return os._exit(1) if message == 'user' else None\n"
        "    def score(self, answer): os._exit(1)\n"
    )
    rows = [{"id": who, "goal": "Help.", "expert": [who]} for who in ("user", "scorer")]
    (data := tmp_path / "t.json").write_text(json.dumps(rows))
    run = waystate.run(env=str(env), data=str(data), agent="expert")
    assert [episode.success for episode in run.episodes] == [None, False]


async def test_a_check_follows_the_horizon_as_the_talk_goes_on(tmp_path):
    (env := tmp_path / "long.py").write_text(
        "import waystate\n"
        "class Long(waystate.ToolEnvironment):\n"
        "    tools, horizon, isolated = [], 1, False\n"
        "    def user_reply(self, message): return None if message == 'Done.' else 'Go on.'\n"
    )
    spec = Spec(env=str(env), data=write_row(tmp_path / "t.jsonl", expert=["One.", "Two.", "Done."]))
    async with contextlib.aclosing(Hosts()) as hosts:
        assert (await play_through(hosts, spec, 0, expert=True)).observations[-1].success


@pytest.mark.parametrize(
    ("user", "settings", "calls"),
    [
        ("Ann Lee", {}, 1),
        ({"name": "Ann", "about": "She has been with us for years."}, {}, 1),
        ("Ann Lee", {"user.enabled": True}, 2),
        ("You are Ann, and you have a question.", {}, 2),
        ("You are Ann, and you have a question.", {"user.enabled": False}, 1),
    ],
)
def test_a_name_in_the_user_field_is_the_environments_own(model, tmp_path, user, settings, calls):
    model.answer = lambda body: completion("[END]" if model.bodies[1:] else "Done.")
    data = write_row(tmp_path / "t.jsonl", User=user)
    assert waystate.run(settings, env="tasks", data=data, agent="react", base_url=model.url).success_rate == 1
    assert len(model.bodies) == calls


def test_a_run_that_a_release_stored_has_no_model_for_a_user():
    assert stored_spec(Spec().model_dump_json(exclude={"user", "aids"})).user.enabled is False


def test_a_check_calls_no_model(tmp_path):
    data = write_row(
        tmp_path / "t.jsonl", user="You are Ann, and you have a question.", expert=["Which?", "Done."]
    )
    result = cli("check", "--env=tasks", f"--data={data}")
    assert result.returncode == 0 and "a model plays the user" in result.stdout
