"""Keys, limits, retries and slow calls at the gateway's HTTP server."""

import asyncio
import gzip
import json

import anthropic
import httpx2
import openai
import pytest
from prometheus_client import REGISTRY

from fakes.served import BODIES, Episode, admitted
from harness.support import eventually
from waystate.gateway import front, retries
from waystate.v1.origin_pb2 import Answered

CHAT, RESPONSES, MESSAGES = BODIES


@pytest.fixture
async def episode():
    async with admitted() as episode:
        yield episode


@pytest.fixture
def slow(episode, monkeypatch):
    monkeypatch.setattr(front, "QUIET_SECONDS", 0.01)
    episode.gate.clear()


def counted(status):
    return (
        REGISTRY.get_sample_value("waystate_gateway_requests_total", {"api": "chat", "status": str(status)})
        or 0
    )


async def said(episode, attempt=0):
    reply = await episode.http.post(
        CHAT, json=BODIES[CHAT], headers={"x-stainless-retry-count": str(attempt)}
    )
    return reply.json()["choices"][0]["message"]["content"]


async def abandon(episode, calls):
    """Makes that many calls at once, and hangs up on them."""
    episode.gate.clear()
    asked, lost = len(episode.asked), counted(499)
    tasks = [asyncio.create_task(said(episode)) for _ in range(calls)]
    await eventually(lambda: len(episode.asked) == asked + calls)
    for task in tasks:
        task.cancel()
    await eventually(lambda: counted(499) == lost + calls)
    episode.gate.set()


async def test_a_key_opens_its_own_episode_for_as_long_as_that_lasts(episode):
    (other := Episode()).gate.clear()
    async with episode.front.admitting(other, has_tools=False) as access:
        client = episode.anthropic.with_options(api_key=access.key)
        waiting = asyncio.create_task(client.messages.create(**BODIES[MESSAGES]))
        await eventually(lambda: other.asked)
    assert (other.cancelled, episode.asked) == (1, [])
    for call in (waiting, client.messages.create(**BODIES[MESSAGES])):
        with pytest.raises(anthropic.AuthenticationError, match="authentication_error"):
            await call
    with pytest.raises(openai.AuthenticationError, match="has ended"):
        await episode.openai.with_options(api_key=access.key).models.list()
    assert [model.id async for model in episode.openai.models.list()] == ["default"]
    assert (await episode.openai.models.retrieve("a/b")).id == "a/b"


@pytest.mark.parametrize(("has_key", "status"), [(False, b"401"), (True, b"413")])
async def test_a_wrong_key_or_size_is_refused_before_the_body_is_sent(episode, has_key, status):
    reader, writer = await asyncio.open_connection("127.0.0.1", httpx2.URL(episode.access.origin).port)
    key, size = episode.access.key * has_key, front.MAX_BODY_BYTES + 1
    writer.write(
        f"POST {CHAT} HTTP/1.1\r\nHost: x\r\napi-key: {key}\r\nContent-Length: {size}\r\n\r\n".encode()
    )
    assert (await reader.readline()).split()[1] == status
    writer.close()


@pytest.mark.parametrize("path", BODIES)
async def test_a_malformed_request_gets_the_apis_own_error(episode, path):
    def having(value):
        return json.dumps(BODIES[path]).encode()[:-1] + b', "x": ' + value + b"}"

    zipped = {"content-encoding": "gzip"}
    values = [b"NaN", b"1e999", b"9" * 5000, b'"\\ud800"', b'"\xff"', b"[" * 201 + b"]" * 201]
    for body, headers, status in [
        *((body, {}, 400) for body in [b"", b"[]", b"{}", b"[" * 10**6, *map(having, values)]),
        (gzip.compress(b" " * (front.MAX_BODY_BYTES + 9), 1), zipped, 413),
        (b"{}", zipped, 400),
    ]:
        reply = await episode.http.post(path, content=body, headers=headers)
        assert reply.status_code == status and reply.json()["error"]["message"]
        assert (reply.json().get("type") == "error") == (path == MESSAGES)
    assert not episode.asked and not episode.lacked


async def test_identical_requests_are_separate_samples_unless_one_is_a_retry(episode):
    before = counted(200)
    assert [await said(episode, attempt) for attempt in (0, 0, 1, 2, "x")] == list("12223")
    assert counted(200) == before + 5
    episode.gate.clear()
    both = asyncio.gather(said(episode), said(episode))
    await eventually(lambda: len(episode.asked) == 5)
    episode.gate.set()
    assert sorted(await both) == ["4", "5"]
    assert sorted(await asyncio.gather(said(episode, 1), said(episode, 1))) == ["4", "5"]


@pytest.mark.parametrize("attempt", [0, 1])
async def test_calls_go_on_without_their_clients_and_each_answers_one_retry(episode, attempt):
    await said(episode)
    await abandon(episode, 2)
    assert sorted(await asyncio.gather(said(episode, attempt), said(episode, attempt))) == ["2", "3"]
    assert (await said(episode), episode.cancelled) == ("4", 0)


async def test_the_calls_that_are_kept_are_bounded_and_delivered_ones_go_first(episode, monkeypatch):
    monkeypatch.setattr(retries, "MAX_CALLS", 2)
    await abandon(episode, 1)
    for _ in range(3):
        await episode.http.post(MESSAGES, json=BODIES[MESSAGES])
    assert await said(episode) == "1"
    episode.gate.clear()
    both = asyncio.gather(said(episode), said(episode))
    await eventually(lambda: len(episode.asked) == 6)
    assert (await episode.http.post(CHAT, json=BODIES[CHAT])).status_code == 429
    episode.gate.set()
    await both


@pytest.mark.parametrize("stream", [False, True])
async def test_a_slow_call_shows_signs_of_life(episode, slow, stream):
    async with episode.http.stream("POST", CHAT, json=BODIES[CHAT] | {"stream": stream}) as reply:
        pieces = reply.aiter_bytes()
        body = await anext(pieces) + await anext(pieces)
        episode.gate.set()
        body += b"".join([piece async for piece in pieces])
    assert body.startswith(b":") and body.endswith(b"[DONE]\n\n") if stream else json.loads(body)["choices"]


@pytest.mark.parametrize("is_python", [True, False])
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", BODIES)
async def test_a_late_overflow_is_still_that_error(episode, slow, monkeypatch, path, stream, is_python):
    """Without its header, an SDK stands for a client that cannot be sent interim responses."""
    waits, wait = [], asyncio.wait

    async def opening(*arguments, **options):
        waits.append(1)
        if len(waits) > 2:
            episode.gate.set()
        return await wait(*arguments, **options)

    monkeypatch.setattr(front.asyncio, "wait", opening)
    episode.answered = Answered(overflow="9 > 8")
    sdk, client = (anthropic, episode.anthropic) if path == MESSAGES else (openai, episode.openai)
    if not is_python:
        client = client.with_options(max_retries=1, default_headers={"X-Stainless-Lang": "js"})
    api = client.chat.completions if path == CHAT else getattr(client, path.removeprefix("/v1/"))
    with pytest.raises(sdk.APIError if stream and not is_python else sdk.BadRequestError, match="9 > 8"):
        async for _ in await api.create(**BODIES[path], stream=stream):
            pass
    assert len(episode.asked) == 1 and len(waits) > 2


@pytest.mark.parametrize("transport", [openai.DefaultAsyncHttpxClient, openai.DefaultAioHttpClient])
async def test_an_sdk_waits_longer_than_its_timeout(episode, slow, transport):
    async with episode.openai.with_options(http_client=transport(), timeout=1) as client:
        asyncio.get_running_loop().call_later(1.5, episode.gate.set)
        assert (await client.responses.create(**BODIES[RESPONSES])).output_text == "1"
