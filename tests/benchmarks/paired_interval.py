"""How often the paired 95% interval holds the true difference: the least and the median over each grid of cases."""

import json
import statistics
import sys
from itertools import product

import instant  # noqa: F401 (it makes the samples of the tests findable)
import numpy as np

from samples import paired_runs as runs

RATES = (0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98)
CORRELATIONS = (-0.9, 0, 0.5, 0.9, 0.99, 1)
RARE = (0, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)
MEANS, SHARED = ((0.5, 0.5), (0.3, 0.7), (0.9, 0.98)), (0, 0.9)
SIZES, WIN_TRIALS, TRIALS = ((12,), 2, 2) if "--tiny" in sys.argv else ((12, 30, 200), 20_000, 2000)

WINS = {
    "success": [runs.disagreements(*case) for case in product(RATES, RATES, CORRELATIONS)],
    "success, rare disagreement": list(product(RARE, RARE)),
}
OTHERS = {
    "partial scores": [runs.partial(*means, *rest) for means, *rest in product(MEANS, (0.3, 10), SHARED)]
    + [runs.rare_collapse(chance) for chance in (0.005, 0.02, 0.1)],
    "repeats": [runs.repeated(*means, *rest) for means, *rest in product(MEANS, (0.3, 10), SHARED, (2, 8))],
    "unbounded": [runs.counted(*means, shared) for means in ((0.2, 0.5), (5, 8)) for shared in SHARED]
    + [runs.skewed(sigma, 2, shared) for sigma in (0.5, 1) for shared in SHARED],
}

if __name__ == "__main__":
    for n in SIZES:
        dice = np.random.default_rng(n)
        found = {kind: [runs.covered_in_wins(dice, n, *c, WIN_TRIALS) for c in WINS[kind]] for kind in WINS}
        found |= {kind: [runs.covered(dice, n, draw, TRIALS) for draw in OTHERS[kind]] for kind in OTHERS}
        for kind, shares in found.items():
            figures = {"least": round(min(shares), 4), "median": round(statistics.median(shares), 4)}
            print(json.dumps({"n": n, "measure": kind, "cases": len(shares)} | figures), flush=True)
