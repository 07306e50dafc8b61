import json

import pytest

from fakes.model import completion
from waystate.aids.listing import shortlist
from waystate.benchmarks.examples import example
from waystate.model.client import ModelClient
from waystate.operators.dispatch import Dispatcher
from waystate.v1.operators_pb2 import Call, ReactRequest, Turn
from waystate.v1.world_pb2 import Aids, Belief, Field

CALL = '{"tool_name": "find_order", "arguments": {"id": "A-17"}}'
SMALL = '{"aids": "small"}'
QUERY = "SELECT id\nFROM orders\nWHERE total > 5"


@pytest.fixture
async def react(model):
    async def ask(*replies, reasoning=False, spec="", **fields):
        said = iter(replies)
        model.answer = lambda _: completion(reply) if isinstance(reply := next(said), str) else reply
        return await Dispatcher(client).call(
            ReactRequest(call=Call(reasoning=reasoning, spec=spec), goal="Win.", **fields)
        )

    client = ModelClient(model.url)
    yield ask
    await client.aclose()


def test_thousands_of_actions_are_cut_to_those_near_the_target_and_a_few_of_each_verb():
    actions = [*(f"look at kitchen {n}" for n in range(3000)), "teleport to kitchen", "eat the old red apple"]
    kept = shortlist(actions, "You teleport to the kitchen.")
    assert len(kept) == 40 and {"teleport to kitchen", "eat the old red apple"} <= set(kept)


@pytest.mark.parametrize("count", [100, 5000])
async def test_an_action_that_the_prompt_leaves_out_can_be_chosen_and_the_cut_is_counted(react, model, count):
    actions = [f"open drawer {n}" for n in range(count)]
    response = await react("open drawer 99", spec=SMALL, actions=actions)
    assert (response.action, response.actions_cut) == ("open drawer 99", count - 40)
    (body,) = model.bodies
    assert "open drawer 99" not in body["messages"][-1]["content"]
    assert body.get("structured_outputs") == ({"choice": actions} if count == 100 else None)


@pytest.mark.parametrize(
    ("reply", "action", "thought"),
    [
        (CALL, CALL, ""),
        ('say "hi"', 'say "hi"', ""),
        ("- first\n- second", "- first\n- second", ""),
        ("`ls -l`", "ls -l", ""),
        (f"```sql\n{QUERY}\n```", QUERY, ""),
        (f"Action: {QUERY}", QUERY, ""),
        ("Thought: it is off.\nAction: switch on", "switch on", "it is off."),
        ("**Thought:** It is off. **Action:** switch on\nObservation: It is lit.", "switch on", "It is off."),
        ("print('Done. Answer: 4')", "print('Done. Answer: 4')", ""),
    ],
)
async def test_free_text_is_the_action_as_written_unless_aids_trim_it(react, reply, action, thought):
    assert (await react(reply)).action == reply
    response = await react(reply, spec=SMALL)
    assert (response.action, response.thought) == (action, thought)


async def test_without_aids_every_action_is_listed_unless_they_do_not_fit(react, model):
    actions = [f"open drawer {n}" for n in range(100)]
    assert not (await react("open drawer 99", actions=actions)).actions_cut
    assert " | ".join(actions) in model.bodies[0]["messages"][-1]["content"]
    too_long = 400, {"error": {"message": "The maximum context length is 99."}}
    assert (await react(too_long, "open drawer 99", actions=actions)).actions_cut == 60


def believed(facts, notes):
    return [
        Belief(field=Field(id=name, note=name in notes), value=value)
        for name, value in (notes | facts).items()
    ]


async def test_a_focused_prompt_lists_what_bears_on_the_beliefs_and_the_reply_may_be_any_action(react, model):
    known = believed({"pen 1": "desk 1", "you are at": "desk 1"}, {"not searched": "bed 1, shelf 12"})
    actions = ["go to bed 1", "go to shelf 12", "look", "take pen 1 from desk 1", "take pen 12 from desk 1"]
    response = await react("go to shelf 12", spec='{"focus": true}', actions=actions, beliefs=known)
    (body,) = model.bodies
    assert (response.action, response.actions_cut) == ("go to shelf 12", 0)
    assert body["messages"][-1]["content"].endswith("Actions: take pen 1 from desk 1 | go to ...")
    assert body["structured_outputs"] == {"choice": actions}


@pytest.mark.parametrize("focus", [True, False])
async def test_an_example_is_focused_when_the_question_is(react, model, focus):
    actions = ["go east", "go west", "*open safe", "take ash from safe"]
    aids = Aids(examples=[example("Rob.", {"safe": "shut"}, actions=actions, observation="You see a safe.")])
    await react("wait", spec=json.dumps({"focus": focus}), actions=["wait", "look"], aids=aids)
    shown = model.bodies[0]["messages"][1]["content"]
    assert ("You see a safe." in shown, "take ash" in shown) == (focus, not focus)
    assert shown.endswith("Actions: open safe | go ...") == focus


async def test_half_an_action_is_not_taken(react):
    half = completion("DELETE FROM orders", finish_reason="length")
    assert (await react(half, "look")).action == "look"
    response = await react(half, spec='{"model": {"max_tokens": 3}}')
    assert (response.action, response.limit) == ("", "model.max_tokens, which is 3")


async def test_a_thought_and_its_action_take_one_call(react, model):
    history = [
        Turn(observation="Dark."),
        Turn(thought="I need light.", action="wait", observation="Still dark."),
    ]
    response = await react(
        "Thought: Try it.\nAction: Go West", reasoning=True, actions=["go west", "wait"], history=history
    )
    assert (response.action, response.thought) == ("go west", "Try it.")
    (body,) = model.bodies
    assert "Thought: I need light.\n> wait" in body["messages"][-1]["content"]
    assert "structured_outputs" not in body


async def test_a_thought_with_no_usable_action_is_followed_by_a_constrained_call(react, model):
    response = await react(
        "Thought: West is best.\nAction: fly", "go west", reasoning=True, actions=["go west", "wait"]
    )
    assert (response.action, response.thought) == ("go west", "West is best.")
    assert [call.thought_only for call in response.origin.calls] == [True, False]
    assert model.bodies[1]["messages"][-2] == {"role": "assistant", "content": "Thought: West is best."}
    assert model.bodies[1]["structured_outputs"] == {"choice": ["go west", "wait"]}


async def test_asked_again_the_line_after_a_thought_is_the_action(react):
    response = await react(*["Thought: It is dark.\nswitch on"] * 2, reasoning=True)
    assert response.action == "switch on"
