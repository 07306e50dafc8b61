"""Each source of lessons for an own agent. None of these tests needs a learner."""

import json

import pytest
import testing_agents
from testing_tally import counting

import waystate
from fakes.model import completion
from harness.support import journal_of, of_kind
from waystate.errors import BadInput
from waystate.local.stores import open_stores
from waystate.running.progress import Progress
from waystate.spec.files import layered
from waystate.training import launch
from waystate.training.checkpoints import Checkpoint, Checkpoints
from waystate.training.distillation import rounds, teaching
from waystate.training.settings import Training

ADD = {"name": "add", "arguments": {"n": 1}}


def named(agent):
    return f"{testing_agents.__file__}:{agent}"


@pytest.fixture
def play(model, tmp_path):
    model.answer = counting
    row = {"id": "t", "goal": "Count to 3.", "count": 3, "expert": [[ADD, ADD], ADD, "It is 3."]}
    (data := tmp_path / "tasks.jsonl").write_text(json.dumps(row))

    async def run(agent, **settings):
        given = {"env": "tally", "data": str(data), "base_url": model.url}
        return await waystate.run_async(agent=agent if agent == "react" else named(agent), **given | settings)

    return run


async def lessons_of(run, agent, **settings):
    training = Training.of(layered({"agent": agent if agent == "react" else named(agent)}, settings))
    async with open_stores(None) as stores, teaching.teacher_serving(training, Progress()) as operators:
        return await teaching.of_runs(stores, [run.run], training, operators)


def replies(lessons):
    return [lesson.reply or len(lesson.tool_calls) for lesson in lessons]


async def test_a_won_run_teaches_the_calls_that_are_chosen_with_their_whole_prompts(play):
    run = await play("fan_out")
    assert len(await lessons_of(run, "fan_out")) > 8
    lessons = await lessons_of(run, "fan_out", agent_options={"trained": "auditor"})
    assert replies(lessons) == [1, 1, 1, "The total is 3."]
    assert [len(lesson.messages) for lesson in lessons] == [2, 4, 6, 8] and lessons[-1].tools[0].name == "add"
    with pytest.raises(BadInput, match=r"trained matches none .* model 'its-own', system 'You lead\.'"):
        await lessons_of(run, "fan_out", agent_options={"trained": "typo"})
    assert replies(await lessons_of(run, "react")) == [1, 1, 1, "The total is 3."]


async def test_the_run_of_another_agent_cannot_teach_it(play):
    with pytest.raises(BadInput, match="must be played by that agent"):
        await lessons_of(await play("react"), "loop")


async def test_an_expert_plays_through_the_agent_and_leaves_a_call_without_tools_to_the_model(play, model):
    run = await play("briefed", expert={"share": 1})
    assert run.success_rate == 1 and len(model.bodies) == 1
    assert not of_kind(journal_of(run), "called")[0].answered.reply.tool_calls
    lessons = await lessons_of(run, "briefed")
    assert replies(lessons) == [2, 1, "It is 3."]
    assert all('"integer"' in lesson.messages[0].content for lesson in lessons)


async def test_an_expert_labels_the_models_calls_until_they_leave_its_list(play, model):
    run = await play("loop", expert={"labels": True})
    assert replies(await lessons_of(run, "loop")) == [2, 1, 1, "It is 3."]
    model.answer = lambda body: completion("No idea.")
    assert replies(await lessons_of(await play("loop", expert={"labels": True}), "loop")) == [2]


async def test_a_teacher_answers_each_call_of_a_lost_episode(play, model):
    model.answer = lambda body: completion("No idea.")
    run = await play("loop")
    with pytest.raises(BadInput, match="no successful episode"):
        await lessons_of(run, "loop")
    model.answer = counting
    teacher = {"train.distill.teacher": {"base_url": model.url, "max_tokens": 99}}
    assert replies(await lessons_of(run, "loop", **teacher)) == [1]
    assert model.bodies[-1]["messages"] == model.bodies[0]["messages"]


@pytest.mark.parametrize(("env", "share"), [("tally", 1), ("objects:S1", 0.6)])
def test_the_agent_itself_plays_the_wandering_round(env, share, tmp_path):
    spec = rounds._player(Training.of({"env": env, "agent": named("loop")}), 0, tmp_path)[1]
    assert (spec.agent, spec.expert.share, spec.agent_options.sampling) == (named("loop"), share, "run")


async def test_a_checkpoints_agent_is_started_only_once_the_user_has_named_it(tmp_path):
    values = {"env": "tally", "agent": "command:true"}
    Checkpoints(folder := tmp_path / "theirs").commit(Checkpoint(training=Training.of(values)), print)
    with pytest.raises(BadInput, match="which you have not run here"):
        await launch.prepare({}, resume=folder, server=None)
    await launch.prepare(values, resume=None, server=None)
    await launch.prepare({}, resume=folder, server=None)
