"""Runs that exist only as their summaries."""

from waystate.analysis.pairing import Played
from waystate.journal.run_summary import Run
from waystate.journal.summary import Episode
from waystate.spec import Spec
from waystate.spec.runs import Start


def played(name, results, /, *, asked=0, data_hash="d", env_hash="e", **settings):
    """`results` maps each task's id to its success, or to the fields of its episode. A list holds its repeats."""
    spec = Spec.of({"env": "desk.py", "data": "t.jsonl"} | settings)
    fixed = {"task": spec.env, "steps": 1, "probes": 0, "certified": 0, "stop_reason": "horizon"}
    episodes = []
    for seed, (task, repeats) in enumerate(results.items()):
        for repeat, result in enumerate(repeats if isinstance(repeats, list) else [repeats]):
            own = result if isinstance(result, dict) else {"success": result}
            known = {"seed": seed, "instance": task, "task_digest": f"#{task}", "score": own["success"]}
            episodes.append(Episode(id=f"{name}-{len(episodes)}", repeat=repeat, **fixed, **known | own))
    start = Start(time=0, data_sha256=data_hash, environment_sha256=env_hash)
    return Played(spec, Run(run=name, episodes=episodes, asked=asked, repeats=spec.repeats, starts=[start]))
