"""ScienceWorld's expert or, given the folder of its games, ALFWorld's. Fails if an episode is lost."""

import json
import sys

import waystate


def scienceworld():
    """Variation 0 of each task."""
    return waystate.run(env="scienceworld", agent="expert", episodes=30, concurrency=1).episodes


def alfworld(folder):
    """Both test splits."""
    spec = {"env": "alfworld", "agent": "expert", "data": folder, "episodes": "all", "concurrency": 1}
    return [e for split in ("valid_unseen", "valid_seen") for e in waystate.run(spec, split=split).episodes]


if __name__ == "__main__":
    played = alfworld(sys.argv[1]) if sys.argv[1:] else scienceworld()
    lost = [episode.instance for episode in played if not episode.success]
    longest = max(episode.steps for episode in played)
    print(
        json.dumps(
            {"episodes": len(played), "won": len(played) - len(lost), "longest": longest, "lost": lost}
        )
    )
    sys.exit(bool(lost))
