#!/bin/bash
cd /app
python3 - << 'END'
import json

from stats import median

cases = {"odd": ([5, 1, 3], 3), "even": ([4, 1, 3, 2], 2.5)}
rewards = {name: int(median(numbers) == right) for name, (numbers, right) in cases.items()}
with open("/logs/verifier/reward.json", "w") as file:
    json.dump({"reward": min(rewards.values()), **rewards}, file)
END
