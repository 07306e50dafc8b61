"""Which calls of an own agent are responses, and what each earns."""

import json
from collections import Counter

import pytest

from waystate.training import samples, steps
from waystate.training.settings import RewardSpec, Training
from waystate.v1 import trajectory_pb2 as events
from waystate.v1.operators_pb2 import Strategy
from waystate.v1.origin_pb2 import ChatMessage, ModelCall, Origin, TokenRecord, ToolCall

SPEC = {"agent": "agent.py:main", "agent_options": {"ignore": [r"\d\d:\d\d"]}}


def drawn(name):
    return ModelCall(completion_tokens=1, tokens=TokenRecord(choices=[name], logprobs=[-1]))


def called(name, *ids, sees=None, system="Be exact.", **fields):
    messages = [ChatMessage(role="system", content=system), ChatMessage(role="user", content=sees or name)]
    reply = ChatMessage(role="assistant", tool_calls=[ToolCall(id=each) for each in ids])
    made = events.Called(asked={"messages": messages}, answered={"reply": reply}, **fields)
    return events.Event(called=made, origin=Origin(calls=[drawn(name)]))


def acted(score=0, id=None):
    return events.Event(acted={"observation": {"score": score}, "calls": [ToolCall(id=id)] if id else []})


def episode(*happened, reason="ENVIRONMENT_DONE", strategy=None):
    told = strategy and Strategy(text=strategy, call=drawn(strategy))
    started = events.Event(started=events.Started(spec=json.dumps(SPEC), strategy=told))
    return [started, *happened, events.Event(stopped={"reason": f"STOP_REASON_{reason}"})]


def advantages(objective, *arms, **reward):
    training = Training.of(
        SPEC | {"train": {"objective": objective, "reward": {"min_deviation": 0} | reward}}
    )
    return {s.tokens.choices[0]: s.advantage for s in samples.of_group(arms, training, Counter())}


def earned(*happened, **reward):
    return {r.tokens.choices[0]: r.own for r in samples._responses(episode(*happened), RewardSpec(**reward))}


@pytest.mark.parametrize("reason", ["AGENT_FAILURE", "AGENT_TIMEOUT", "HORIZON"])
@pytest.mark.parametrize(
    ("objective", "won"), [("strata", 1), ("grpo", 1), ("dr-grpo", 0.5), ("rloo", 1), ("gigpo", 1)]
)
def test_an_agent_that_fails_is_learned_from_and_a_frozen_call_is_not(objective, won, reason):
    winner = episode(called("aside", frozen=True), called("won", "a", "b"), acted(0, "a"), acted(1, "b"))
    found = advantages(objective, [winner, episode(called("lost"), reason=reason)])
    assert found == pytest.approx({"won": won, "lost": -won})


def test_an_outcome_is_that_after_all_the_actions_of_a_step():
    played = episode(acted(0.1), called("a"), called("b"), acted(0.2), acted(0.5), called("c"))
    assert steps.outcomes(played, RewardSpec()) == pytest.approx([0.1, 0.5, 0.5])
    assert steps.outcomes(episode(acted(0.1), acted(1)), RewardSpec()) == [1]


def test_gigpo_counts_calls_and_compares_those_of_one_sub_agent_that_saw_the_same():
    quick = episode(called("quick", sees="hall", system="It is 10:00."), acted(), acted(), acted(1))
    slow = episode(
        called("slow", sees="hall", system="It is 10:01."),
        called("other", sees="hall", system="You audit."),
        acted(1),
    )
    assert advantages("gigpo", [quick, slow]) == pytest.approx({"quick": 1, "slow": -1, "other": 0})


def test_a_strategy_is_trained_beside_the_agents_calls():
    arms = [
        [episode(called(name + "1"), acted(score), strategy=name), episode(called(name + "0"), strategy=name)]
        for name, score in (("bold", 1), ("shy", 0.5))
    ]
    assert advantages("strata", *arms) == pytest.approx(
        {"bold": 1, "shy": -1, "bold1": 1, "bold0": -1, "shy1": 1, "shy0": -1}
    )


def test_a_flag_goes_to_the_call_that_asked_for_the_action():
    both = called("left", "a", "b"), called("right", "c", thread=1), acted(id="a"), acted(id="b")
    flags = events.Event(judged={"flagged": [1, 2, 9]})
    assert earned(*both, acted(id="c"), flags) == {"left": -0.1, "right": 0}


def test_only_a_thread_can_go_round_in_a_circle():
    calls = called("a", sees="hall"), called("b", sees="hall", thread=1), called("c", sees="hall")
    assert earned(*calls, circling=0.3) == {"a": -0.3, "b": 0, "c": 0}


def test_the_environments_reward_for_a_reply_is_its_own_term_for_any_agent():
    assert earned(called("a", reward=0.25), called("b", reward=-0.5)) == {"a": 0.25, "b": -0.5}
    ours = events.Event(
        realized={"kind": "ACTION_KIND_TEXT", "reward": 0.25}, origin=Origin(calls=[drawn("bad"), drawn("a")])
    )
    journal = [events.Event(started={}), ours, acted(), events.Event(stopped={})]
    assert [response.own for response in samples._responses(journal, RewardSpec())] == [-1, 0.25]
