"""How whichever waystate is importable reads a stored run, and what it asks a model. It uses only the public API."""

import hashlib
import json
import tempfile
from pathlib import Path

import waystate
from fakes.model import completion
from promises.answers import answer

AGENTS = {
    "react": {"agent": "react"},
    "sdp": {"agent": "sdp"},
    "react with a strategy": {"agent": "strata"},
    "sdp with a strategy": {"agent": "sdp", "strategy": {"enabled": True}},
}
COMPACT = [f"{agent} in {env}" for agent in AGENTS for env in ("objects:S1", "cellar.py")]
"""The first of those environments gives facts, and the second gives none."""


def reading(run):
    episodes = waystate.load(run).episodes
    return {
        "summaries": [episode.model_dump(mode="json") for episode in episodes],
        "journals": [answer(f"show {episode.id}") for episode in episodes],
        "findings": [waystate.explain(episode.id).model_dump(mode="json") for episode in episodes],
        "analysis": waystate.analyse(run).model_dump(mode="json"),
        **{rows: exported(run, rows) for rows in ("steps", "transitions", "chat")},
    }


def exported(run, rows):
    with tempfile.TemporaryDirectory() as folder:
        waystate.export(run, path := Path(folder, "rows.jsonl"), rows=rows)
        return list(map(json.loads, path.read_text().splitlines()))


def moves(run):
    """What was done in each step of the run's first episode, and what came of it."""
    rows = [row for row in exported(run, "steps") if row["episode"] == f"{run}-0"]
    return [(row["action"], row["probe"], row["observation"]) for row in rows if row["step"]]


def by_its_messages(body):
    """A pure function of the prompt, which plays cellar.py well enough to get on in it."""
    number = hashlib.sha256(json.dumps(body["messages"]).encode()).digest()[0]
    system, question = (body["messages"][index]["content"] for index in (0, -1))
    if choices := body.get("structured_outputs", {}).get("choice"):
        return completion("No" if choices == ["Yes", "No"] and number % 3 else choices[number % len(choices)])
    if system.startswith("You keep notes"):
        lamp = "lit" if "The lamp is lit" in question else "dark" if "It is dark" in question else ""
        return completion(f"lamp: {lamp}" if lamp else f"jar: on barrel {number}")
    if system.startswith("You hold the jar."):
        return completion(
            "take jar" if "barrel" in question else "climb down" if "lit" in question else "light lamp"
        )
    return completion(f"You see the sign {number}.\nYou hold the coin {number}.")


def compact_requests(case, model):
    """The messages of each request in one episode with `compact: true`, and the replies that it is held to."""
    agent, env = case.split(" in ")
    model.answer, model.bodies = by_its_messages, []
    waystate.run(AGENTS[agent], env=env, compact=True, horizon=6, base_url=model.url)
    return [
        {"messages": body["messages"], "choices": body.get("structured_outputs", {}).get("choice")}
        for body in model.bodies
    ]
