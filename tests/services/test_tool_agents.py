"""Every preset in an environment with tools, through each way of sending tools to a server."""

import contextlib
import json
import re

import pytest

import waystate
from fakes.model import completion
from harness.support import journal_of, of_kind
from waystate.core import fold
from waystate.spec import Spec
from waystate.training.distillation.lessons import of_success
from waystate.training.distillation.student import Student

ASKS = ["What is the price of the kettle and of the lamp?", "Now sell the kettle."]


class Shop(waystate.ToolEnvironment):
    isolated = False

    def start(self, task):
        self.prices, self.sold = {"kettle": 42, "lamp": 17}, []

    @waystate.tool(read_only=True)
    def price(self, item: str) -> int:
        """Give an item's price. It is in euros."""
        return self.prices[item]

    @waystate.tool
    def sell(self, item: str) -> str:
        """Sell an item."""
        self.sold.append(item)
        return "It has gone."

    def score(self, answer):
        return self.sold == ["kettle"] and answer == 'Sold for "42".\nThank you.'


@pytest.fixture
def tasks(tmp_path):
    expert = [
        [{"name": "price", "arguments": {"item": "kettle"}}],
        "42",
        {"name": "sell", "arguments": {"item": "kettle"}},
        'Sold for "42".\nThank you.',
    ]
    (path := tmp_path / "tasks.jsonl").write_text(json.dumps({"id": "a", "goal": ASKS, "expert": expert}))
    return str(path)


def respond(body, thought, calls=(), answer=""):
    text = f"Thought: {thought}\n" if "Thought:" in body["messages"][0]["content"] else ""
    if not calls:
        asked_again = body["messages"][-1]["content"].startswith("If your thought")
        return completion(f"{text}Answer: {answer}" if text and not asked_again else answer)
    if "tools" not in body:
        return completion(
            text + json.dumps([{"name": name, "arguments": arguments} for name, arguments in calls])
        )
    functions = [
        {"function": {"name": name, "arguments": json.dumps(arguments)}} for name, arguments in calls
    ]
    return 200, {"choices": [{"message": {"content": text or None, "tool_calls": functions}}]}


def clerk(body):
    """It knows nothing but what its prompt says."""
    system, whole = body["messages"][0]["content"], str([m["content"] for m in body["messages"][1:]])
    if "You carry out" not in system:
        if "You plan" in system:
            return completion("The work has been done.")
        return completion("Yes" if "Reply Yes" in system else "It worked.")
    if not (price := re.search(r"\b(4\d)\b", whole)):
        return respond(body, "I need both.", [("price", {"item": "kettle"}), ("price", {"item": "lamp"})])
    if ASKS[1] not in whole:
        return respond(body, "I have both.", answer=f"{price[1]} and 17.")
    if "It has gone" not in whole:
        return respond(body, "It is to go.", [("sell", {"item": "kettle"})])
    return respond(body, "That is all.", answer=f'Sold for "{price[1]}".\nThank you.')


@pytest.mark.parametrize("reasoning", [None, True, False])
@pytest.mark.parametrize("agent", ["sdp", "sdp-probe", "full", "react", "strata"])
def test_each_preset_wins_with_native_calls(model, tasks, agent, reasoning):
    model.answer = clerk
    run = waystate.run(env=Shop, data=tasks, agent=agent, reasoning=reasoning, base_url=model.url)
    (episode,), events = run.episodes, journal_of(run)
    assert episode.success and episode.steps - episode.probes == 4
    assert bool(of_kind(events, "realized")[0].thought) == (reasoning is not False)
    assert not any("I need both" in acted.action for acted in of_kind(events, "acted"))
    calls = [event.origin.calls[0] for event in events if event.HasField("realized")]
    assert all([tool.name for tool in call.tools] == ["price", "sell"] for call in calls)
    assert [call.name for call in calls[0].tool_calls] == ["price", "price"]
    if episode.progress is not None:
        assert (episode.certified, episode.false_claims, episode.goal_certified) == (3, 0, True)
        assert any(verdict.thought for verdict in of_kind(events, "validated")) == (reasoning is True)
        assert not waystate.rejudge(run.run, base_url=model.url).disagreements
    assert "sell" in waystate.show(episode.id) and waystate.analyse(run.run)


def test_each_result_goes_back_in_a_tool_message(model, tasks):
    model.answer = clerk
    waystate.run(env=Shop, data=tasks, agent="react", base_url=model.url)
    _, asked, called, *results = model.bodies[1]["messages"]
    assert asked == {"role": "user", "content": ASKS[0]} and called["content"] == "Thought: I need both."
    ids = [call["id"] for call in called["tool_calls"]]
    assert results == [
        {"role": "tool", "content": c, "tool_call_id": i} for c, i in zip(("42", "17"), ids, strict=True)
    ]
    assert len(set(ids)) == 2 and all(re.fullmatch("[a-zA-Z0-9]{9}", each) for each in ids)


def test_a_planning_agent_sees_its_notes_as_a_chat(model, tasks):
    model.answer = clerk
    assert waystate.run(env=Shop, data=tasks, base_url=model.url).success_rate == 1
    first, *_, last = (body["messages"][1:] for body in model.bodies if body.get("stop") == ["Answer:"])
    assert first[0]["content"].startswith(ASKS[0]) and "The work has been done." in first[0]["content"]
    assert " ".join(m["role"] for m in last) == "user assistant tool tool assistant user assistant tool"
    assert [message["content"] for message in last if message["role"] == "user"] == ASKS
    assert last[-2]["tool_calls"][0]["function"] == {"name": "sell", "arguments": '{"item": "kettle"}'}


def test_a_request_that_is_too_long_for_its_note_reaches_the_realizer_whole(model, tmp_path):
    model.answer, goal = clerk, " ".join(f"Rule {n} holds." for n in range(99))
    (tasks := tmp_path / "tasks.jsonl").write_text(json.dumps({"id": "a", "goal": goal}))
    waystate.run(env=Shop, data=str(tasks), memory={"result_chars": 500}, base_url=model.url)
    asked = [body["messages"][1]["content"] for body in model.bodies if "tools" in body]
    assert asked and all(text.startswith(goal) for text in asked)


@pytest.mark.parametrize(
    ("items", "told"),
    [
        (["kettle", "lamp"], ["milestone", "", ""]),
        (["sofa", "kettle", "lamp"], ["milestone", "failed", "milestone", ""]),
        (["sofa"] * 4, ["milestone", "failed", "failed", "failed", ""]),
    ],
)
def test_an_agent_is_held_to_a_milestone_only_at_first_and_while_it_mends_a_failure(
    model, tasks, items, told
):
    def answer(body):
        if "tools" not in body:
            return completion("The work has been done." if "You plan" in str(body["messages"][0]) else "No")
        done = sum(message["role"] == "tool" for message in body["messages"])
        return respond(body, "", [("price", {"item": item}) for item in items[done : done + 1]], "No idea.")

    model.answer = answer
    settings = {"horizon": 9, "reasoning": False, "sdp": {"replans": 0}}
    waystate.run(env=Shop, data=tasks, base_url=model.url, **settings)
    chats = [body["messages"] for body in model.bodies if "tools" in body][: len(told)]
    words = {"The work has been done.": "milestone", "That call failed": "failed"}
    assert [
        "".join(name for text, name in words.items() if text in chat[-1]["content"]) for chat in chats
    ] == told
    asked = [body["messages"][-1]["content"] for body in model.bodies if "Reply Yes" in str(body["messages"])]
    assert len(asked) >= len(items) - items.count("sofa") and not any("sofa" in text for text in asked)
    # Mistral's models refuse a user's message straight after a tool's.
    assert not any("tool user" in " ".join(message["role"] for message in chat) for chat in chats)


@pytest.mark.parametrize(
    "refusal",
    [
        (400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'),
        (400, "registry/library/small does not support tools"),
        (500, "tools param requires --jinja flag"),
        None,
    ],
)
def test_a_server_without_tools_is_sent_them_as_text(model, tasks, refusal):
    model.answer = lambda body: (
        (refusal[0], {"error": {"message": refusal[1]}}) if "tools" in body else clerk(body)
    )
    settings = {"base_url": model.url, "native_tools": bool(refusal)}
    (episode,) = waystate.run(env=Shop, data=tasks, agent="react", model=settings).episodes
    assert episode.success and bool(episode.adjustments) == bool(refusal)
    assert sum("tools" in body for body in model.bodies) == bool(refusal)
    assert {message["role"] for message in model.bodies[-1]["messages"]} == {"system", "user", "assistant"}


def test_arguments_that_are_not_json_cost_a_step_and_spoil_no_later_request(model, tasks):
    broken = {"message": {"tool_calls": [{"function": {"name": "price", "arguments": '{"item": ket'}}]}}
    model.answer = lambda body: clerk(body) if model.bodies[1:] else (200, {"choices": [broken]})
    (episode,) = waystate.run(env=Shop, data=tasks, agent="react", base_url=model.url).episodes
    assert episode.success and episode.steps == 5
    *_, called, result = model.bodies[1]["messages"]
    assert called["tool_calls"][0]["function"]["arguments"] == "{}" and "JSON object" in result["content"]


def test_a_thought_that_follows_a_thought_is_not_sent_as_the_answer(model, tasks):
    rambling = completion("Thought: I will look it up.\n\nThought: Then I will sell it.")
    model.answer = lambda body: clerk(body) if model.bodies[2:] else rambling
    run = waystate.run(env=Shop, data=tasks, agent="react", base_url=model.url)
    assert not any("Thought" in acted.action for acted in of_kind(journal_of(run), "acted"))
    assert run.success_rate == 1 and model.bodies[1]["stop"] == ["\nThought:"]


def test_without_beliefs_a_planning_agent_forgets_its_results(model, tasks):
    model.answer = clerk
    (episode,) = waystate.run(env=Shop, data=tasks, beliefs="none", horizon=6, base_url=model.url).episodes
    assert episode.stop_reason == "horizon"


async def test_an_experts_calls_become_lessons_with_tools(tasks):
    events = journal_of(await waystate.run_async(env=Shop, data=tasks, agent="expert"))
    lessons = [lesson async for lesson in of_success(events, Student(Spec.of({"agent": "react"})))]
    assert [[call.name for call in lesson.tool_calls] for lesson in lessons] == [["price"], [], ["sell"], []]
    assert lessons[1].reply == "42" and lessons[1].messages[-1].role == "tool" and len(lessons[1].tools) == 2


class Archive(waystate.ToolEnvironment):
    isolated = False
    horizon = 200

    @waystate.tool
    def page(self, number: int) -> str:
        """Read a page of the ledger."""
        lines = [
            f"Entry {number}-{n}: the crate of batch {n * 7} went to the north store." for n in range(320)
        ]
        lines[201] = "The vault code is 7391." if number == 3 else lines[201]
        return "\n".join(lines)


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["sdp", "react"])
def test_after_200_long_results_the_prompt_is_bounded_and_has_a_fact_from_step_3(model, tmp_path, agent):
    def reader(body):
        """It takes notes on every page, so that the table has to drop some."""
        system, last = body["messages"][0]["content"], body["messages"][-1]["content"]
        if "keep notes" in system:
            code = re.search(r"vault code is (\d+)", last)
            return completion(
                f"vault code: {code[1]}" if code else f"first entry: {last.partition('Entry')[2][:80]}"
            )
        if "You carry out" not in system:
            return completion("The ledger has been read." if "You plan" in system else "No")
        whole = str(body["messages"])
        if (read := max(map(int, re.findall(r"number\W+(\d+)", whole)), default=0)) < 199:
            return respond(body, "", [("page", {"number": read + 1})])
        return respond(body, "", answer=(re.findall(r"vault code: (\d{4})", whole) or ["I forget."])[0])

    model.answer = reader
    (tasks := tmp_path / "tasks.csv").write_text(
        "id,goal,answer\na,Read the whole ledger. What is the vault code?,7391"
    )
    run = waystate.run(env=Archive, data=str(tasks), agent=agent, reasoning=False, base_url=model.url)
    (episode,), state = run.episodes, fold(journal_of(run))
    assert episode.success and episode.steps == 200 and episode.beliefs_dropped > 100
    assert min(len(turn.observation) for turn in state.history[1:-1]) > 19_000
    assert max(len(json.dumps(body)) for body in model.bodies) < (12_000 if agent == "sdp" else 36_000)


def test_an_episode_whose_journal_is_damaged_does_not_call_its_tools_again(model, tasks, home):
    model.answer = lambda body: clerk(body) if "It has gone" not in str(body) else (401, {})
    with pytest.raises(waystate.WaystateError):
        waystate.run(env=Shop, data=tasks, agent="react", base_url=model.url)
    (journal,) = home.rglob("0.pb")
    journal.write_bytes(b"\x03\xff\xff\xff" * 8)
    model.bodies.clear()
    for _ in range(2):
        with contextlib.suppress(waystate.WaystateError):
            waystate.resume(env=Shop)
        assert "damaged journal" in waystate.load().episodes[0].detail and not model.bodies
