"""The episodes that `record.py` has a release play in files, and what the model says in each.

Their environments and spec files are in tests/fixtures/release-NAME/project, which is the folder that they run in.
"""

import json
import re
import threading

from fakes.model import arbitrary, completion

ROLES = {
    "You plan for an agent": "plans",
    "An agent is stuck": "plans",
    "You check": "verdict",
    "The claim is true": "evidence",
    "You keep notes": "notes",
    "An agent is about to act": "probes",
    "You advise an agent": "strategy",
    "You review an agent's steps": "review",
}
NOTES = {
    "It is dark": "lamp: carried, unlit",
    "The lamp is lit": "lamp: lit\nladder: leads down",
    "A jar stands": "your room: cellar\njar: on the barrel",
    "Emma Woodhouse": "first words: Emma Woodhouse was handsome",
    "You hold the key": "key: hand",
    "A draught slams": "door: shut",
    "The door is open": "door: open",
    "Card 1": "cards: about 900",
}


class Script:
    """Gives each role's lines in turn. When the actions run out, it sets `stuck`, and stalls or refuses."""

    def __init__(self, actions=(), plans=(), probes=(), stalls=False):
        self.lines = {"actions": iter(actions), "plans": iter(plans), "probes": iter(probes)}
        self.stalls, self.stuck = stalls, threading.Event()
        self.answer = []
        """What a stop string has cut off, and the next call will ask for."""

    def __call__(self, body):
        system, question = (body["messages"][index]["content"] or "" for index in (0, -1))
        choices = body.get("structured_outputs", {}).get("choice")
        match next((role for start, role in ROLES.items() if system.startswith(start)), "actions"):
            case "plans":
                return completion(next(self.lines["plans"], "You hold the key."))
            case "verdict":
                return completion("Yes" if holds(question) else "No")
            case "evidence":
                return completion("the key")
            case "notes":
                return completion(next((NOTES[cue] for cue in NOTES if cue in question), "nothing new"))
            case "probes":
                return completion(choices[next(self.lines["probes"], 0)])
            case "strategy":
                return completion("Get what opens the way first.")
            case "review":
                return completion("3")
        if self.answer:
            return completion(self.answer.pop())
        if (action := next(self.lines["actions"], None)) is None:
            self.stuck.set()
            threading.Event().wait(None if self.stalls else 0)
            return 400, {"error": {"message": "the script has no action left"}}
        if not isinstance(action, str):
            return calling(*action)
        thought, *self.answer = action.split("Answer: ") if body.get("stop") == ["Answer:"] else [action]
        return completion(thought)


def holds(question):
    """A claim holds if the text has its words. The model is wrong about the hall, and trusts a call that worked."""
    claim = re.search(r"^(?:Does the text state this|Is this now true): (.*)", question, re.MULTILINE)[1]
    return question.count(claim) > 1 or claim == "The hall is lit." or claim in CALLED


def calling(thought, *calls):
    status, body = completion(f"Thought: {thought}", finish_reason="tool_calls")
    body["choices"][0]["message"]["tool_calls"] = [
        {"id": f"call_{n}", "type": "function", "function": {"name": name, "arguments": json.dumps(given)}}
        for n, (name, given) in enumerate(calls)
    ]
    return status, body


CALLED = [
    "The author of Emma is known.",
    "The author of Ulysses is known.",
    "Emma is lent.",
    "The cards are read.",
]
VISIT = [
    ("I need both authors.", ("find_book", {"title": "Emma"}), ("find_book", {"title": "Ulysses"})),
    "Thought: I have both.\nAnswer: Jane Austen and James Joyce.",
    ("I will lend it.", ("lend", {"title": "Emmma", "member": "Ada"})),
    ("The title was misspelt.", ("lend", {"title": "Emma", "member": "Ada"})),
    ("Now for its first page.", ("first_page", {"title": "Emma"})),
    'Thought: That is all.\nAnswer: It is lent, and begins "Emma Woodhouse".',
    ("The catalogue will say.", ("catalogue", {})),
    "Thought: I have counted.\nAnswer: It has 900 cards.",
]
VISIT_PLANS = ["\n".join(CALLED[:2]), f"{CALLED[2]}\nThe first page is known.", CALLED[3]]
LIBRARY = {"env": "library.py", "data": "library.jsonl", "tasks": ["visit"]}

THEFT = ["take key", "open door", "wait", "open door", "take gem", "call Ada", "give gem"]
THEFT_PLANS = [
    "You hold the key.\nThe door is unlocked.\nThe door is open.\nYou hold the gem.",
    "The door is open.\nYou hold the gem.\nYou have met <its owner>.",
    "You have met Ada.",
]
DIRECT = ["take key", "open door", "take gem", "give gem"]
DIRECT_PLAN = ["You hold the key.", "The door is open.", "You hold the gem."]
VAULT = {"env": "vault.py"}
DESCENT = ["light lamp", "jump", "climb down", "take jar"]


def finished():
    """For each run, its spec or the name of its file, and its model."""
    wrong = [("I will look.", ("find_book", {"title": "Emma"})), "Thought: So.\nAnswer: Jane Austen."]
    return {
        "tools-react": (LIBRARY | {"agent": "react"}, Script(VISIT)),
        "tools-sdp": (LIBRARY | {"agent": "sdp"}, Script(VISIT, VISIT_PLANS)),
        "tools-sdp-lost": (LIBRARY | {"tasks": ["author"]}, Script(wrong, [CALLED[1]])),
        "tools-sdp-probe": (
            LIBRARY | {"agent": "sdp-probe", "probe.policy": "judge"},
            Script(
                VISIT[:5] + VISIT[4:], [*VISIT_PLANS[:2], "The first page is known.", CALLED[3]], [0, 0, 0, 1]
            ),
        ),
        "tools-memory": ("memory.yaml", Script(VISIT)),
        "text-sdp": (VAULT, Script(THEFT, THEFT_PLANS)),
        "text-sdp-lost": (
            VAULT | {"horizon": 6},
            Script(
                ["look", "knock", "listen", "take gem", "take key", "look"],
                ["The hall is lit.\nYou hold the map.", "You hold the key.\nYou hold the gem."],
            ),
        ),
        "text-patience": (
            "patience.yaml",
            Script([*DIRECT[:3], "call Ada", "give gem"], ["You hold the map.\nYou hold the gem."]),
        ),
        "text-judge": ("judge.yaml", Script(DIRECT[:2] + DIRECT[1:], ["\n".join(DIRECT_PLAN)], [0, 1])),
        "text-sdp-probe": (VAULT | {"agent": "sdp-probe"}, Script(THEFT[:1] + THEFT, THEFT_PLANS)),
        "text-react": (VAULT | {"agent": "react", "episodes": 2, "concurrency": 1}, Script(THEFT + DIRECT)),
        "text-beliefs": (VAULT | {"beliefs": "text"}, Script(THEFT, THEFT_PLANS)),
        "text-strict": (
            VAULT | {"sdp.mode": "strict"},
            Script(DIRECT, [*DIRECT_PLAN, "The gem is returned."]),
        ),
        "text-full": (
            VAULT | {"agent": "full", "strategy": {"judge": True, "revise": True}},
            Script(THEFT[:1] + THEFT, THEFT_PLANS),
        ),
        "text-react-no-facts": ({"env": "cellar.py", "agent": "react"}, Script(DESCENT)),
        "text-sdp-no-facts": (
            {"env": "cellar.py"},
            Script(DESCENT, ["The lamp is lit.\nYou are in the cellar."]),
        ),
        "objects-full": (
            {"env": "objects:S2", "agent": "full", "horizon": 8, "probe.policy": "periodic"},
            arbitrary,
        ),
    }


def forks():
    """For each fork, the run that it comes from, the step, the given action, and its model."""
    return {
        "fork-text": ("text-sdp", 2, "take gem", Script(["give gem"])),
        "fork-tools": ("tools-react", 6, None, Script(["Thought: I will guess.\nAnswer: A dozen."])),
    }


def unfinished():
    """Runs whose process is killed when the model has no action left."""
    return {
        "unfinished-tools-sdp": (LIBRARY | {"agent": "sdp"}, Script(VISIT[:5], VISIT_PLANS, stalls=True)),
        "unfinished-tools-react": (LIBRARY | {"agent": "react"}, Script(VISIT[:7], stalls=True)),
        "unfinished-text-no-facts": (
            {"env": "cellar.py", "agent": "react"},
            Script(DESCENT[:2], stalls=True),
        ),
        "unfinished-text": (VAULT, Script(THEFT[:5], THEFT_PLANS, stalls=True)),
    }
