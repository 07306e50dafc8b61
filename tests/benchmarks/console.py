"""The console and `export` with much stored, in files and on JetStream: a run of 10,000 episodes, and 1,000 of 10.

    python tests/benchmarks/console.py [FORMAT]... [--tiny]

The episodes are copies of twenty, with every prompt and reply. A page's time is Chromium's, up to its load event.
"""

import asyncio
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
import waystate
from fakes.model import FakeModel
from harness.support import COMMAND, Cluster, chromium, console
from waystate import journal
from waystate.bus import queue
from waystate.bus.connection import connect
from waystate.bus.layout import SUMMARIES
from waystate.journal import files
from waystate.journal.jetstream import subject_of
from waystate.spec.runs import RunEntry

TINY = "--tiny" in sys.argv
FORMATS = [word for word in sys.argv[1:] if word != "--tiny"]
ORIGINALS, SIZE = (2, 2) if TINY else (20, 1000)
RUNS = {f"20260101_{n:06}": 10 for n in range(SIZE)} | {"20260102_small": SIZE, "20260103_large": 10 * SIZE}
*_, SMALL, LARGE = RUNS
PAGES = {"runs": "/", "run": f"/runs/{LARGE}", "episode": f"/episodes/{LARGE}-{5 * SIZE}"}


async def fill(folder, url):
    with FakeModel() as model:
        run = await waystate.run_async(agent="sdp-probe", base_url=model.url, episodes=ORIGINALS, horizon=6)
    originals = [(e, await files.FileJournal().records(e.id)) for e in run.episodes]
    spec = json.loads(originals[0][1][0].events[0].started.spec)
    async with connect(url, "filler") as bus:
        for run_id, count in RUNS.items():
            await queue.begin(bus, run_id, RunEntry(spec=json.dumps(spec | {"episodes": count})))
            (there := files.FileJournal(folder).folder(run_id)).mkdir(parents=True)
            for index in range(count):
                summary, records = originals[index % len(originals)]
                started = records[0].events[0].started
                started.run_id, started.index = run_id, index
                line = summary.model_copy(update={"id": f"{run_id}-{index}"}).model_dump_json().encode()
                (there / f"{index}.pb").write_bytes(files.delimited(records))
                with (there / files.SUMMARIES).open("ab") as summaries:
                    summaries.write(line + b"\n")
                for record in [journal.new_record((), 1), *records]:
                    await bus.nats.publish(subject_of(f"{run_id}-{index}"), record.SerializeToString())
                await bus.put(SUMMARIES, f"{run_id}.{index}.{summary.outcome}", line)


def load_times(browser, flags):
    """The first load after the console has started, and the median of the next five."""
    with console(*flags) as url, browser.new_page() as page:
        for name, path in PAGES.items():
            seconds = []
            for _ in range(2 if TINY else 6):
                assert page.goto(url + path).ok
                seconds.append(page.evaluate("performance.getEntriesByType('navigation')[0].duration") / 1000)
            yield name, {"first": round(seconds[0], 2), "again": round(statistics.median(seconds[1:]), 2)}


def export(run_id, out, flags):
    began = time.perf_counter()
    process = subprocess.Popen([*COMMAND, "export", run_id, "--rows=chat", f"--out={out}", *flags])
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    peak = usage.ru_maxrss >> (20 if sys.platform == "darwin" else 10)
    return {
        "seconds": round(time.perf_counter() - began, 1),
        "peak_mib": peak,
        "mib": out.stat().st_size >> 20,
    }


def main(work):
    os.environ["WAYSTATE_HOME"], found = str(work / "originals"), {}
    with contextlib.closing(Cluster(work)) as cluster:
        asyncio.run(fill(work / "files", cluster.url))
        with chromium() as browser:
            for store, flags in (("files", []), ("jetstream", [f"--server={cluster.url}"])):
                os.environ["WAYSTATE_HOME"] = str(work / store)
                found[store] = dict(load_times(browser, flags))
                for suffix in FORMATS:
                    found[store][suffix] = {
                        RUNS[run]: export(run, work / f"out.{suffix}", flags) for run in (SMALL, LARGE)
                    }
    return found


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        print(json.dumps(main(Path(temporary))))
