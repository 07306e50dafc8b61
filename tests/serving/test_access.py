"""The ports on which a service can spend its owner's key, or read their files."""

import contextlib

import grpc
import pytest

from harness.support import fetch
from waystate.model.client import ModelClient
from waystate.serving.bridge import Bridge
from waystate.spec.sections import ModelSpec
from waystate.system import processes, tokens
from waystate.v1.operators_pb2 import Call, ValidateRequest


async def test_an_operator_that_has_a_key_answers_only_its_owner(cluster, model, monkeypatch):
    monkeypatch.setenv("WAYSTATE_API_KEY", "main")
    (replica,) = cluster.serve("validator", flags=[f"--base-url={model.url}"])
    request = ValidateRequest(call=Call(spec="{}"), targets=["It is on."], observation="It is on.")
    async with grpc.aio.insecure_channel(replica.address) as channel:
        call = channel.unary_unary(
            "/waystate.v1.ValidatorService/Validate", ValidateRequest.SerializeToString
        )
        for headers in ((), (("authorization", "Bearer "),), (("authorization", "Bearer main"),)):
            refused = call(request, metadata=headers)
            assert await refused.code() == grpc.StatusCode.UNAUTHENTICATED
    assert str(tokens.file_of(replica.address)) in await refused.details() and not model.bodies
    async with Bridge.open(replica.address) as bridge:
        assert (await bridge.call(request, "{}")).origin.calls


@pytest.mark.slow
async def test_the_model_server_that_a_run_starts_answers_only_its_owner(tiny_model, tmp_path):
    async with (
        processes.tied_service(["model", f"--model={tiny_model[0]}"], tmp_path / "log") as url,
        contextlib.aclosing(ModelClient(url)) as client,
    ):
        assert fetch(f"{url}/models")[0] == fetch(f"{url}/load_lora_adapter", "POST")[0] == 401
        secret = tokens.find(url.split("/")[2]).secret
        assert [fetch(f"{url}/models", **{"x-api-key": key})[0] for key in (secret, "x")] == [200, 401]
        assert await client.served(ModelSpec()) == [tiny_model[0]]
