"""The agents in deploy/examples/agents, each on its real framework."""

import contextlib
import json
import sys
from pathlib import Path

import pytest

import waystate
from fakes import providers
from fakes.model import calling, completion
from harness.support import journal_of, of_kind

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "deploy" / "examples"
AGENTS = sorted((EXAMPLES / "agents").glob("*.py"))
each_agent = pytest.mark.parametrize("file", AGENTS, ids=lambda file: file.stem)

CANCEL = ("cancel_order", {"id": "A103"})
TURNS = {
    "plain": [[("find_order", {"id": "A103"})], [CANCEL]],
    "parallel": [[("find_order", {"id": "A103"}), ("find_order", {"id": "A104"})], [CANCEL]],
    "failing": [[("find_order", {"id": "A999"})], [CANCEL]],
    "unknown": [[("erase_order", {"id": "A103"})], [CANCEL]],
    "malformed": [[("cancel_order", '{"id": "A1')], [CANCEL]],
}
"""The calls that the model makes in each turn, by the word that ends its goal."""


def clerk(conversation):
    messages = conversation["messages"]
    goal = next(message["content"] for message in messages if message["role"] == "user")
    turns = TURNS[goal.split()[-1]][sum(message["role"] == "assistant" for message in messages) :]
    return turns[0] if turns else "It is cancelled."


@pytest.fixture
def desk(model, tmp_path, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    model.answer = lambda body: completion(said) if isinstance(said := clerk(body), str) else calling(*said)
    task = json.loads((EXAMPLES / "desk.jsonl").read_text().splitlines()[1])

    def run(agent, *words, **settings):
        rows = [json.dumps(task | {"id": word, "goal": f"{task['goal']} {word}"}) for word in words]
        (data := tmp_path / "tasks.jsonl").write_text("\n".join(rows))
        given = {"env": str(EXAMPLES / "desk.py"), "data": str(data), "agent": agent, "base_url": model.url}
        return waystate.run(**given | settings)

    return run


def story(run):
    events = journal_of(run)
    return [(each.asked, each.answered) for each in of_kind(events, "called")], of_kind(events, "acted")


@each_agent
def test_it_wins_though_its_model_slips_and_a_fork_equals_its_parent(desk, model, file):
    run = desk(f"{file}:main", *TURNS, agent_options={"replay": "exact"})
    ends = {word: (e.success, e.steps, e.detail) for word, e in zip(TURNS, run.episodes, strict=True)}
    # LangGraph's usual graph takes a reply whose call it cannot read for the last one.
    lost = {"malformed": (False, 1, "")} if "langgraph" in file.stem else {}
    assert ends == dict.fromkeys(TURNS, (True, 3, "")) | lost
    parallel = next(body["messages"] for body in model.bodies if "Ravi" in str(body))
    assert [m["tool_call_id"] for m in parallel[3:5]] == [call["id"] for call in parallel[2]["tool_calls"]]
    assert ("Lena" in parallel[3]["content"], "Ravi" in parallel[4]["content"]) == (True, True)
    del model.bodies[:]
    fork = waystate.fork(run.episodes[0].id, at=2)
    assert (story(fork), len(model.bodies)) == (story(run), 1)


@each_agent
def test_it_runs_as_a_command(desk, file):
    (episode,) = desk(f"command:{sys.executable} {file}", "plain").episodes
    assert (episode.success, episode.answer) == (True, "It is cancelled.")


@pytest.mark.parametrize("kind", [providers.OpenAi, providers.Anthropic])
def test_a_strict_provider_takes_its_calls_and_gets_its_thinking_back(desk, kind, monkeypatch):
    monkeypatch.setenv("WAYSTATE_API_KEY", providers.KEY)
    with kind() as mock, contextlib.ExitStack() as stack:
        stack.callback(mock.shutdown)
        mock.mind, served = clerk, {"name": mock.model, "provider": mock.provider}
        agent = f"{EXAMPLES}/agents/with_openai_agents.py:main"
        run = desk(agent, "parallel", "unknown", base_url=mock.url, model=served)
    assert [episode.success for episode in run.episodes] == [True, True]
    # The SDK's settings suit its own default model, and ask this one not to think, which it must.
    assert all("effort" in str(refusal) for refusal in mock.refused)
    assert "the agent's reasoning effort was not sent" in run.episodes[0].adjustments
    assert all(("input" in body) == (kind is providers.OpenAi) for body in mock.bodies)
    turns = [m for m in mock.conversations[-1]["messages"] if m["role"] == "assistant"]
    assert [bool(turn["thinking"]) for turn in turns] == [True, True]


def test_episodes_that_are_forked_from_the_same_imports_share_no_key_and_no_chance(desk, tmp_path):
    (file := tmp_path / "all.py").write_text(
        "import os, random, uuid\n"
        "import agents, anthropic, langchain.mcp, langchain_openai, langgraph.graph, pydantic_ai.mcp\n"
        "from agents.models.openai_provider import OpenAIProvider\n"
        "from langchain_core.utils.uuid import uuid7\n"
        "from langgraph.checkpoint.base.id import uuid6\n"
        "from pydantic_ai.providers import openai\n"
        "def main(goal):\n"
        "    graph = langchain_openai.ChatOpenAI()\n"
        "    clients = [OpenAIProvider()._get_client(), graph.root_client, openai.OpenAIProvider().client]\n"
        "    for client in [*clients, anthropic.Anthropic()]:\n"
        "        assert client.api_key == goal.api_key and str(client.base_url)[:20] == goal.base_url[:20]\n"
        "    graph.invoke(str(goal))\n"
        "    drawn = [random.random(), uuid.uuid4(), uuid6(), uuid7(), agents.gen_trace_id(), goal.api_key]\n"
        "    return ' '.join(str(each)[-12:] for each in drawn)\n"
    )
    run = desk(f"{file}:main", "plain", "parallel", "unknown")
    drawn = [word for episode in run.episodes for word in episode.answer.split()]
    assert len(set(drawn)) == 18, run.episodes
