"""ScienceWorld's expert or, given the folder of its games, ALFWorld's. Fails if an episode is lost."""

import argparse
import json
import sys

import waystate


def scienceworld(tiny):
    """Variation 0 of each task."""
    return waystate.run(
        env="scienceworld", agent="expert", episodes=1 if tiny else 30, concurrency=1
    ).episodes


def alfworld(folder, tiny):
    """Both test splits."""
    spec = {"env": "alfworld", "agent": "expert", "data": folder, "concurrency": 1}
    spec["episodes"] = 1 if tiny else "all"
    return [e for split in ("valid_unseen", "valid_seen") for e in waystate.run(spec, split=split).episodes]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--tiny", action="store_true")
    asked = parser.parse_args()
    played = alfworld(asked.folder, asked.tiny) if asked.folder else scienceworld(asked.tiny)
    lost = [episode.instance for episode in played if not episode.success]
    longest = max(episode.steps for episode in played)
    print(
        json.dumps(
            {"episodes": len(played), "won": len(played) - len(lost), "longest": longest, "lost": lost}
        )
    )
    sys.exit(bool(lost))
