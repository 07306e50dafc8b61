"""Operators do not call the model when the answer is already known."""

import contextlib
import json

import pytest

from fakes.model import completion
from waystate.model.client import ModelClient
from waystate.operators.dispatch import Dispatcher
from waystate.v1.operators_pb2 import Call, Policy, RealizeRequest, ValidateRequest

SEEN = "You are in the office. You see the crate, the violin. You hold nothing."


@pytest.fixture
async def operators(model):
    async with contextlib.aclosing(ModelClient(model.url)) as models:
        yield Dispatcher(models)


@pytest.mark.parametrize(
    ("mode", "claim", "evidence", "calls"),
    [
        ("grounded", "You see the violin.", "the violin", 2),
        ("grounded", "You hold the violin.", "crate", 3),
        ("grounded", "You see an instrument.", "crate", 3),
        ("strict", "You see the violin.", "crate", 3),
    ],
)
async def test_evidence_is_asked_for_unless_the_claim_names_it(
    model, operators, mode, claim, evidence, calls
):
    replies = iter(["Yes", "No", "crate"])
    model.answer = lambda _: completion(next(replies))
    call = Call(spec=json.dumps({"sdp": {"mode": mode}}))
    verdict = await operators.call(ValidateRequest(call=call, targets=[claim, "You win."], observation=SEEN))
    assert (verdict.evidence, len(model.bodies)) == ([evidence], calls)


@pytest.mark.parametrize(("policy", "calls"), [(None, 0), (Policy(model="fake"), 1)])
async def test_the_only_action_is_taken_without_a_call_except_in_training(model, operators, policy, calls):
    request = RealizeRequest(call=Call(spec="{}", policy=policy), target="You are out.", actions=["leave"])
    assert ((await operators.call(request)).action, len(model.bodies)) == ("leave", calls)
