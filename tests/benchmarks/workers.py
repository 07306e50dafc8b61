"""What tool episodes cost in memory and CPU while all of them are under way at once. It needs Linux.

python tests/benchmarks/workers.py [--tiny] [--episodes N] [--rows N] [--imports MODULE...]
"""

import argparse
import fcntl
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

DESK = Path(__file__).parents[2] / "deploy/examples/desk.py"
WAITING = '''

    @waystate.tool(read_only=True)
    def wait(self) -> None:
        """Says that this episode is under way, and returns once all are."""
        open(f"arrived/{os.getpid()}", "w").close()
        with open("gate") as gate:
            fcntl.flock(gate, fcntl.LOCK_SH)
'''
MIB = 2**20


def prepare(folder, rows, imports):
    """The example's desk, with one more tool. Each task's expert calls that just before it answers."""
    header = "".join(f"import {name}\n" for name in ("fcntl", "os", *imports))
    (folder / "desk.py").write_text(header + DESK.read_text() + WAITING)
    tasks = list(map(json.loads, DESK.with_suffix(".jsonl").read_text().splitlines()))
    for task in tasks:
        task["expert"].insert(-1, {"name": "wait", "arguments": {}})
    with (folder / "tasks.jsonl").open("w") as file:
        file.writelines(json.dumps(tasks[row % len(tasks)] | {"id": row}) + "\n" for row in range(rows))
    (folder / "arrived").mkdir()


def cpu_seconds():
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def measure(episodes, rows, imports):
    with tempfile.TemporaryDirectory() as name, (folder := Path(name)).joinpath("gate").open("w") as gate:
        prepare(folder, rows, imports)
        fcntl.flock(gate, fcntl.LOCK_EX)
        flags = ["--env=desk.py", "--data=tasks.jsonl", "--agent=expert", f"--episodes={episodes}", "--json"]
        flags += [f"--set=concurrency={episodes}", "--set=step_timeout=600"]
        variables = os.environ | {"WAYSTATE_HOME": str(folder / "home"), "WAYSTATE_SERVER": ""}
        began, used = time.monotonic(), cpu_seconds()
        command = [sys.executable, "-m", "waystate", "run", *flags]
        with subprocess.Popen(command, cwd=folder, env=variables, stdout=subprocess.PIPE) as run:
            try:
                while len(workers := [int(path.name) for path in (folder / "arrived").iterdir()]) < episodes:
                    assert run.poll() is None and time.monotonic() < began + 600, "not all episodes began"
                    time.sleep(0.05)
                waited = time.monotonic() - began
                tree = [root := psutil.Process(run.pid), *root.children(recursive=True)]
                memory = {process.pid: process.memory_full_info() for process in tree}
            finally:
                gate.close()
            assert json.loads(run.communicate()[0])["success_rate"] == 1
    return {
        "episodes": episodes,
        "rows": rows,
        "total_mib": round(sum(each.pss for each in memory.values()) / MIB),
        "largest_worker_mib": round(max(memory[pid].rss for pid in workers) / MIB, 1),
        "cpu_seconds": round(cpu_seconds() - used, 1),
        "seconds_to_begin": round(waited, 1),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("--episodes", type=int, default=160)
    parser.add_argument("--rows", type=int, nargs="+", default=[160, 100_000])
    parser.add_argument("--imports", nargs="+", default=[], help="what the environment's file imports")
    asked = parser.parse_args(["--episodes=3", "--rows", "3", "300"] if "--tiny" in sys.argv else None)
    print(json.dumps({"cases": [measure(asked.episodes, rows, asked.imports) for rows in asked.rows]}))
