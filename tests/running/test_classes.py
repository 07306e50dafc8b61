"""Python for a notebook, where an environment or an operator is a class that no other process can import."""

import pytest

import waystate
from waystate.spec.files import settings_of
from waystate.v1.operators_pb2 import ReactResponse
from waystate.v1.world_pb2 import Fact, Observation, Task


def switch(fails=()):
    class Switch(waystate.Environment):
        def reset(self, seed):
            if seed in fails:
                raise OSError("no power")
            seen = Observation(
                text="Off.", actions=["press", "wait"], facts=[Fact(field="lamp", value="off")]
            )
            return Task(goal="It is on.", horizon=1), seen

        async def step(self, action):
            return Observation(text="Click.", done=True, success=action == "press")

    return Switch


class Eager(waystate.Operator):
    async def react(self, request):
        return ReactResponse(action="press")


class Idle(waystate.Operator):
    async def react(self, request):
        return ReactResponse(action="wait")


def test_a_run_of_classes_is_resumed_with_a_mended_one():
    run = waystate.run({"realizer.implementation": Eager}, env=switch(fails=[1]), agent="react", episodes=2)
    assert [e.success for e in run.episodes] == [True, None]
    with pytest.raises(waystate.BadInput, match="pass it again"):
        waystate.resume()
    assert [e.success for e in waystate.resume(env=switch(), realizer=Eager).episodes] == [True, True]


def test_a_path_serves_wherever_its_text_would(tmp_path):
    files = [tmp_path / "a.jsonl", tmp_path / "b.jsonl"]
    for file in files:
        file.write_text(f'{{"id": "{file.stem}", "goal": "Say x.", "answer": "x", "expert": ["x"]}}')
    (preset := tmp_path / "mine.yaml").write_text("extends: expert")
    run = waystate.run(env="tasks", data=files[0], agent=preset)
    assert [(e.instance, e.success) for e in run.episodes] == [("a", True)]
    waystate.sweep({"env": "tasks", "agent": preset}, vary={"data": files})
    assert waystate.load().episodes[0].instance == "b"
    assert settings_of({"model": tmp_path}) == {"model.name": tmp_path}


def test_a_task_file_without_an_environment_is_pointed_to_the_one_that_plays_it(tmp_path):
    (file := tmp_path / "a.jsonl").write_text('{"id": "a", "goal": "Say x."}')
    with pytest.raises(waystate.BadInput, match="--env tasks"):
        waystate.run(data=file, agent="random")


def test_a_run_or_an_episode_serves_in_place_of_its_id(tmp_path):
    run = waystate.run(env="objects:S1", agent="random", horizon=2)
    (episode,) = run.episodes
    assert waystate.fork(episode, 1).id != run.id
    assert waystate.load(run).id == run.id and waystate.export(run, tmp_path / "out.csv") == 1
    assert waystate.analyse(run) == waystate.analyse(run.id) and waystate.show(run) == waystate.show(run.id)
    assert waystate.explain(episode) == waystate.explain(waystate.events(episode))
    with pytest.raises(waystate.BadInput, match="expected a run, an episode or the id of one, not 0"):
        waystate.show(0)


def test_a_sweep_varies_classes_like_any_setting():
    report = waystate.sweep(
        {"agent": "react", "episodes": 3}, env=switch(), vary={"realizer": [Idle, Eager]}, jobs=2
    )
    ((idle, eager),) = report.environments.values()
    assert (idle.means["success"], eager.differences["success"].mean) == (0, 1) and "eager" in eager.label


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"env": Eager}, "env cannot be the class Eager"),
        ({"horizon": switch()}, "horizon cannot be"),
        ({"env": switch(), "server": "nats://127.0.0.1:1"}, "cannot be sent to the bus"),
        ({"vary": {"env": [switch(), switch()]}}, "both named Switch"),
    ],
)
def test_a_class_in_the_wrong_place_is_refused(settings, said):
    with pytest.raises(waystate.BadInput, match=said):
        waystate.sweep(**{"vary": {"seed": [0]}} | settings)


def test_a_class_is_trained_on_and_the_training_resumed(training_settings):
    small = {"train.updates": 1, "train.rollouts": 4}
    first = waystate.train(training_settings | small, env=switch())
    assert first.before in (0, 1) and list(first.curves["loss"]) == [1]
    again = waystate.train(resume=first.adapter.removesuffix("/final"), env=switch(), train={"updates": 2})
    assert again.adapter == first.adapter and list(again.curves["loss"]) == [1, 2]
