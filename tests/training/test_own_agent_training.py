"""Training an own agent with the real server and learner, and serving the result to it directly."""

import asyncio
import json
import urllib.error

import pytest
import testing_agents
import transformers

import waystate
from harness.support import cli, cli_json, journal_of
from waystate.agent import threads
from waystate.errors import BadInput
from waystate.journal.files import FileJournal
from waystate.local.stores import open_stores
from waystate.model import tool_use
from waystate.model.chat_template import ChatTemplate
from waystate.running.progress import Progress
from waystate.spec.files import layered
from waystate.system import processes
from waystate.training.checkpoints import Checkpoint, Checkpoints
from waystate.training.distillation import teaching
from waystate.training.settings import Training
from waystate_coordinator.local import train

pytestmark = pytest.mark.slow

TASK = {"id": "t", "goal": "Count to 1.", "count": 1, "expert": [{"name": "add", "arguments": {"n": 1}}, "1"]}


@pytest.fixture
def settings(training_settings, tmp_path):
    (data := tmp_path / "tasks.jsonl").write_text(json.dumps(TASK))
    own = {"env": "tally", "data": str(data), "agent": f"{testing_agents.__file__}:briefed"}
    sizes = {"updates": 2, "rollouts": 2, "staleness": 0, "evaluation": {"episodes": 0}}
    return layered(
        training_settings, own, {"model.max_tokens": 3, "agent_options.trained": "exact", "train": sizes}
    )


async def trained(home, settings, **changes):
    checkpoint = Checkpoint(training=Training.of(layered(settings, changes)))
    await train(checkpoint, Checkpoints(home / "run"), Progress())
    return {name: list(curve.values()) for name, curve in checkpoint.curves.items()}


async def test_the_learner_scores_the_chosen_calls_as_the_server_did_and_the_rest_are_frozen(
    home, settings, tiny_model, tmp_path
):
    (env := tmp_path / "env.py").write_text(
        "import testing_tally\n"
        "class Env(testing_tally.Tally):\n"
        "    def score_reply(self, messages):\n"
        "        return len(messages[-1]['content']) / 100\n"
    )
    curves = await trained(home, settings, env=str(env), **{"strategy.enabled": True})
    assert curves["ratio"] == pytest.approx([1, 1], abs=1e-3) and curves["responses"] == [2 + 4] * 2
    assert min(curves["gradient_norm"]) > 0 and curves["success"] == [0, 0]
    events = journal_of(waystate.load((await FileJournal().runs())[-1]), -1)
    brief, acting = (event.origin.calls[0] for event in events if event.HasField("called"))
    assert brief.model == tiny_model[0] and not brief.HasField("tokens") and acting.tokens.policy_version == 1
    assert events[0].started.strategy.text in acting.messages[0].content and events[-2].HasField("judged")


async def test_a_choice_that_matches_no_call_stops_training_before_any_update(home, settings):
    with pytest.raises(BadInput, match=r"trained matches none .* model 'briefer', system 'You brief\.'"):
        await trained(home, settings, **{"agent_options.trained": "typo", "train.strategies": 1})
    assert Checkpoints(home / "run").versions() == [0]


async def test_a_lessons_prompt_is_that_of_training_and_of_direct_serving(settings, tiny_model):
    played = {key: value for key, value in settings.items() if key != "train"}
    template = ChatTemplate(transformers.AutoTokenizer.from_pretrained(tiny_model[0]))
    run = await waystate.run_async(**layered(played, {"expert.labels": True, "model.record_tokens": True}))
    async with open_stores(None) as stores:
        (lesson,) = await teaching.of_runs(stores, [run.run], Training.of(settings), None)
        by_expert = await waystate.run_async(**played, expert={"share": 1})
        later = (await teaching.of_runs(stores, [by_expert.run], Training.of(settings), None))[-1]
    sampled = [event for event in journal_of(run) if event.HasField("called")][-1].origin.calls[0].tokens
    assert template.prompt(lesson.messages, lesson.tools) == sampled.prompt_ids

    asked = threads.calls_of(journal_of(by_expert))[-1].asked
    body = {"model": tiny_model[0], "max_tokens": 1, "tools": tool_use.declared(asked.tools)}
    body |= {"messages": list(map(tool_use.sent, asked.messages))}
    body |= {"response_format": json.loads(asked.controls.response_format)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENAI_API_KEY", "none")
        usage = testing_agents.post(f"{tiny_model[1]}/chat/completions", body)["usage"]
    assert usage["prompt_tokens"] == len(template.prompt(later.messages, later.tools))


def test_an_adapter_from_the_agents_stored_run_answers_it_under_any_name(
    settings, tiny_model, tmp_path, monkeypatch
):
    played = {key: value for key, value in settings.items() if key != "train"}
    assert waystate.run(**played, expert={"share": 1}).success_rate == 1
    done = cli_json("distill", "last", "--model", tiny_model[0], "--epochs=1")
    assert done["calls"] == 2
    assert "nothing to resume" in cli("distill", "--resume", f"{done['adapter']}/..").stderr

    monkeypatch.setenv("OPENAI_API_KEY", "none")
    flags, log = ["model", f"--model={done['adapter']}", "--threads=1"], tmp_path / "log"
    with processes.spawn(flags, log, tied=True) as process:
        url = asyncio.run(processes.ready("model", process, log))[0]

        def answering(name, system):
            body = {"model": name, "max_tokens": 1, "messages": [{"role": "system", "content": system}]}
            return testing_agents.post(f"{url}/chat/completions", body)["model"]

        try:
            assert answering("gpt-5", "Be exact.") == answering(tiny_model[0], "Be exact.") == done["adapter"]
            assert answering("gpt-5", "You brief.") == f"{tiny_model[0]}:frozen"
            with pytest.raises(urllib.error.HTTPError, match="404") as missing:
                answering("waystate-run-v3", "Be exact.")
            missing.value.close()
        finally:
            process.kill()
