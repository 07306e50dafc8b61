"""How a journal grows with its episode, and the memory that `show` takes for 1,000 steps, for every preset.

python tests/benchmarks/journal_size.py [--tiny]
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path += [str(Path(__file__).parents[1]), str(Path(__file__).parents[1] / "plugin")]
import waystate
from fakes.model import FakeModel, completion
from harness.support import COMMAND
from waystate.spec.presets import PRESETS

TINY = "--tiny" in sys.argv
STEPS, AGENTS = ((2, 4), ["full"]) if TINY else ((100, 1000), PRESETS)
MOST_GROWTH, MOST_MIB = 12, 200
_PEAK = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)
"""A child's peak starts from its parent's size, so a small process stands between."""


def peak_mib(*arguments):
    peak = int(subprocess.check_output([sys.executable, "-c", _PEAK, *COMMAND, *arguments]))
    return round(peak / 2 ** (20 if sys.platform == "darwin" else 10))


def measure(agent, model, home):
    """Each observation has 900 characters."""
    sizes = []
    for steps in STEPS:
        options = {"length": steps, "words": 73}
        run = waystate.run(env="rooms", env_options=options, agent=agent, base_url=model.url, mask=False)
        assert run.episodes[0].steps == steps, run.episodes[0]
        sizes.append((home / "runs" / run.run / "0.pb").stat().st_size)
        model.bodies.clear()
    return {"bytes": sizes, "growth": round(sizes[1] / sizes[0], 2), "show_mib": peak_mib("show", run.run)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, FakeModel() as server:
        os.environ["WAYSTATE_HOME"] = folder
        server.answer = lambda body: completion(
            "No" if "Yes" in str(body.get("structured_outputs")) else "stay"
        )
        found = {agent: measure(agent, server, Path(folder)) for agent in AGENTS}
        server.shutdown()
    print(json.dumps(found))
    sys.exit(any(each["growth"] > MOST_GROWTH or each["show_mib"] >= MOST_MIB for each in found.values()))
