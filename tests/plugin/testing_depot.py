"""A task with a rule that its instructions leave out."""

import waystate

RULE = "Parcels over 20 kg go by freight."


class Depot(waystate.ToolEnvironment):
    replay = "exact"
    instructions = "Send the parcel."

    def start(self, task):
        self.kg, self.sent = task["kg"], None

    @waystate.tool
    def send(self, by: str) -> str:
        """By post or by freight."""
        self.sent = self.sent or by
        return "Sent."

    def score(self, answer):
        won = self.sent == ("freight" if self.kg > 20 else "post")
        return waystate.Score(won, explanation="" if won or self.setup.options.get("mute") else RULE)
