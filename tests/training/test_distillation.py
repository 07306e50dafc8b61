"""Labels, lessons and compact prompts. Only the last test needs a learner."""

import json
import re
from pathlib import Path

import pytest

import waystate
from fakes.model import completion
from harness.support import cli_json, journal_of, of_kind
from waystate.aids import focus
from waystate.local.stores import open_stores
from waystate.running.progress import Progress
from waystate.spec.files import layered
from waystate.training.distillation import teaching
from waystate.training.settings import Training
from waystate.v1.world_pb2 import Belief, Fact, Field, Observation, Task


class Corridor(waystate.Environment):
    """The door is two steps to the east."""

    isolated = False

    def reset(self, seed):
        self.place = 0
        return Task(goal="You are outside.", horizon=6), self.step("wait")

    def step(self, action):
        self.place += {"east": 1, "west": -1, "wait": 0}[action]
        won = self.place == 2
        facts = [Fact(field="place", value=str(self.place))]
        actions = ["east", "west", "wait"]
        return Observation(
            text=f"At {self.place}.", actions=actions, facts=facts, done=won, success=won, score=won
        )

    def expert(self):
        return "east"

    def expert_plan(self):
        return [f"You are at {place}." for place in range(max(self.place, 0) + 1, 3)]

    def expert_strategy(self):
        return "SECRET: head east."


class Script(Corridor):
    expert_recovers = False


async def lessons_of(run, **settings):
    training = Training.of(layered({}, settings))
    async with open_stores(None) as stores, teaching.teacher_serving(training, Progress()) as operators:
        return await teaching.of_runs(stores, [run.run], training, operators)


def going_west(body):
    return completion("west")


async def test_a_lost_episode_is_labelled_in_every_state_and_the_agent_sees_no_label(model):
    model.answer = going_west
    run = await waystate.run_async(
        env=Corridor, agent="strata", mask=False, expert={"labels": True}, base_url=model.url
    )
    assert run.success_rate == 0 and not run.episodes[0].expert and "SECRET" not in json.dumps(model.bodies)
    lessons = await lessons_of(run, agent="react", compact=True)
    assert [(lesson.messages[-1].content, lesson.reply) for lesson in lessons] == [
        (f"place: {-step}", "east") for step in range(7)
    ]
    assert lessons[0].messages[0].content == "You are outside."
    assert list(lessons[0].tokens.choices) == ["east", "west", "wait"]


async def test_an_expert_that_reads_out_a_list_labels_nothing_off_its_path(model):
    model.answer = going_west
    run = await waystate.run_async(env=Script, agent="react", expert={"labels": True}, base_url=model.url)
    assert len(of_kind(journal_of(run), "advised")) == 1


def test_the_expert_takes_its_share_of_the_steps_and_the_score_is_marked(model):
    model.answer = lambda body: completion("wait")
    settings = {"env": Corridor, "agent": "react", "mask": False, "horizon": 50, "base_url": model.url}
    run = waystate.run(**settings, episodes=40, expert={"share": 0.25})
    assert run.success_rate == 1 and all(episode.expert for episode in run.episodes)
    assert 6 < sum(episode.steps for episode in run.episodes) / 40 < 10
    with pytest.raises(waystate.BadInput, match="no `expert` method"):
        waystate.run(env="reader", agent="random", expert={"labels": True})


async def test_an_expert_teaches_the_strategist_and_each_role_of_a_planning_agent():
    run = await waystate.run_async(env=Corridor, agent="random", seed=4, expert={"share": 0.5})
    assert [acted.action for acted in of_kind(journal_of(run), "acted")] == ["west", "east", "east", "east"]
    lessons = await lessons_of(run, agent="full", compact=True)
    replies = [lesson.reply for lesson in lessons]
    assert replies[:2] == ["SECRET: head east.", "You are at 1.\nYou are at 2."]
    assert replies[2:] == ["east", "No", "east", "No", "east", "Yes", "east", "Yes"]
    assert lessons[5].messages[-1].content.endswith("At 0.\nDoes the text state this: You are at 1.")
    assert lessons[8].messages[-1].content == "place: 1\nTarget: You are at 2."


async def test_a_larger_model_labels_the_students_states_from_its_own_prompts(model):
    model.answer = going_west
    student = {"agent": "strata", "compact": True, "mask": False}
    run = await waystate.run_async(env=Corridor, horizon=2, base_url=model.url, **student)
    asked = len(model.bodies)
    model.answer = lambda body: completion("east" if "structured_outputs" in body else "Try the east.")
    teacher = {"train.distill.teacher": {"base_url": model.url, "temperature": 0.5}}
    lessons = await lessons_of(run, **student, **teacher)
    assert [lesson.reply for lesson in lessons] == ["Try the east.", "east", "east"]
    assert lessons[2].messages[-1].content == "> west\nAt -1.\nplace: -1"
    assert "Actions: east | west | wait" in model.bodies[-1]["messages"][-1]["content"]
    assert "Actions:" not in json.dumps(model.bodies[:asked])


@pytest.mark.parametrize(("untold", "strategies"), [("borrowed", 1), ("none", 2)])
async def test_a_warm_start_can_serve_agents_with_and_without_a_strategy(untold, strategies):
    run = await waystate.run_async(env=Corridor, agent="random", seed=0, episodes=8, expert={"share": 1})
    student = {"agent": "strata", "compact": True, "beliefs": "none", "history": 0}
    lessons = await lessons_of(run, **student, **{"train.distill.untold": untold})
    acting = [lesson.messages for lesson in lessons if lesson.reply == "east"][1:]
    assert len({"SECRET" in system.content for system, _ in acting[2:]}) == strategies
    assert all(re.fullmatch(r"At \d\.", page.content) for _, page in acting)  # Only the present observation.


def test_a_compact_table_keeps_the_notes_and_what_bears_on_the_goal():
    def belief(name, value, kind="object", **field):
        return Belief(field=Field(id=name, kind=kind, **field), value=value)

    table = [
        belief("you are at", "drawer 2", "position", criticality=1),
        belief("not searched", "shelf", "", note=True),
        belief("pen 2", "desk 1"),
        belief("mug 1", "desk 1"),
        belief("drawer 1", "open"),
        belief("drawer 2", "closed"),
        *(belief(f"cabinet {number}", "open") for number in range(20)),
    ]
    kept = [belief.field.id for belief in focus.bearing_on("Put 2 mug in cabinet.", table)]
    assert kept[:3] == ["not searched", "mug 1", "drawer 2"] and kept[-1] == "you are at" and len(kept) == 8


@pytest.mark.slow
def test_rounds_teach_a_student_and_are_resumed(tiny_model):
    keys = "env=levers:red agent=react compact=true train.distill.episodes=4 train.distill.learning_rate=0.05"
    flags = [f"--set={key}" for key in keys.split()]
    first = cli_json(
        "distill", "--model", tiny_model[0], "--epochs=8", "--set=train.distill.rounds=1", *flags
    )
    folder = first["adapter"].removesuffix("/final")
    both = cli_json("distill", "--resume", folder, "--set=train.distill.rounds=2")
    assert (first["calls"], both["calls"]) == (4, 8) and both["losses"][0] == first["losses"][0]
    assert any(Path(folder, "tensorboard").iterdir())
    student = waystate.load("last")
    assert student.episodes[0].seed == 4 and student.episodes[0].prompt_tokens
    greedy = waystate.run(env="levers:red", agent="react", compact=True, model=both["adapter"], episodes=2)
    assert greedy.success_rate == 1 and both["losses"][1] < both["losses"][0]
