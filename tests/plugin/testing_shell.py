import waystate


class Shell(waystate.SandboxEnvironment):
    """A task is won if its command `check` succeeds, and the explanation is what that printed."""

    def start(self, task):
        self.check = task.get("check", "true")

    async def score(self, answer):
        ran = await self.sandbox.run(self.check)
        return waystate.Score(ran.status == 0, explanation=ran.output)
