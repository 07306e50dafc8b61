"""What it costs to open WebShop and HotpotQA, with the samples' records repeated under new ids.

    python tests/benchmarks/loading.py [TIMES]

The first opening builds the index. Each is in a process of its own, whose peak memory is reported.
"""

import json
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
from harness.benchmark_data import sample
from waystate import Setup, plugins

EPISODES = 100


def webshop(folder, times):
    products, labels = (
        json.loads((sample("webshop") / f"items_{name}_1000.json").read_bytes())
        for name in ("shuffle", "ins_v2")
    )
    copies = [(f"{n:010}", product) for n, product in enumerate(products * times)]
    with (folder / "items_shuffle_1000.json").open("w") as file:
        json.dump([product | {"asin": asin} for asin, product in copies], file)
    with (folder / "items_ins_v2_1000.json").open("w") as file:
        json.dump({asin: labels.get(product["asin"], {}) for asin, product in copies}, file)
    return len(copies)


def hotpotqa(folder, times):
    name = "hotpot_dev_distractor_v1.json"
    questions = json.loads((sample("hotpotqa") / name).read_bytes()) * times
    with (folder / name).open("w") as file:
        json.dump([question | {"_id": str(n)} for n, question in enumerate(questions)], file)
    return len(questions)


def opened(name, folder):
    os.environ["WAYSTATE_HOME"] = folder
    kind, began = plugins.load("environments", name), time.perf_counter()
    environment, ready = kind(Setup(data=folder)), time.perf_counter()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> (20 if sys.platform == "darwin" else 10)
    for seed in range(EPISODES):
        environment.reset(seed)
        environment.step(environment.expert())
    each = 1000 * (time.perf_counter() - ready) / EPISODES
    return {"seconds": round(ready - began, 2), "peak_mib": peak, "ms_to_reset_and_search": round(each, 1)}


if __name__ == "__main__":
    for write in (webshop, hotpotqa):
        with (
            tempfile.TemporaryDirectory() as folder,
            ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"), max_tasks_per_child=1) as pool,
        ):
            times = int(sys.argv[1]) if sys.argv[1:] else 10
            figures = {"records": pool.submit(write, Path(folder), times).result()}
            figures["mib"] = sum(path.stat().st_size for path in Path(folder).glob("*.json")) >> 20
            for opening in ("first", "again"):
                figures[opening] = pool.submit(opened, write.__name__, folder).result()
        print(json.dumps({write.__name__: figures}), flush=True)
