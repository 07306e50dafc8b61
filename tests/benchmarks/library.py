"""A library's desk with 24 made-up tasks, on which the aids for tools are tuned.

python tests/benchmarks/library.py library.jsonl
waystate sweep --env tests/benchmarks/library.py --data library.jsonl --episodes all --vary aids=none,small
"""

import json
import random
import sys
from pathlib import Path

import waystate

NAMES = ["Ines Duarte", "Karl Moberg", "Amina Yusuf", "Pavel Horak", "Grace Lim", "Omar Haddad"]
TITLES = ["Salt Roads", "The Quiet Orchard", "Winter Maps", "A Glass Harbour", "Night Trains", "Paper Moons"]


class Library(waystate.ToolEnvironment):
    replay = "exact"
    horizon = 8

    def start(self, task):
        self.task, self.loans = task, task["loans"]

    @waystate.tool(read_only=True)
    def get_loan(self, number: str) -> dict:
        """Give a loan's member, title, fine and state."""
        return self.loans[number]

    @waystate.tool(read_only=True)
    def member_loans(self, member: str) -> list[str]:
        """Give the numbers of a member's loans, from their full name."""
        return [number for number, loan in self.loans.items() if loan["member"] == member]

    @waystate.tool
    def renew_loan(self, number: str) -> str:
        """Renew a loan that is not overdue."""
        if self.loans[number]["state"] == "open":
            self.loans[number]["state"] = "renewed"
        return f"Loan {number} is {self.loans[number]['state']}."

    def score(self, answer):
        renewed = {number for number, loan in self.loans.items() if loan["state"] == "renewed"}
        return renewed == set(self.task["renews"]) and self.task["says"].lower() in answer.lower()


def task(index):
    dice = random.Random(index)
    a, b, late = (f"L{number}" for number in dice.sample(range(200, 900), 3))
    rows = zip(dice.sample(NAMES, 3), dice.sample(TITLES, 3), dice.sample(range(11, 40), 3), strict=True)
    one, two, three = (dict(zip(("member", "title", "fine"), row, strict=True), state="open") for row in rows)
    three["state"] = "overdue"
    goal, says, renews = [
        (f"Which book is on loan {a}?", one["title"], []),
        (f"Renew loan {a}, please.", "renew", [a]),
        (f"This is {one['member']}. Which book do I have out?", one["title"], []),
        (f"{one['member']} here. I would like to renew my loan.", "renew", [a]),
        (f"Renew both {a} and {b}.", "renew", [a, b]),
        (f"Try to renew {late}, and tell me its state if that fails.", "overdue", []),
        (f"Add up the fines on {a} and {b}.", str(one["fine"] + two["fine"]), []),
        ([f"Who has loan {b}?", "That's me. Renew it for me."], "renew", [b]),
        (f"If the fine on {a} is below 5, renew it. Tell me the fine in any case.", str(one["fine"]), []),
        (f"If the fine on {b} is below 50, renew it. Tell me the fine in any case.", str(two["fine"]), [b]),
        (f"How large is the fine of {two['member']}?", str(two["fine"]), []),
        ([f"I am {two['member']}. What is my loan's number?", "Yes, go ahead and renew it."], "renew", [b]),
    ][index % 12]
    loans = dict(sorted({a: one, b: two, late: three}.items()))
    return {"id": index, "goal": goal, "says": says, "renews": renews, "loans": loans}


if __name__ == "__main__":
    Path(sys.argv[1]).write_text("".join(json.dumps(task(index)) + "\n" for index in range(24)))
