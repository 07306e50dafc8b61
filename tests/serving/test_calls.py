"""Operator calls over a real nats-server and real gRPC, with replicas in processes of their own."""

import asyncio
import contextlib
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from nats.aio.client import DEFAULT_MAX_RECONNECT_ATTEMPTS
from prometheus_client import REGISTRY

from harness.support import eventually, metric, need
from waystate import BadInput, WaystateError
from waystate.bus.calls import Caller
from waystate.bus.connection import connect
from waystate.bus.replies import STATUS, WORKING
from waystate.errors import DeadlineExceeded, Unavailable
from waystate.v1.operators_pb2 import Call, ValidateRequest, ValidateResponse

METHOD = "waystate.v1.ValidatorService/Validate"


def slow(wait, observation="", implementation="slow", **spec):
    """`wait` is seconds, or a folder that holds the call until `release`."""
    call = Call(spec=json.dumps({"validator": {"implementation": implementation}} | spec))
    return ValidateRequest(call=call, targets=[str(wait)], observation=observation)


@contextlib.asynccontextmanager
async def calling(cluster, patience=60):
    async with connect(cluster.url, "test") as bus, Caller.open(bus, patience) as operators:
        yield operators


def diary(folder, what):
    """The replica's pid, for each held call that `began` or was `cancelled`."""
    return [int(path.name.split("-")[1]) for path in folder.glob(f"{what}-*")]


def release(folder):
    (folder / "release").touch()


def retries(cause):
    labels = {"operator": "validator", "cause": cause}
    return REGISTRY.get_sample_value("waystate_operator_retries_total", labels) or 0


@pytest.mark.slow
async def test_handlers_run_together_and_heartbeats_keep_a_slow_call_alive(cluster, tmp_path):
    (replica,) = cluster.serve("validator")
    async with connect(cluster.url, "test") as bus, Caller.open(bus) as operators:
        calls = [asyncio.create_task(operators.call(slow(tmp_path))) for _ in range(50)]
        await eventually(lambda: len(diary(tmp_path, "began")) >= 50)
        assert (await operators.call(slow(0))).k == 1
        replies = await bus.nats.subscribe("_INBOX.>")
        for _ in range(5 * 50):  # A caller would have given up after three heartbeats' time.
            assert (await replies.next_msg(60)).headers[STATUS] == WORKING
        release(tmp_path)
        assert [answer.k for answer in await asyncio.gather(*calls)] == [1] * 50
    assert len(diary(tmp_path, "began")) == 50 and not diary(tmp_path, "cancelled")
    labels = {"method": "Validate", "operator": "validator", "status": "OK", "variant": "default"}
    assert metric(replica, "waystate_operator_calls_total", **labels) == 51


@pytest.mark.slow
@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
async def test_a_call_outlives_its_replica(cluster, tmp_path, blow):
    replicas = {
        replica.pid: replica for replica in cluster.serve("validator", "validator", flags=["--drain=0"])
    }
    async with calling(cluster) as operators:
        call = asyncio.create_task(operators.call(slow(tmp_path)))
        (victim,) = await eventually(lambda: diary(tmp_path, "began"))
        replicas.pop(victim).send_signal(blow)
        (survivor,) = replicas
        # A frozen replica is still subscribed, so it is given each retry with a chance of one in two.
        await eventually(lambda: survivor in diary(tmp_path, "began"), 120)
        release(tmp_path)
        assert int((await call).evidence[0]) == survivor


async def test_cancelling_a_call_cancels_its_handler(cluster, tmp_path):
    cluster.serve("validator")
    async with calling(cluster) as operators:
        call = asyncio.create_task(operators.call(slow(tmp_path)))
        await eventually(lambda: diary(tmp_path, "began"))
        call.cancel()
        assert await eventually(lambda: diary(tmp_path, "cancelled"))


async def test_a_full_replica_refuses_and_the_caller_waits_its_turn(cluster, tmp_path):
    (replica,) = cluster.serve("validator", flags=["--concurrency=2"])
    async with calling(cluster) as operators, grpc.aio.insecure_channel(replica.address) as channel:
        direct = channel.unary_unary(
            f"/{METHOD}", ValidateRequest.SerializeToString, ValidateResponse.FromString
        )
        held = [direct(slow(tmp_path)) for _ in range(2)]
        await eventually(lambda: len(diary(tmp_path, "began")) == 2)
        assert await direct(slow(0)).code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        before = retries("resource_exhausted")
        waiting = [asyncio.create_task(operators.call(slow(0))) for _ in range(10)]
        await eventually(lambda: retries("resource_exhausted") >= before + 10)
        assert not any(call.done() for call in waiting)
        release(tmp_path)
        assert [answer.k for answer in await asyncio.gather(*held, *waiting)] == [1] * 12


async def test_one_to_three_replicas_and_back_under_load(cluster):
    (first,) = cluster.serve("validator")
    answered = set()
    async with calling(cluster) as operators:

        async def load():
            while True:
                answered.add(int((await operators.call(slow(0.02))).evidence[0]))

        callers = [asyncio.create_task(load()) for _ in range(8)]
        added = await asyncio.to_thread(cluster.serve, "validator", "validator")
        await eventually(lambda: len(answered) == 3)
        for replica in added:
            replica.terminate()
            assert await asyncio.to_thread(replica.wait, 60) == 0
        answered.clear()
        await eventually(lambda: first.pid in answered)
        assert not any(caller.done() for caller in callers)
        for caller in callers:
            caller.cancel()


async def test_large_messages_pass_whole_up_to_the_stated_limit(cluster):
    cluster.serve("validator")
    async with calling(cluster) as operators:
        for size in (2**20 - 10, 5 * 2**20):
            assert (await operators.call(slow(0, observation="x" * size))).evidence[1] == "x" * size
        with pytest.raises(BadInput, match="limit of 32 MiB"):
            await operators.call(slow(0, observation="x" * 33 * 2**20))


async def test_errors_keep_their_type_over_the_bus(cluster):
    async with calling(cluster, patience=0.5) as operators:
        with pytest.raises(Unavailable, match="waystate serve validator"):
            await operators.call(slow(0))
        (replica,) = cluster.serve("validator")
        with pytest.raises(BadInput, match="unknown validator implementation 'nil'; did you mean 'nli'"):
            await operators.call(slow(0, implementation="nil"))
        with pytest.raises(DeadlineExceeded):
            await operators.call(slow(100, operator_timeout=0.1))
        with pytest.raises(WaystateError, match="BrokenValidator failed: KeyError"):
            await operators.call(slow(0, implementation="broken"))
    entries = [json.loads(line) for line in replica.log.read_text().splitlines()]
    assert {entry["service"] for entry in entries} == {"validator"} and "KeyError" in entries[-1]["exception"]


@pytest.mark.slow
async def test_a_call_outlives_a_restart_of_nats(cluster, tmp_path):
    cluster.serve("validator")
    async with connect(cluster.url, "test") as bus, Caller.open(bus, patience=60) as operators:
        bus.nats.options["reconnect_time_wait"] = 0.02
        (server,), before = bus.nats._server_pool, retries("silent")
        call = asyncio.create_task(operators.call(slow(tmp_path)))
        await eventually(lambda: diary(tmp_path, "began"))
        await asyncio.to_thread(cluster.stop_nats)
        # NATS stays away until the attempt in flight is lost, and nats-py by itself would have given up.
        await eventually(lambda: retries("silent") > before)
        await eventually(lambda: server.reconnects > DEFAULT_MAX_RECONNECT_ATTEMPTS or bus.nats.is_closed)
        assert not bus.nats.is_closed and not call.done()
        await asyncio.to_thread(cluster.start_nats)
        await eventually(lambda: len(diary(tmp_path, "began")) > 1)
        release(tmp_path)
        assert (await call).k == 1


def test_a_client_that_we_did_not_write_calls_an_operator_through_reflection(cluster, model):
    buf = need(shutil.which("buf", path=Path(sys.executable).parent), "buf")
    (replica,) = cluster.serve("validator", flags=[f"--base-url={model.url}"])
    request = json.dumps({"targets": ["You see a door."], "observation": "A door."})
    command = [buf, "curl", "--protocol=grpc", "--http2-prior-knowledge", "-d", request]
    answer = json.loads(subprocess.check_output([*command, f"http://{replica.address}/{METHOD}"]))
    assert answer["k"] == (answer["origin"]["calls"][0]["reply"] == "Yes")
    with grpc.insecure_channel(replica.address) as channel:
        health = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    assert health.status == health_pb2.HealthCheckResponse.SERVING
    assert not any("torch" in region.path for region in psutil.Process(replica.pid).memory_maps())
