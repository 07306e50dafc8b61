import waystate


class Desk(waystate.ToolEnvironment):
    replay = "exact"  # The orders live in this object, so a call is safe to repeat after a crash.

    def start(self, task: dict) -> None:
        self.task, self.orders = task, task["orders"]

    @waystate.tool(read_only=True)
    def find_order(self, id: str) -> dict:
        """Look up an order's customer, item, price and status."""
        return self.orders[id]

    @waystate.tool(read_only=True)
    def orders_of(self, customer: str) -> list[str]:
        """List the ids of a customer's orders, given their full name."""
        return [id for id, order in self.orders.items() if order["customer"] == customer]

    @waystate.tool
    def cancel_order(self, id: str) -> str:
        """Cancel an order that has not been shipped."""
        if self.orders[id]["status"] == "paid":
            self.orders[id]["status"] = "cancelled"
        return f"Order {id} is {self.orders[id]['status']}."

    def score(self, answer: str) -> float:
        cancelled = [id for id, order in self.orders.items() if order["status"] == "cancelled"]
        return cancelled == self.task["cancels"] and self.task["says"].lower() in answer.lower()
