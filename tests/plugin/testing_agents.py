"""Own agents that need only the standard library. Run as a script, it is `loop`."""

import contextlib
import json
import os
import subprocess
import sys
import time
import urllib.error
import urllib.request
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def post(url, body):
    headers = {
        "Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}",
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
    }
    with urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers)) as reply:
        return json.load(reply)


def chat(messages, **more):
    body = {"model": "its-own", "messages": messages, **more}
    return post(f"{os.environ['OPENAI_BASE_URL']}/chat/completions", body)["choices"][0]["message"]


def mcp(method, **params):
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return post(os.environ["WAYSTATE_MCP_URL"], message)["result"]


def offered():
    found = mcp("tools/list")["tools"]
    return [
        {"type": "function", "function": {"name": t["name"], "parameters": t["inputSchema"]}} for t in found
    ]


def use(name, arguments):
    return mcp("tools/call", name=name, arguments=arguments)["content"][0]["text"]


def loop(goal, system="Be exact.", tools=None, use=use, **more):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": goal}]
    tools = tools or offered()
    while (reply := chat(messages, tools=tools or None, **more)).get("tool_calls"):
        messages.append(reply)
        for call in reply["tool_calls"]:
            result = use(call["function"]["name"], json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return reply["content"]


def own_tools(goal, system="Be exact."):
    made = []

    def add(name, arguments):
        made.append(arguments["n"])
        return f"The total is {sum(made)}."

    return loop(goal, system, [{"type": "function", "function": {"name": "add"}}], add)


def in_any_order(goal):
    """Makes the calls of one reply backwards if BACKWARDS is set, as a race between threads may."""
    messages, order = [{"role": "user", "content": goal}], -1 if "BACKWARDS" in os.environ else 1
    while calls := (reply := chat(messages, tools=offered())).get("tool_calls"):
        made = {c["id"]: use("add", json.loads(c["function"]["arguments"])) for c in calls[::order]}
        messages += [
            reply,
            *({"role": "tool", "tool_call_id": c["id"], "content": made[c["id"]]} for c in calls),
        ]
    return reply["content"]


def routed(goal):
    """Shows its own tools only in its second call."""
    chat([{"role": "system", "content": "You route."}, {"role": "user", "content": goal}])
    return own_tools(goal)


def stamped(goal):
    return loop(goal, f"Be exact. This is request {uuid.uuid4().hex}. Take care.")


def fan_out(goal):
    """Three sub-agents at once, of which two are asked the very same, and then one that sums up."""
    with ThreadPoolExecutor(3) as pool:
        found = list(
            pool.map(lambda role: own_tools(goal, f"You are {role}."), ["a clerk", "a clerk", "an auditor"])
        )
    return loop(f"{goal} The others say: {found}", "You lead.")


def briefed(goal):
    """A call without tools, and then the loop, which wants its answer in a format."""
    chat([{"role": "system", "content": "You brief."}, {"role": "user", "content": goal}], model="briefer")
    shape = {"name": "total", "schema": {"type": "integer"}}
    return loop(goal, response_format={"type": "json_schema", "json_schema": shape}, temperature=0)


def crashes(goal):
    chat([{"role": "user", "content": goal}])
    raise KeyError("no such drawer")


def hangs(goal):
    chat([{"role": "user", "content": goal}])
    stray = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True)
    print(f"waiting for ever, as {os.getpid()} and {stray.pid}", file=sys.stderr)
    time.sleep(600)


def sends(goal):
    return chat(**json.loads(goal))["content"]


def guesses(goal):
    return "0"


def embeds(goal):
    post(f"{os.environ['OPENAI_BASE_URL']}/embeddings", {"model": "m", "input": goal})


def does_without(goal):
    with contextlib.suppress(urllib.error.HTTPError):
        embeds(goal)
    crashes(goal)


def babbles(goal):
    while True:
        use("no_such_tool", {})


def compacts(goal):
    try:
        chat([{"role": "user", "content": goal + " filler" * 2000}])
    except urllib.error.HTTPError as error:
        assert json.load(error)["error"]["code"] == "context_length_exceeded"
    return loop(goal)


def tells(episode):
    chat([{"role": "user", "content": episode}])
    return {"variables": dict(os.environ), "goal": episode.goal, "messages": episode.messages}


def waits(goal):
    """Before each tool, until the file that GATE names is gone."""

    def gated(name, arguments):
        (gate := Path(os.environ["GATE"])).with_suffix(f".{os.getpid()}").touch()
        while gate.exists():
            time.sleep(0.02)
        return use(name, arguments)

    return loop(goal, use=gated)


if __name__ == "__main__":
    print(loop(sys.stdin.read()))
