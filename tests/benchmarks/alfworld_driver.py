"""Plays ALFWorld games on our driver and on ALFWorld's own, side by side, and times both.

python tests/benchmarks/alfworld_driver.py DATA SPLIT GAMES
"""

import json
import random
import sys
import time
from collections import Counter

import textworld
from alfworld.agents.environment.alfred_tw_env import AlfredDemangler

from waystate import Setup
from waystate.benchmarks.alfworld import games
from waystate.benchmarks.alfworld.environment import AlfWorld


def side_by_side(data, split, seeds, wander=0.4, horizon=50):
    """The seconds that each took, and the games won by an expert that wanders. They must agree at every step."""
    ours, paths = AlfWorld(Setup(data=data, split=split)), games.solvable(games.root(data), split, "")
    theirs = AlfredDemangler(textworld.envs.PddlEnv(textworld.EnvInfos(won=True, admissible_commands=True)))
    sums = Counter()

    def timed(name, call, *arguments):
        began = time.process_time()
        result = call(*arguments)
        sums[name] += time.process_time() - began
        return result

    for seed in seeds:
        dice = random.Random(seed)
        timed("official reset", theirs.load, str(paths[seed]))
        state = timed("official reset", theirs.reset)
        timed("reset", ours.reset, seed)
        task, seen = timed("reset again", ours.reset, seed)
        assert state.feedback.endswith(f"{seen.text}\n\nYour task is to: {task.goal.lower()}")
        for _ in range(horizon):
            action = dice.choice([*seen.actions, "fly"]) if dice.random() < wander else ours.expert()
            seen, (state, _, _) = (
                timed("step", ours.step, action),
                timed("official step", theirs.step, action),
            )
            expected = (state.feedback.strip(), state.admissible_commands, state.won)
            assert (seen.text, seen.actions, seen.success) == expected, (paths[seed], action)
            sums["steps"] += 1
            if seen.done:
                break
        sums["won"] += seen.success
    return sums


if __name__ == "__main__":
    played = int(sys.argv[3])
    sums = side_by_side(sys.argv[1], sys.argv[2], range(played))
    each = {name: played if "reset" in name else sums["steps"] for name in sums.keys() - {"steps", "won"}}
    milliseconds = {name: round(1000 * sums[name] / count, 1) for name, count in sorted(each.items())}
    print(json.dumps({"games": played, "steps": sums["steps"], "won": sums["won"], "ms": milliseconds}))
