"""Whole episodes through a strict mock of each provider."""

import contextlib
import dataclasses

import pytest

import waystate
from fakes import providers as mocks
from fakes.model import calling
from harness.support import cli, journal_of
from waystate.errors import ModelFailure
from waystate.model import providers
from waystate.model.client import ModelClient
from waystate.spec.sections import ModelSpec
from waystate.v1.origin_pb2 import ChatMessage

HOSTED = {
    "OpenAI": mocks.OpenAi,
    "Anthropic": mocks.Anthropic,
    "Gemini": mocks.Gemini,
    "Mistral": mocks.Mistral,
}


@pytest.fixture
def start(monkeypatch):
    monkeypatch.setenv("WAYSTATE_API_KEY", mocks.KEY)
    with contextlib.ExitStack() as stack:

        def start(kind):
            stack.callback((server := stack.enter_context(kind())).shutdown)
            return server

        yield start


def run(server, **settings):
    return waystate.run({"env": "gate", "model.name": "fake", "model.base_url": server.url} | settings)


def calls_of(result):
    return [call for event in journal_of(result) for call in event.origin.calls]


@pytest.mark.parametrize("kind", mocks.MOCKS)
def test_sdp_wins_with_no_setting_but_the_url_the_name_and_the_key(start, kind):
    result = run(start(kind))
    (episode,) = result.episodes
    assert (episode.success, episode.steps, episode.certified) == (True, 2, 2)
    assert episode.models["realizer"] == ["fake (fake-2026-01-01)"]
    shows_thinking = kind not in (mocks.OpenAi, mocks.Azure, mocks.Anthropic, mocks.Gemini, mocks.Vllm)
    for call in calls_of(result):
        assert call.thinking == (mocks.THOUGHT if shows_thinking else "")
        assert "let me see" not in call.reply


@pytest.mark.parametrize("kind", mocks.MOCKS)
async def test_a_stop_string_ends_the_reply_and_not_the_thinking(start, kind):
    question = [ChatMessage(role="user", content="Claim: The latch is up.")]
    async with contextlib.aclosing(ModelClient(start(kind).url)) as client:
        reply = await client.chat(ModelSpec(name="fake"), question, seed=0, max_tokens=400, stop=["\n"])
    assert reply.call.reply == "up"


@pytest.mark.parametrize("name", HOSTED)
def test_a_provider_that_is_known_by_its_host_refuses_only_what_depends_on_the_model(
    start, monkeypatch, name
):
    (row,) = (row for row in providers.PROVIDERS if row.name == name)
    assert providers.by_url(f"https://{row.hosts[0]}/v1") is row
    assert providers.by_url(f"https://not{row.hosts[0]}/v1") is providers.OTHER
    monkeypatch.setattr(providers, "PROVIDERS", [dataclasses.replace(row, hosts=("127.0.0.1",))])
    server = start(HOSTED[name])
    assert run(server, **{"model.temperature": 1}).episodes[0].success
    assert len(server.refused) == (name in ("OpenAI", "Gemini"))
    assert all("logprobs" in str(refusal) for refusal in server.refused)


@pytest.mark.parametrize("kind", [kind for kind in mocks.MOCKS if kind.overflow])
def test_each_wording_of_an_overflow_is_a_loss_of_that_episode(start, kind):
    server = start(kind)
    answer = server.answer
    server.answer = lambda body: kind.overflow if "Field 0." in str(body) else answer(body)
    episodes = run(server, agent="react", episodes=2, concurrency=1).episodes
    assert [(e.stop_reason, e.success) for e in episodes] == [
        ("context_overflow", False),
        ("environment_done", True),
    ]


@pytest.mark.parametrize("kind", [mocks.OpenAi, mocks.Anthropic, mocks.Gemini])
def test_a_wrong_key_is_named_before_any_episode(start, monkeypatch, kind):
    server = start(kind)
    monkeypatch.setenv("WAYSTATE_API_KEY", "sk-of-another")
    with pytest.raises(ModelFailure, match=r"refused the API key.*set WAYSTATE_API_KEY"):
        run(server)
    assert waystate.status().runs == []


def test_each_refusal_is_met_once_and_what_it_changed_is_reported(start):
    server = start(mocks.OpenAi)
    result = run(server, episodes=3, concurrency=1)
    assert len(server.refused) == 3  # max_tokens, temperature and logprobs.
    shown = " ".join(waystate.show(result.run).split())
    assert "model.temperature was not sent" in shown and "the model thinks" in shown


def test_a_reply_that_thinking_cut_short_is_paid_for(start):
    server = start(mocks.Gemini)
    (episode,) = run(server).episodes
    answered = len(server.bodies) - len(server.refused)
    assert episode.thinking_tokens == answered * mocks.THOUGHT_TOKENS
    assert episode.completion_tokens == answered * (mocks.THOUGHT_TOKENS + 3)


def test_thinking_that_uses_up_the_limit_is_a_loss_and_names_the_cure(start):
    result = run(start(mocks.Ollama), episodes=2, **{"model.max_tokens": 100})
    assert [(e.stop_reason, e.success) for e in result.episodes] == [("reply_limit", False)] * 2
    assert "raise model.max_tokens" in result.episodes[0].detail
    assert result.episodes[0].prompt_tokens == 50


def test_extra_body_adds_merges_and_removes_fields(start):
    extra = {"chat_template_kwargs": {"enable_thinking": True}, "top_k": 20, "seed": None}
    result = run(server := start(mocks.Vllm), **{"model.extra_body": extra})
    assert result.episodes[0].success and calls_of(result)[0].thinking == mocks.THOUGHT
    assert all(body["top_k"] == 20 and "seed" not in body for body in server.bodies)


def test_a_field_of_the_users_is_never_dropped_so_its_refusal_stops_the_run(start):
    with pytest.raises(ModelFailure, match="only the default"):
        run(start(mocks.OpenAi), episodes=20, concurrency=1, **{"model.extra_body.temperature": 0.5})
    assert [episode.stop_reason for episode in waystate.load().episodes] == ["model_failure"]


@pytest.mark.parametrize("kind", [mocks.Azure, mocks.LlamaCpp])
def test_doctor_says_what_works(start, kind):
    checks = waystate.doctor(base_url=start(kind).url, model="fake")
    found = {check.name.removeprefix("model: "): check for check in checks}
    assert found["text"].ok and found["usage"].ok and not found["token ids"].ok
    assert ("log-probabilities" in found["verdict"].detail) == (kind is mocks.LlamaCpp)
    assert "system prompt" in found["adjustments"].detail


@pytest.mark.parametrize("reply", [None, '[{"name": "read_clock", "arguments": {}}]', "It is noon."])
def test_doctor_says_whether_the_model_calls_a_tool(model, reply):
    model.answer = lambda _: mocks.reply({"content": reply}) if reply else calling(("read_clock", {}))
    (found,) = (check for check in waystate.doctor(base_url=model.url) if check.name == "model: tool call")
    assert found.ok == (reply is None) and ("native_tools" in found.detail) != found.ok


def test_doctor_tries_the_settings_that_it_is_given(start):
    said = cli("doctor", "--base-url", start(mocks.OpenAi).url, "--set", "model.extra_body.top_k=5")
    assert said.returncode == 1 and "Unknown parameter: 'top_k'" in said.stdout


def test_doctor_fails_for_a_server_that_lists_models_and_completes_nothing(model):
    model.answer = lambda body: mocks.error(402, "Insufficient credits")
    last = waystate.doctor(base_url=model.url)[-1]
    assert (last.ok, last.required) == (False, True) and "no credit" in last.detail
