import json

import pytest

import waystate
from fakes.model import arbitrary, completion
from harness.support import cli, cli_json, journal_of, of_kind
from waystate.benchmarks.worlds.world import World
from waystate.operators.dispatch import Dispatcher
from waystate.v1.operators_pb2 import DecideRequest

CORRIDOR = {
    "env": "corridor",
    **{f"{operator}.implementation": "corridor" for operator in ("proposer", "realizer", "replanner")},
    "validator.implementation": "literal",
}


def test_a_probe_finds_the_key_moved_and_the_revocation_saves_the_walk():
    probing = waystate.run(CORRIDOR, probe={"policy": "envprobe"})
    events = journal_of(probing)
    story = [
        kind for event in events if (kind := event.WhichOneof("kind")) in ("probed", "revoked", "replanned")
    ]
    assert story[:3] == ["probed", "revoked", "replanned"]
    assert (of_kind(events, "probed")[0].value, of_kind(events, "revoked")[0].fields) == ("stable", ["key"])
    assert "✗ revoked: The key is in the hall." in waystate.show(probing.episodes[0].id)

    unprobed = waystate.run(CORRIDOR).episodes[0]
    assert probing.episodes[0].success and probing.episodes[0].steps < unprobed.steps
    assert not waystate.run(CORRIDOR, horizon=10).episodes[0].success
    assert waystate.run(CORRIDOR, horizon=10, probe={"policy": "envprobe"}).episodes[0].success


@pytest.mark.parametrize(("policy", "reaches"), [("uncertainty", True), ("blind", False)])
def test_a_probes_answer_reaches_the_next_realize_prompt(model, policy, reaches):
    events = journal_of(
        waystate.run(env="objects:S2", base_url=model.url, horizon=8, probe={"policy": policy})
    )
    at = next(index for index, event in enumerate(events) if event.HasField("probed"))
    before, after = (
        next(event for event in side if event.HasField("realized")).origin.calls[0].messages[-1].content
        for side in (reversed(events[:at]), events[at:])
    )
    line = f"\n{events[at].probed.field}: {events[at].probed.value}"
    assert line not in before and (line in after) == reaches


@pytest.mark.parametrize("env", ["objects:S2", "graph:S2", "tools:S2"])
@pytest.mark.parametrize(
    "policy", ["random", "periodic", "uncertainty", "envprobe", "value", "judge", "oracle"]
)
def test_only_oracles_and_scorers_can_reach_gold(monkeypatch, model, env, policy):
    """With gold replaced by nonsense, every request is the same, except the oracle's."""

    def requests():
        seen, call = [], Dispatcher.call
        with monkeypatch.context() as patch:
            patch.setattr(
                Dispatcher,
                "call",
                lambda self, request, spec: seen.append(request) or call(self, request, spec),
            )
            runs = [
                waystate.run(env=env, agent=agent, base_url=model.url, horizon=8, probe={"policy": policy})
                for agent in ("sdp", "scripted")
            ]
        for request in seen:
            request.call.ClearField("id")
        return seen, [run.episodes[0].belief_accuracy for run in runs]

    honest, accuracy = requests()
    monkeypatch.setattr(World, "gold", lambda self: [(field, "nonsense") for field in self.fields.values()])
    poisoned, no_accuracy = requests()
    assert honest and min(accuracy) > 0 and no_accuracy == [0, 0]
    assert (honest == poisoned) == (policy != "oracle")
    assert any(request.wrong for request in honest if isinstance(request, DecideRequest)) == (
        policy == "oracle"
    )


def test_the_judge_probes_the_field_that_the_model_names(model):
    def answer(body):
        choices = body["structured_outputs"]["choice"]
        return completion(choices[-1]) if choices[0] == "none" else arbitrary(body)

    model.answer = answer
    run = waystate.run(env="objects:S2", agent="scripted", base_url=model.url, probe={"policy": "judge"})
    assert of_kind(journal_of(run), "probed")[0].field == model.bodies[0]["structured_outputs"]["choice"][-1]
    assert run.episodes[0].probes == 30 // 4


@pytest.mark.slow
def test_the_control_holds_and_report_repeats_the_sweep(tmp_path):
    flags = [
        "--agent=scripted",
        "--episodes=150",
        "--vary=env=objects:S2,tools:S2",
        f"--plot={tmp_path}/plot.png",
    ]
    swept = cli_json("sweep", *flags, "--vary=probe.policy=blind,none,envprobe")
    for blind, none, envprobe in swept["environments"].values():
        assert [row["label"] for row in (blind, none, envprobe)] == ["blind", "none", "envprobe"]
        assert blind["means"]["useful_probe_rate"] == 0
        assert none["differences"]["belief_accuracy"]["high"] > 0
        assert envprobe["differences"]["belief_accuracy"]["low"] > 0
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    runs = [row["run"] for rows in swept["environments"].values() for row in rows]
    reported = json.loads(cli("report", *runs, "--json").stdout)
    assert reported | {"analyses": {}} == swept and list(reported["analyses"]) == runs
    assert runs[-1] in cli("report", *runs).stdout
