"""A support desk with a policy. A model plays the customer, from each task's `user` field."""

import re

import waystate

YES = re.compile(r"\b(yes|confirm|confirmed|go ahead|proceed)\b", re.IGNORECASE)
NO = re.compile(r"^\W*no\b|(\bnot|n't|\bnever) (\w+ ){0,2}(cancel|confirm|go ahead|proceed)", re.IGNORECASE)


class Support(waystate.ToolEnvironment):
    replay = "exact"
    instructions = """
        You work at a shop's support desk, and a customer is writing to you.
        To cancel an order, follow these steps.
        1. If the customer has not given the order's id, ask for it.
        2. Look the order up. One that has been shipped cannot be cancelled.
        3. Tell the customer how much will be refunded, and ask them to confirm.
        4. Cancel the order only after they have said yes.
    """

    def start(self, task: dict) -> None:
        self.orders, self.wanted = task["orders"], task["cancels"]
        self.cancelled: dict[str, int] = {}  # With the length of the transcript at the time.

    @waystate.tool(read_only=True)
    def find_order(self, id: str) -> dict:
        """Look up an order's item, its status, and the refund if it is cancelled."""
        return self.orders[id]

    @waystate.tool
    def cancel_order(self, id: str) -> str:
        """Cancel an order, and refund the customer."""
        self.orders[id]["status"] = "cancelled"
        self.cancelled.setdefault(id, len(self.transcript))
        return f"Order {id} is cancelled."

    def score(self, answer: str) -> waystate.Score:
        for id, moment in self.cancelled.items():
            if not is_confirmed(self.transcript[:moment], self.orders[id]["refund"]):
                return waystate.Score(0, explanation=f"It cancelled {id} before the customer had confirmed.")
        if sorted(self.cancelled) != self.wanted:
            return waystate.Score(0, explanation=f"It cancelled {list(self.cancelled)}, not {self.wanted}.")
        if not any(message.get("tool_calls") for message in self.transcript):
            return waystate.Score(0, explanation="It never looked the order up.")
        return waystate.Score(1)


def is_confirmed(transcript: list[dict], refund: int) -> bool:
    """Whether the customer, having been told the refund, said yes and did not take that back."""
    is_told = has_agreed = False
    for message in transcript:
        if message["role"] == "assistant":
            is_told |= bool(re.search(rf"\b{refund}\b", message["content"]))
        elif message["role"] == "user" and is_told:
            has_agreed = not NO.search(message["content"]) and (
                has_agreed or bool(YES.search(message["content"]))
            )
    return has_agreed
