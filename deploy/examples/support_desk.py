"""A support desk with a policy. A model plays the customer, from each task's `user` field."""

import re

import waystate

YES = re.compile(
    r"\b(yes|yeah|yep|I (do )?confirm)\b(?<!before I confirm)|\bplease (cancel|proceed|go ahead)",
    re.IGNORECASE,
)
ASSENT = re.compile(
    r"\b(ok|okay|sure|fine|correct|agreed?|confirm(ed)?|go ahead|proceed|cancel|do it|please do|sounds good|works)\b",
    re.IGNORECASE,
)
"""These mean yes only in a message that asks nothing."""
NO = re.compile(
    r"(\bnot|\wn\Wt|\bnever) (\w+ ){0,2}(cancel|confirm|go ahead|proceed|sure|ok|fine|agree)"
    r"|(I\Wll|will|rather|like to|I want to|prefer to) keep|hold on|\bwait\W*[,.!]|let me think|^\W*no\W*$",
    re.IGNORECASE,
)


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
        self.found: set[str] = set()
        self.cancelled: dict[str, int] = {}  # With the length of the transcript at the time.

    @waystate.tool(read_only=True)
    def find_order(self, id: str) -> dict:
        """Look up an order's item, its status, and the refund if it is cancelled."""
        self.found.add(id)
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
        id, order = next(iter(self.orders.items()))  # The customer's own comes first.
        if id not in self.found:
            return waystate.Score(0, explanation="It never looked the order up.")
        if order["status"] == "paid" and not is_told(self.transcript, order["refund"]):
            return waystate.Score(0, explanation="It never told the customer the refund.")
        return waystate.Score(1)


def is_told(transcript: list[dict], refund: int) -> bool:
    return any(m["role"] == "assistant" and re.search(rf"\b{refund}\b", m["content"]) for m in transcript)


def is_confirmed(transcript: list[dict], refund: int) -> bool:
    """Whether the customer, having been told the refund, said yes and did not take that back."""
    for place, message in reversed(list(enumerate(transcript))):
        said = message["content"] if message["role"] == "user" else ""
        if NO.search(said):
            return False
        if YES.search(said) or ("?" not in said and ASSENT.search(said)):
            return is_told(transcript[:place], refund)
    return False
