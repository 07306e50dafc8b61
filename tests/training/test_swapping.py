"""Full weights on a stand-in for vLLM 0.33, which has its routes for reloading and labels its replies as it does."""

import asyncio
import contextlib
from pathlib import Path

import pytest

from fakes.model import completion
from waystate.errors import BadInput, ModelFailure
from waystate.model import swapping
from waystate.model.client import ModelClient
from waystate.spec.sections import ModelSpec
from waystate.training.adapters import ServedAdapters
from waystate.v1.origin_pb2 import ChatMessage

V1, V2 = (f"waystate-run-full-v{number}" for number in (9, 10))


class Vllm:
    def __init__(self, server):
        self.server, self.seen, self.is_broken = server, [], False
        self.restart()
        server.gate = self.answer

    def restart(self):
        self.path, self.label, self.is_paused = "maker/base", "default", False

    def answer(self, request):
        body = self.server.bodies[-1] if request.command == "POST" else {}
        self.seen += [request.path] * (request.command == "POST")
        match request.path:
            case "/v1/models":
                return 200, {"data": [{"id": "base", "root": "maker/base", "owned_by": "vllm"}]}
            case "/weight_info":
                return 200, {"weight_version": self.label}
            case "/pause?mode=wait&clear_cache=true" | "/resume":
                self.is_paused = request.path != "/resume"
            case "/update_weight_version":
                self.label = body["new_version"]
            case "/collective_rpc" if self.is_paused and not self.is_broken:
                self.path = body["kwargs"]["weights_path"]
            case "/v1/chat/completions" if body["model"] == "base":
                spans = (
                    [{"version": self.label, "start": 0, "end": 2}]
                    if body.get("return_weight_versions")
                    else None
                )
                return (503, {}) if self.is_paused else completion(self.path, weight_versions=spans)
            case _:
                return 400, {"error": {"message": "it failed"}}
        return 200, {}


@pytest.fixture
async def parts(model):
    wanted = {}

    async def want():
        return wanted

    async def ask(name):
        messages = [ChatMessage(role="user", content="Which weights?")]
        return (await client.chat(ModelSpec(name=name), messages, seed=0, max_tokens=8)).call.reply

    async with contextlib.aclosing(ModelClient(model.url)) as client:
        yield Vllm(model), ServedAdapters(client, ModelSpec(), "waystate-run-", want), wanted, ask


async def test_it_is_given_the_newest_version_and_at_the_end_its_own_weights_again(parts):
    vllm, served, wanted, ask = parts
    wanted |= {V1: Path("/nine"), V2: Path("/ten")}
    await served.arrange()
    await served.arrange()
    assert vllm.seen.count("/collective_rpc") == 1
    assert [await ask(V1), await ask(V2)] == ["/ten", "/ten"]
    with pytest.raises(
        ModelFailure, match="give the judge, the validator and the user a server of their own"
    ):
        await ask("base")
    wanted.clear()
    await served.arrange()
    assert await ask("base") == "maker/base"


async def test_after_a_restart_a_call_waits_for_the_weights_and_is_not_answered_by_the_base_model(parts):
    vllm, served, wanted, ask = parts
    wanted[V1] = Path("/nine")
    await served.arrange()
    vllm.restart()
    reply = asyncio.create_task(ask(V1))
    while vllm.seen.count("/v1/chat/completions") < 2:
        await asyncio.sleep(0.01)
    await served.arrange()
    assert await reply == "/nine"


async def test_a_reload_that_fails_leaves_weights_that_answer_for_nobody(parts):
    vllm, served, wanted, ask = parts
    wanted[V1], vllm.is_broken = Path("/nine"), True
    with pytest.raises(ModelFailure, match="it failed"):
        await served.arrange()
    with pytest.raises(ModelFailure, match="being trained"):
        await ask("base")


async def test_a_vllm_without_those_routes_is_told_how_to_get_them(parts, model):
    vllm, served, wanted, _ = parts
    wanted[V1] = Path("/nine")
    model.gate = lambda request: (
        vllm.answer(request) if "/v1/" in request.path else (404, {"detail": "Not Found"})
    )
    with pytest.raises(BadInput, match="VLLM_SERVER_DEV_MODE=1"):
        await served.arrange()
    wanted.clear()
    await served.arrange()  # It can still be given adapters.


@pytest.mark.parametrize("labels", [set(), {V1}, {V1, V2}, {"waystate-other-full-v11"}])
def test_a_reply_from_older_or_mixed_or_other_weights_is_not_taken(labels):
    with pytest.raises(swapping.AdapterMissing):
        swapping.check(V2, labels, "url")


async def test_a_second_run_is_refused_and_the_first_goes_on(parts):
    _, served, wanted, ask = parts
    wanted[V1] = Path("/nine")
    await served.arrange()
    wanted[second := "waystate-run-second-full-v0"] = Path("/second")
    await served.arrange()
    with pytest.raises(BadInput, match="another training run"):
        await served.sample(second, [], [])
    assert await ask(V1) == "/nine"


async def test_a_courier_that_starts_after_the_run_has_ended_gives_the_weights_back(parts):
    vllm, served, _, ask = parts
    vllm.label, vllm.path = V1, "/nine"
    await served.arrange()
    assert await ask("base") == "maker/base"


async def test_a_swap_does_not_wait_for_the_chats_that_it_holds_up(model, monkeypatch):
    vllm = Vllm(model)
    async with contextlib.aclosing(ModelClient(model.url)) as client:
        pace = client.server(ModelSpec()).pace
        monkeypatch.setattr(pace, "enter_at_once", lambda: False)
        monkeypatch.setattr(pace, "enter", asyncio.Event().wait)
        await asyncio.wait_for(client.hold(ModelSpec(), "waystate-run-", V1, "/nine"), 30)
    assert (vllm.path, vllm.label, vllm.is_paused) == ("/nine", V1, False)
