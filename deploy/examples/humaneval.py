"""HumanEval (Chen et al., 2021), with a shell. `--data` is its HumanEval.jsonl, as it is published."""

import json
import re
import secrets

import waystate

# Each part is compiled apart and none as the main program, so a solution may have any imports and tests of its own.
CHECK = """
import sys, types
module = sys.modules["solution"] = types.ModuleType("solution")
for part in {parts!r}:
    exec(part, vars(module))
print("\\n{mark}")
"""
CODE = re.compile(r"```python\n(.*?)```", re.DOTALL)


class HumanEval(waystate.SandboxEnvironment):
    instructions = """
        The user gives you the start of a Python function. Complete it, and save it with its imports in a new file,
        solution.py, by calling write_file. Only that file is graded. You can then try it out with bash and python3.
        When it is finished, reply with the one word "Done".
    """
    horizon = 10
    sandbox_options = {"command_seconds": 20}  # noqa: RUF012
    task_columns = {"id": "task_id", "goal": "prompt"}  # noqa: RUF012

    def start(self, task: dict) -> None:
        self.task = task

    def expert(self) -> str:
        if len(self.transcript) > 1:
            return "It is in solution.py."
        text = self.task["prompt"] + self.task["canonical_solution"]
        return json.dumps({"name": "write_file", "arguments": {"path": "solution.py", "text": text}})

    async def score(self, answer: str) -> waystate.Score:
        """The metric `knew_how` also counts right code that the model only showed, and never saved."""
        try:
            passed, output = await self.tested(await self.sandbox.read("solution.py"))
        except OSError as error:
            shown = CODE.search(answer)
            knew_how = bool(shown) and (await self.tested(shown[1]))[0]
            return waystate.Score(0, {"knew_how": knew_how}, str(error))
        return waystate.Score(passed, {"knew_how": passed}, output)

    async def tested(self, solution: str) -> tuple[bool, str]:
        # The status would not do, since a solution could end the program before its tests have run.
        mark, task = secrets.token_hex(8), self.task
        parts = [task["prompt"], solution, task["test"], f"check({task['entry_point']})"]
        async with self.fresh_sandbox() as clean:  # The agent may have changed anything in its own.
            await clean.write("/tmp/check.py", CHECK.format(parts=parts, mark=mark))
            ran = await clean.run("{ rm /tmp/check.py; python3; } < /tmp/check.py")
        return mark in ran.output.split(), ran.output.replace(mark, "")[-2000:].strip()
