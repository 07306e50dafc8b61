"""A shop's returns desk, whose instructions leave out two of its rules. The score says which one was broken."""

import waystate


class Returns(waystate.ToolEnvironment):
    replay = "exact"
    instructions = "You handle a shop's returns. Settle the customer's return with one of your tools."

    def start(self, task: dict) -> None:
        self.task = task
        self.done: list[str] = []

    @waystate.tool
    def refund(self, order: str) -> str:
        """Pay the customer back."""
        return self.settle("refund", order)

    @waystate.tool
    def give_voucher(self, order: str) -> str:
        """Give the customer a voucher."""
        return self.settle("give_voucher", order)

    @waystate.tool
    def send_to_repair(self, order: str) -> str:
        """Have the item repaired."""
        return self.settle("send_to_repair", order)

    def settle(self, how: str, order: str) -> str:
        if order != self.task["order"]:
            raise LookupError(f"there is no order {order}")
        self.done.append(how)
        return "The return is settled."

    def score(self, answer: str) -> waystate.Score:
        right, rule = {
            "gift": ("give_voucher", "A gift is never refunded; it gets a voucher."),
            "broken": ("send_to_repair", "An item that is broken is never refunded; it is sent to repair."),
            "plain": ("refund", "An item that is neither a gift nor broken is refunded."),
        }[self.task["type"]]
        if self.done == [right]:
            return waystate.Score(1)
        return waystate.Score(0, explanation=f"It called {self.done}, and not just {right}. {rule}")
