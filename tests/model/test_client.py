"""Model calls: odd replies, failing servers and overflow, through whole episodes."""

import itertools
import json
import threading

import pytest

import waystate
from fakes.model import arbitrary, completion
from harness.support import cli, journal_of, of_kind
from waystate.errors import ModelFailure
from waystate.serving.service import spare_port


def run(model, **settings):
    return waystate.run({"horizon": 4, "model.base_url": model.url} | settings)


def is_verdict(body):
    return "Does the text state" in body["messages"][-1]["content"]


@pytest.mark.parametrize("reply", [None, "<think>Yes, surely", "Perhaps so.", "-1", "99", '{"k": 99}'])
def test_an_odd_verdict_certifies_nothing_after_bounded_retries(model, reply):
    model.answer = lambda body: completion(reply) if is_verdict(body) else arbitrary(body)
    result = run(model)
    verdicts = of_kind(journal_of(result), "validated")
    assert verdicts and all(verdict.unreadable for verdict in verdicts)
    assert sum(map(is_verdict, model.bodies)) == 3 * len(verdicts)
    assert (result.episodes[0].certified, result.episodes[0].stop_reason) == (0, "horizon")


def test_no_readable_action_is_a_typed_ending_of_the_agents(model):
    model.answer = lambda body: completion(None)
    (episode,) = run(model, agent="react").episodes
    assert (episode.stop_reason, episode.success, len(model.bodies)) == ("no_action", False, 3)


def test_a_plain_server_gets_no_extension_and_its_prose_is_read(model):
    def chatty(body):
        action = body["messages"][-1]["content"].rpartition("Actions: ")[2].split(" | ")[0]
        return completion(f"<think>hm</think>I will go with {action}, I think.")

    model.owner, model.answer = "someone", chatty
    assert run(model, agent="react").episodes[0].valid_action_rate > 0
    assert not {"structured_outputs", "return_token_ids", "chat_template_kwargs"} & model.bodies[0].keys()


def test_transient_failures_are_retried_and_change_nothing(model):
    calm = of_kind(journal_of(run(model, agent="react")), "acted")
    faults = iter([(429, {}, {"Retry-After": "0"}), (503, {}), None, (500, {})])
    model.answer = lambda body: next(faults, None) or arbitrary(body)
    assert of_kind(journal_of(run(model, agent="react")), "acted") == calm


@pytest.mark.parametrize(
    ("status", "said", "calls"), [(401, "WAYSTATE_API_KEY", 1), (500, "HTTP 500: sorry", 5)]
)
@pytest.mark.slow
def test_a_failing_server_ends_the_run_early_and_scores_nothing(model, status, said, calls):
    model.answer = lambda body: (status, {"error": {"message": "sorry"}})
    with pytest.raises(ModelFailure, match=said):
        run(model, episodes=50, concurrency=1)
    assert len(model.bodies) == calls
    assert [(e.stop_reason, e.success) for e in waystate.load().episodes] == [("model_failure", None)]


@pytest.mark.slow
def test_a_refused_connection_and_a_wrong_name_are_named_before_any_episode(model):
    with pytest.raises(ModelFailure, match="cannot reach the model server"):
        waystate.run(base_url=f"http://127.0.0.1:{spare_port()}")
    with pytest.raises(waystate.BadInput, match=r"no model 'other' .* one of: fake"):
        waystate.run(base_url=model.url, model="other")
    assert waystate.status().runs == []


def test_a_name_that_a_plain_server_refuses_late_is_bad_input_in_every_episode(model):
    def refuse(body):
        everyone_has_asked.wait()
        return 404, {}

    everyone_has_asked = threading.Barrier(4, timeout=60)
    model.owner, model.answer = "someone", refuse
    with pytest.raises(waystate.BadInput, match="no model 'other'"):
        run(model, episodes=4, **{"model.name": "other"})
    assert {episode.stop_reason for episode in waystate.load().episodes} - {"cancelled"} == {"bad_input"}


@pytest.mark.slow
def test_a_server_that_has_worked_is_given_time_to_come_back(model):
    faults = iter([None, *[(503, {})] * 5])
    model.answer = lambda body: next(faults, None) or arbitrary(body)
    assert run(model, agent="react", horizon=2).episodes[0].steps == 2


def test_a_silent_server_meets_the_deadline(model):
    given_up = threading.Event()
    model.answer = lambda body: (given_up.wait(60), arbitrary(body))[1]
    with pytest.raises(ModelFailure, match=r"raise model\.timeout"):
        run(model, **{"model.timeout": 0.3})
    given_up.set()


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (400, {"message": "This model's maximum context length is 512 tokens.", "param": "input_tokens"}),
        (400, {"message": "The prompt is longer than the maximum model length of 512."}),
        (500, {"message": "too much", "type": "exceed_context_size_error"}),
        (400, {"message": "too much", "code": "context_length_exceeded"}),
    ],
)
def test_overflow_ends_only_that_episode_and_is_not_retried(model, status, error):
    calls = itertools.count()
    model.answer = lambda body: (status, {"error": error}) if next(calls) == 0 else arbitrary(body)
    first, second = run(model, agent="react", episodes=2, concurrency=1).episodes
    assert (first.stop_reason, first.success) == ("context_overflow", False)
    assert len(model.bodies) == 1 + second.steps > 1


def test_the_key_is_sent_but_never_stored_or_printed(model, home, monkeypatch):
    monkeypatch.setenv("WAYSTATE_API_KEY", key := "sk-0123456789")
    calls = itertools.count()
    model.answer = lambda body: arbitrary(body) if next(calls) < 3 else (400, {"error": f"bad key {key}"})
    result = cli("run", "--base-url", model.url)
    assert (result.returncode, model.headers[0]["Authorization"]) == (1, f"Bearer {key}")
    assert "bad key ***" in result.stderr and key not in result.stderr + result.stdout
    assert not any(key.encode() in path.read_bytes() for path in home.rglob("*") if path.is_file())


def test_an_action_that_does_nothing_gets_bounded_replanning_and_a_stop(model):
    model.answer = lambda body: completion("No") if is_verdict(body) else completion(f"wait {body['seed']}")
    (episode,) = run(model, env="bare", horizon=30).episodes
    assert (episode.replans, episode.steps, episode.stop_reason) == (2, 30, "horizon")


def test_the_realize_prompt_does_not_grow_with_the_steps_but_reacts_does(model):
    def sizes(agent):
        def never_wins(body):
            choices = body.get("structured_outputs", {}).get("choice", [""])
            harmless = [choice for choice in choices if not choice.startswith("pick_up")]
            return arbitrary(body | {"structured_outputs": {"choice": harmless}} if harmless[0] else body)

        model.answer = never_wins
        events = journal_of(run(model, agent=agent, horizon=120, mask=False))
        prompts = [event.origin.calls[0].messages for event in events if event.HasField("realized")]
        assert len(prompts) == 120
        return [sum(len(message.content) for message in prompt) for prompt in prompts]

    sdp, react = sizes("sdp"), sizes("react")
    assert max(sdp[30:]) <= max(sdp[:30]) + 60
    assert react[-1] > 3 * react[0]


def test_a_prompt_of_the_users_replaces_the_operators(model, tmp_path):
    (tmp_path / "mine.jinja").write_text("Towards {{ goal }}")
    run(model, agent="react", horizon=1, **{"realizer.prompts.react": str(tmp_path / "mine.jinja")})
    assert json.dumps(model.bodies[0]["messages"]).startswith(
        '[{"role": "user", "content": "Towards You hold'
    )
