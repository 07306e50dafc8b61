"""How quickly a sandbox starts and runs a command, and whether many episodes can hold one at once."""

import argparse
import asyncio
import json
import statistics
import tempfile
import threading
import time
from pathlib import Path

import psutil

import waystate
from waystate.environments.sandbox.sandbox import Sandbox
from waystate.environments.sandbox.settings import Settings


class Waiting(waystate.SandboxEnvironment):
    async def score(self, answer):
        return await self.sandbox.read("own") == f"{answer}\n"


async def timings(settings, count):
    """A start lasts until the first command has answered."""
    starts, commands = [], []
    for _ in range(count):
        began = time.perf_counter()
        sandbox = await Sandbox.start(settings)
        starts.append((ready := time.perf_counter()) - began)
        assert await sandbox.run("echo here") == ("here\n", 0)
        commands.append(time.perf_counter() - ready)
        await sandbox.aclose()
    return {
        "start_ms": round(1000 * statistics.median(starts), 1),
        "slowest_start_ms": round(1000 * max(starts), 1),
        "command_ms": round(1000 * statistics.median(commands), 1),
    }


def crowd(count, seconds, options):
    """Each episode sleeps in its sandbox, and the sleepers are counted from outside."""
    pause, peak, over = f"{seconds}.0731", {"at_once": 0, "memory_mb": 0}, threading.Event()
    idle = psutil.virtual_memory().available

    def watch():
        while not over.wait(0.5):
            now = sum(each.info["cmdline"] == ["sleep", pause] for each in psutil.process_iter(["cmdline"]))
            if now >= peak["at_once"]:
                peak.update(at_once=now, memory_mb=(idle - psutil.virtual_memory().available) >> 20)

    with tempfile.TemporaryDirectory() as folder:
        with (data := Path(folder, "tasks.jsonl")).open("w") as file:
            for number in range(count):
                call = {"name": "bash", "arguments": {"command": f"echo {number} > own; sleep {pause}"}}
                print(json.dumps({"id": number, "goal": "Wait.", "expert": [call, str(number)]}), file=file)
        threading.Thread(target=watch).start()
        try:
            run = waystate.run(
                env=__file__,
                data=str(data),
                agent="expert",
                concurrency=count,
                env_options={"sandbox": options},
            )
        finally:
            over.set()
    return peak | {"won": sum(bool(episode.success) for episode in run.episodes)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image", help="Use a container of this image.")
    parser.add_argument("--episodes", type=int, default=64)
    parser.add_argument("--tiny", action="store_true")
    arguments = parser.parse_args()
    options = {"image": arguments.image} if arguments.image else {}
    found = asyncio.run(timings(Settings(**options), 2 if arguments.tiny else 50))
    print(json.dumps(found | crowd(*((2, 1) if arguments.tiny else (arguments.episodes, 20)), options)))


if __name__ == "__main__":
    main()
