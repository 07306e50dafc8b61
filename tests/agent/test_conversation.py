"""With tools, the model is sent the conversation as it happened, and the scorer the answer as it was written."""

import itertools
import json
from typing import ClassVar

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import waystate
from fakes.model import calling, completion, obeying
from harness.benchmark_data import sample
from samples.tool_tasks import task_file

BOTH = pytest.mark.parametrize("agent", ["react", "sdp"])


class Desk(waystate.ToolEnvironment):
    """Its tools give the task's `results` in turn. It keeps what reaches it."""

    isolated = False
    replay = "exact"
    horizon = 60
    heard: ClassVar[list] = []

    def start(self, task):
        self.results = iter(task.get("results", ()))
        self.heard.clear()

    @waystate.tool
    def use(self, text: str = "") -> str:
        """Use the desk."""
        self.heard.append(text)
        return next(self.results, "Done.")

    def score(self, answer):
        self.heard.append(answer)
        return 1


@pytest.fixture
def play(model, tmp_path):
    """Gives the episode, and the requests of the acting model. `act` is given each request's messages."""

    def run(act, row=None, server=None, **settings):
        acting = obeying(lambda body: act(body["messages"]), **server or {})
        other = obeying(lambda body: completion("Yes, the desk has been used."), **server or {})
        model.answer = lambda body: (acting if "tools" in body else other)(body)
        model.owner = "someone"
        model.bodies.clear()
        data = task_file(tmp_path, row or {})
        (episode,) = waystate.run(
            **{"env": Desk, "agent": "react"} | settings, data=data, base_url=model.url
        ).episodes
        return episode, [body for body in model.bodies if "tools" in body]

    return run


def results(messages):
    return [message["content"] for message in messages if message["role"] == "tool"]


def in_turn(*replies):
    said = iter(replies)
    return lambda _: next(said)


def without_system(messages):
    return [message for message in messages if message["role"] != "system"]


@BOTH
@pytest.mark.parametrize(
    "answer", ["I looked.\n\nFinal Answer: 35", "**Answer:** 35", "Thought: 35", "", "```\n35\n```"]
)
def test_an_answer_reaches_the_scorer_whole_after_one_call_for_each_step(play, agent, answer):
    episode, asked = play(in_turn(calling(("use", {})), completion(answer)), agent=agent)
    assert Desk.heard == ["", answer] and len(asked) == episode.steps == 2
    assert not any(body.keys() & {"stop", "max_tokens"} for body in asked) and not episode.adjustments


@pytest.mark.parametrize(
    "answer",
    [
        'I will not run {"name": "use", "arguments": {"text": "gone"}} for you.',
        '[{"name": "use", "arguments": {"text": "gone"}}]',
        "Models end their thinking with `</think>` and then answer.",
    ],
)
def test_text_that_quotes_a_call_is_an_answer(play, answer):
    play(lambda _: completion(answer))
    assert Desk.heard == [answer]


@BOTH
def test_a_result_of_100_kb_is_shown_whole_and_a_call_of_200_kb_is_made(play, agent):
    def act(messages):
        read = results(messages)
        return calling(("use", {"text": "".join(read) * 2})) if len(read) < 2 else completion("Done.")

    text = "".join(f"def f{n}():\n    return {n}\n" for n in range(4000))
    episode, _ = play(act, {"results": [text]}, agent=agent)
    assert len(text) > 100_000 and Desk.heard == ["", text * 2, "Done."] and episode.success


@pytest.mark.parametrize("server", [{"most_tokens": 6000}, {"context_tokens": 6000}])
def test_a_reply_gets_the_room_that_there_is_though_twice_as_much_is_refused(play, server):
    episode, _ = play(lambda _: completion("x" * 22_000), server={"default_tokens": 4096} | server)
    assert Desk.heard == ["x" * 22_000] and not episode.adjustments


def test_a_name_that_the_model_made_up_does_not_turn_the_servers_tools_off(play):
    _, asked = play(in_turn(calling(("functions.use", {})), completion("Done.")))
    *_, called, result = asked[-1]["messages"]
    assert called["tool_calls"][0]["function"]["name"] == "functions_use"
    assert "there is no tool 'functions.use'" in result["content"]


def test_a_fork_to_react_is_not_sent_the_plan_of_a_conversation_that_was_shortened(play, model):
    def act(messages):
        return calling(("use", {})) if "last" not in results(messages) else completion("Done.")

    pages = [*["page " * 2000] * 3, "last"]
    episode, _ = play(act, {"results": pages}, {"context_tokens": 7000}, agent="sdp")
    assert episode.adjustments
    model.answer = lambda body: completion("Done.")
    waystate.fork(episode.id, 4, agent="react", env=Desk)
    sent = model.bodies[-1]["messages"]
    assert results(sent) == pages and sent == without_system(sent)


@pytest.mark.parametrize(
    ("server", "settings", "named"),
    [
        ({"default_tokens": 4096, "most_tokens": 8192}, {}, "the server's own limit of about 8,192 tokens"),
        ({}, {"model": {"max_tokens": 900}}, "model.max_tokens, which is 900"),
        ({}, {"aids": "small"}, "a limit of 1,024 tokens, which model.max_tokens replaces"),
        ({"context_tokens": 5000}, {}, "the end of the model's context"),
    ],
)
def test_half_a_call_is_never_made_and_the_limit_that_it_hit_is_named(play, server, settings, named):
    episode, _ = play(lambda _: calling(("use", {"text": "x" * 50_000})), server=server, **settings)
    assert (episode.stop_reason, episode.success, Desk.heard) == ("reply_limit", False, [])
    assert named in episode.detail


@BOTH
def test_only_the_user_speaks_as_the_user_and_no_turn_is_invented(play, agent):
    goals = ["Cancel my order.", "Yes, go ahead."]
    replies = completion("Shall I?"), calling(("use", {})), completion("It is cancelled.")
    _, asked = play(in_turn(*replies), {"goal": goals}, agent=agent)
    turns = [(message["role"], message["content"]) for message in without_system(asked[-1]["messages"])]
    assert turns == [
        ("user", goals[0]),
        ("assistant", "Shall I?"),
        ("user", goals[1]),
        ("assistant", None),
        ("tool", "Done."),
    ]


@BOTH
@pytest.mark.parametrize("settings", [{}, {"hints": False}, {"compact": True}])
def test_instructions_are_no_hint(play, model, agent, settings):
    policy = "Never give out the master code."
    episode, asked = play(
        lambda _: completion("No."), agent=agent, env_options={"instructions": policy}, **settings
    )
    assert asked[0]["messages"][0] == {"role": "system", "content": policy} or settings.get("compact")
    assert all(policy in body["messages"][0]["content"] for body in model.bodies) and not episode.hints


def test_instructions_survive_a_prompt_of_the_users_that_leaves_them_out(play, tmp_path):
    (prompt := tmp_path / "call.jinja").write_text(
        "{% block system %}Be brief.{% endblock %}{% block question %}{{ goal }}{% endblock %}"
    )
    settings = {"env_options": {"instructions": "Obey."}, "realizer": {"prompts": {"call": str(prompt)}}}
    _, (asked,) = play(lambda _: completion("No."), **settings)
    assert [message["content"] for message in asked["messages"]] == ["Obey.\n\nBe brief.", "Do it."]


@BOTH
@pytest.mark.parametrize("line", ["The crate went to the north store. ", "木箱は北の倉庫へ送られた。"])
def test_the_oldest_results_go_in_one_large_cut_and_only_when_the_context_is_full(play, agent, line):
    pages = [f"{n} {line * (4000 // len(line.encode()))}" for n in range(20)]

    def act(messages):
        return calling(("use", {})) if pages[-1] not in results(messages) else completion("Done.")

    episode, asked = play(act, {"results": pages}, {"context_tokens": 12_000}, agent=agent)
    chats = [body["messages"] for body in asked]
    cuts = [(was, now) for was, now in itertools.pairwise(chats) if now[: len(was)] != was]
    assert episode.success and 1 <= len(cuts) <= 2 and len(asked) == episode.steps + len(cuts)
    was, now = map(results, cuts[0])
    assert was == pages[: len(was)] and len(was) > 9 and now[-4:] == was[-4:] and "removed" in now[0]
    assert "the oldest results were removed" in str(episode.adjustments)
    assert not play(act, {"results": pages}, agent=agent)[0].adjustments


@BOTH
def test_a_result_that_is_larger_than_the_context_keeps_its_ends(play, agent):
    def act(messages):
        return (
            completion(f"{read[0][:3]} {read[0][-3:]}")
            if (read := results(messages))
            else calling(("use", {}))
        )

    episode, _ = play(act, {"results": [f"top {'x' * 90_000} end"]}, {"context_tokens": 9000}, agent=agent)
    assert episode.success and Desk.heard[-1] == "top end"
    assert "the middle of a result was removed" in str(episode.adjustments)


def test_a_request_that_cannot_fit_is_a_loss_that_says_so(play):
    episode, _ = play(lambda _: completion("No."), {"goal": "x" * 9000}, {"context_tokens": 1000})
    assert (episode.success, episode.stop_reason) == (False, "context_overflow")


AWKWARD = [
    "Answer:",
    "Thought:",
    "\nObservation:",
    '{"name": "use", "arguments": {}}',
    "```",
    " ",
    "\n",
    "注文",
    "its",
]
TEXT = st.lists(st.sampled_from(AWKWARD) | st.text(max_size=5), max_size=4).map("".join)
CALL = st.tuples(TEXT, TEXT, st.sampled_from([(",", ":"), (", ", ": ")]))
STEP = st.tuples(TEXT, st.lists(CALL, min_size=1, max_size=3))
TURN = st.tuples(TEXT.map(lambda text: f"A{text}Z"), st.lists(STEP, max_size=3), TEXT)


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(TURN, min_size=1, max_size=3), st.sampled_from(["react", "sdp", "full"]))
def test_any_replies_calls_and_results_reach_the_next_request_and_the_scorer_unchanged(play, turns, agent):
    chat, replies, heard, ids = [], [], [], (f"call_{n}" for n in itertools.count())
    for request, steps, answer in turns:
        chat.append({"role": "user", "content": request})
        for text, calls in steps:
            made = [
                ("use", json.dumps({"text": sent}, separators=form), next(ids)) for sent, _, form in calls
            ]
            replies.append(calling(*made, text=text or None))
            chat.append(json.loads(json.dumps(replies[-1][1]["choices"][0]["message"])))
            for (_, _, name), (sent, result, _) in zip(made, calls, strict=True):
                chat.append({"role": "tool", "content": result, "tool_call_id": name})
                heard.append(sent)
        replies.append(completion(answer))
        chat.append({"role": "assistant", "content": answer})
    row = {"goal": [request for request, _, _ in turns], "results": results(chat)}
    _, asked = play(in_turn(*replies), row, agent=agent)
    sent = [body["messages"] for body in asked]
    wanted = [chat[:at] for at, message in enumerate(chat) if message["role"] == "assistant"]
    assert (sent if agent == "react" else list(map(without_system, sent))) == wanted
    assert all(now[: len(was)] == was for was, now in itertools.pairwise(sent))
    assert Desk.heard == [*heard, turns[-1][2]]


class Recorded(waystate.ToolEnvironment):
    """Gives a recorded chat's results, whichever tool is called."""

    isolated = False
    horizon = 60

    def start(self, task):
        self.results = iter(task["results"])

    @waystate.tool
    def use(self, arguments: str) -> str:
        return next(self.results)

    def score(self, answer):
        return 1


@BOTH
def test_recorded_chats_of_a_hosted_model_reach_it_as_they_were(play, agent):
    for line in (sample("airline-chats") / "chats.jsonl").read_text().splitlines():
        policy, *chat = json.loads(line)["traj"]
        while chat[-1]["role"] != "assistant" or chat[-1].get("tool_calls"):
            chat.pop()
        turns = []
        for message in chat:
            calls = [(call["function"]["arguments"], call["id"]) for call in message.get("tool_calls") or ()]
            text = message["content"].strip() if message["role"] == "user" else message["content"] or ""
            turns.append((message["role"], text, calls))
        replies = [
            calling(*(("use", {"arguments": text}, name) for text, name in calls), text=said)
            if calls
            else completion(said)
            for role, said, calls in turns
            if role == "assistant"
        ]
        row = {"goal": [text for role, text, _ in turns if role == "user"], "results": results(chat)}
        options = {"instructions": policy["content"]}
        _, asked = play(in_turn(*replies), row, env=Recorded, agent=agent, env_options=options)
        first, *sent = asked[-1]["messages"]
        assert first["content"] == policy["content"].strip() and len(asked) == len(replies)
        assert turns[:-1] == [
            (
                message["role"],
                message["content"] or "",
                [
                    (json.loads(c["function"]["arguments"])["arguments"], c["id"])
                    for c in message.get("tool_calls", ())
                ],
            )
            for message in without_system(sent)
        ]


def test_a_prompt_that_ollama_would_cut_in_silence_is_shortened_in_the_open(model, tmp_path):
    def answer(body):
        if body.get("truncate") is False:
            assert isinstance(body["messages"][1]["tool_calls"][0]["function"]["arguments"], dict)
            fits = len(json.dumps(body["messages"])) < 8000
            return (200, {}) if fits else (400, {"error": "the input length exceeds the context length"})
        status, reply = completion("Done.") if results(body["messages"]) else calling(("use", {}))
        return status, reply | {"system_fingerprint": "fp_ollama"}

    paths, model.answer, model.owner = set(), answer, "library"
    model.gate = lambda request: paths.add(request.path)
    data = task_file(tmp_path, {"results": ["a" * 4000]}, {"results": ["a" * 12_000]})
    run = waystate.run(env=Desk, agent="react", data=data, base_url=model.url)
    assert [(e.success, bool(e.adjustments)) for e in run.episodes] == [(True, False), (True, True)]
    assert "/api/chat" in paths
