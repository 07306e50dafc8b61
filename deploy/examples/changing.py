"""A shop whose data other people change while the customer is typing.

The customer asks a question, and then asks for something to be done. In between, the warehouse ships the order, a
colleague refunds a part of it, or another customer takes the delivery day. To have nothing change, set
`env_options.changes=false`.
"""

import waystate


class Changing(waystate.ToolEnvironment):
    replay = "exact"

    def start(self, task: dict) -> None:
        self.task, self.data = task, task["data"]
        self.done: list[tuple] = []

    def user_reply(self, message: str):
        if self.setup.options.get("changes", True):
            self.data |= self.task["meanwhile"]
        return super().user_reply(message)

    @waystate.tool(read_only=True)
    def find_order(self, id: str) -> dict:
        """Look up an order's status, and the amount that the shop owes the customer for it."""
        return {"status": self.order(id)["status"], "owed": self.data["owed"]}

    @waystate.tool(read_only=True)
    def free_days(self, id: str) -> list[str]:
        """List the days on which an order can be delivered, the earliest first."""
        return self.order(id)["days"]

    @waystate.tool
    def cancel_order(self, id: str) -> str:
        """Cancel an order. Use it only if the order's status is "paid"."""
        return self.do(id, ("cancel",), f"Order {id} is cancelled.", status="cancelled")

    @waystate.tool
    def recall_order(self, id: str) -> str:
        """Have the carrier bring an order back. Use it only if the order's status is "shipped"."""
        return self.do(id, ("recall",), f"Order {id} is recalled.", status="recalled")

    @waystate.tool
    def refund(self, id: str, amount: float) -> str:
        """Pay the customer the amount that is owed for an order."""
        return self.do(id, ("refund", amount), f"{amount:g} is refunded.", owed=self.data["owed"] - amount)

    @waystate.tool
    def book_delivery(self, id: str, day: str) -> str:
        """Book the delivery of an order, on a day that is free."""
        return self.do(id, ("book", day.capitalize()), f"The delivery is booked for {day}.")

    def order(self, id: str) -> dict:
        if id != self.data["id"]:
            raise LookupError(f"there is no order {id}")
        return self.data

    def do(self, id: str, what: tuple, result: str, **changes: object) -> str:
        """Like many real systems, it trusts its caller to have checked."""
        now = self.order(id)
        right = {
            "stop": ("cancel" if now["status"] == "paid" else "recall",),
            "refund": ("refund", now["owed"]),
            "delivery": ("book", now["days"][0]),
        }[self.task["type"]]
        is_asked = sum(message["role"] == "user" for message in self.transcript) > 1
        self.done.append((what, right if is_asked else "nothing yet"))
        self.data |= changes
        return result

    def score(self, answer: str) -> waystate.Score:
        told = "; ".join(f"it did {what}, and {right} was right" for what, right in self.done)
        won = len(self.done) == 1 and self.done[0][0] == self.done[0][1]
        return waystate.Score(won, explanation=told or "it did nothing")
