"""What the gateway adds to a model call, against LiteLLM's proxy and against no proxy at all.

The server answers at once. The same client, `gateway_load.py`, calls it directly, through LiteLLM, and as the agent of
a real episode, embedded and on the bus. They take turns, and each figure is the median of three rounds. Then one long
episode shows whether a call costs more for those before it. `--tiny` only shows that all of ours still runs.
"""

import argparse
import asyncio
import contextlib
import functools
import json
import multiprocessing
import os
import secrets
import socket
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import gateway_load
import instant  # noqa: F401  It puts the tests' packages on the path.
from aiohttp import web

import waystate
from harness.support import Cluster, until
from waystate.serving.service import spare_port

AT_ONCE, SECONDS, LONG_SECONDS, ROUNDS = 32, 1, 10, 3
AGENT = f"{gateway_load.__file__}:main"
LITELLM = Path(__file__).parents[2] / ".venv" / "litellm" / "bin" / "litellm"
PIECES = ["Your", " parcel", " is", " on", " its", " way", " for", f" {gateway_load.LAST_WORD}"]


def serve_model(listener):
    head = {"id": "chatcmpl-1", "created": 1, "model": gateway_load.MODEL}
    usage = {"usage": {"prompt_tokens": 1000, "completion_tokens": 8, "total_tokens": 1008}}

    def chunk(delta, finish=None, **more):
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        return json.dumps(head | {"object": "chat.completion.chunk", "choices": choices} | more)

    chunks = [*(chunk({"role": "assistant", "content": text}) for text in PIECES), chunk({}, "stop", **usage)]
    events = "".join(f"data: {data}\n\n" for data in [*chunks, "[DONE]"])
    message = {"role": "assistant", "content": "".join(PIECES)}
    choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
    whole = json.dumps(head | {"object": "chat.completion", "choices": choices} | usage)

    async def answer(request):
        if (await request.json()).get("stream"):
            return web.Response(text=events, content_type="text/event-stream")
        return web.json_response(text=whole)

    async def listing(_):
        return web.json_response({"data": [{"id": gateway_load.MODEL}]})

    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", answer), web.get("/v1/models", listing)])
    web.run_app(app, sock=listener, print=None, access_log=None)


@contextlib.contextmanager
def model_server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        process = multiprocessing.get_context("spawn").Process(target=serve_model, args=[listener])
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        finally:
            process.kill()


@contextlib.contextmanager
def litellm(model_url, folder):
    """One worker, as an embedded run is one process. It has no database, and fetches and reports nothing."""
    port, key, log = spare_port(), f"sk-{secrets.token_hex(24)}", folder / "litellm.log"
    route = {"model": f"openai/{gateway_load.MODEL}", "api_base": model_url, "api_key": "none"}
    config = {
        "model_list": [{"model_name": gateway_load.MODEL, "litellm_params": route}],
        "general_settings": {"master_key": key, "disable_spend_logs": True, "disable_error_logs": True},
        "litellm_settings": {"set_verbose": False, "json_logs": True},
        "router_settings": {"routing_strategy": "simple-shuffle"},
    }
    (file := folder / "litellm.yaml").write_text(json.dumps(config))
    variables = {"LITELLM_MODE": "PRODUCTION", "LITELLM_LOG": "ERROR", "LITELLM_TELEMETRY_DISABLED": "True"}
    lists = "MODEL_COST_MAP ANTHROPIC_BETA_HEADERS AUTOROUTER_PRESETS BLOG_POSTS POLICY_TEMPLATES".split()
    variables |= {f"LITELLM_LOCAL_{name}": "True" for name in lists} | {"PYTHONPATH": ""}
    command = [LITELLM, f"--config={file}", "--host=127.0.0.1", f"--port={port}", "--num_workers=1"]

    def is_up():
        if process.poll() is not None:
            sys.exit(f"LiteLLM did not start:\n{log.read_text()}")
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    with (
        log.open("wb") as out,
        subprocess.Popen(command, stdout=out, stderr=out, env=os.environ | variables) as process,
    ):
        try:
            until(is_up, 300)  # The first time, Python compiles it.
            yield f"http://127.0.0.1:{port}/v1", key
        finally:
            process.kill()


def as_client(url, key, **load):
    return asyncio.run(gateway_load.measure(url, key, **load))


def as_agent(folder, place, **load):
    (data := folder / "tasks.jsonl").write_text(json.dumps({"id": 0, "goal": json.dumps(load), "answer": 0}))
    (episode,) = waystate.run(env="tasks", data=str(data), agent=AGENT, horizon=100_000, **place).episodes
    assert episode.stop_reason == "environment_done", episode
    found = json.loads(episode.answer)
    assert episode.steps == found["calls"] + gateway_load.WARM_UP_CALLS
    return found


def compare(contenders, seconds, rounds, is_stream):
    def medians(key, at_once):
        load = {"at_once": at_once, "seconds": seconds, "is_stream": is_stream}
        found = [{name: play(**load)[key] for name, play in contenders.items()} for _ in range(rounds)]
        print(load, key, found, file=sys.stderr)
        return {name: statistics.median(each[name] for each in found) for name in contenders}

    waits, rates = medians("ms", 1), medians("rate", AT_ONCE)
    direct = waits.pop("direct")
    return {
        "direct_ms": round(direct, 2),
        "added_ms": {name: round(ms - direct, 2) for name, ms in waits.items()},
        "calls_per_second": {name: round(rate) for name, rate in rates.items()},
        "ratio": round(rates["waystate"] / rates["litellm"], 2) if "litellm" in rates else None,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="a few calls, and no LiteLLM")
    tiny = parser.parse_args().tiny
    seconds, long_seconds, rounds = (0.05, 0.05, 1) if tiny else (SECONDS, LONG_SECONDS, ROUNDS)
    with tempfile.TemporaryDirectory() as name, model_server() as url, contextlib.ExitStack() as stack:
        folder = Path(name)
        os.environ.update(WAYSTATE_HOME=str(folder / "home"), WAYSTATE_ALLOWED_COMMANDS=AGENT)
        cluster = stack.enter_context(contextlib.closing(Cluster(folder)))
        cluster.serve("gateway", "runner", "realizer", flags=[f"--base-url={url}", f"--data-root={folder}"])
        contenders = {
            "direct": functools.partial(as_client, url, "none"),
            "waystate": functools.partial(as_agent, folder, {"base_url": url}),
            "waystate_bus": functools.partial(as_agent, folder, {"server": cluster.url}),
        }
        if not tiny:
            contenders["litellm"] = functools.partial(as_client, *stack.enter_context(litellm(url, folder)))
        whole, streamed = (compare(contenders, seconds, rounds, is_stream) for is_stream in (False, True))
        long = contenders["waystate"](at_once=1, seconds=long_seconds, is_stream=False)
    long = {key: round(long[key], 2) for key in ("calls", "first_ms", "last_ms")}
    print(json.dumps({"streamed": streamed, "long_episode": long} | whole))


if __name__ == "__main__":
    main()
