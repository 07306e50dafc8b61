"""A shop's counter that uses all that a conversation can hold, and an own agent that delegates."""

import testing_agents
from testing_screens import picture

import waystate

NOTE = "メモ: " + "お客様はこの注文の取り消しを希望しています。" * 12


class Refunds(waystate.ToolEnvironment):
    replay = "exact"
    instructions = "You work at a shop's counter.\nLook an order up before you speak of it."

    def start(self, task):
        self.task = task

    @waystate.tool(read_only=True)
    def find_order(self, id: str) -> str:
        """Look an order up."""
        return {"A101": "A desk lamp, paid for.", "A102": "Error in the address, says the courier."}[id]

    @waystate.tool(read_only=True)
    def photograph(self, id: str):
        """See the parcel."""
        return "The parcel:", picture(1, 60)

    def score(self, answer):
        if self.task.get("breaks"):
            raise ZeroDivisionError("the till is empty")
        won = self.task["answer"] in answer
        metrics = {"polite": "please" in answer, "words": len(answer.split())}
        return waystate.Score(won, metrics=metrics, explanation="" if won else "It named the wrong refund.")


def delegates(goal):
    """Its model has one tool, which starts a sub-agent that has the environment's."""

    def delegate(_, arguments):
        return testing_agents.loop(arguments["task"], "You look orders up.")

    tools = [{"type": "function", "function": {"name": "delegate"}}]
    return testing_agents.loop(goal, "You lead, and never look anything up.", tools, delegate)
