"""Somebody who follows a page from top to bottom, with a fake in the place of every model."""

import contextlib
import json
import os
import re
import runpy
from pathlib import Path

import waystate
from fakes.model import arbitrary, calling, completion
from harness.support import COMMAND, cli
from waystate.serving.service import spare_port
from waystate.system import processes

_START_A_MODEL = ("run", "sweep", "optimize")


def answer(body):
    """Just enough for the manual's tasks. Given tools, it calls one and repeats the result."""
    said = json.dumps(body["messages"])
    if factors := re.search(r"What is (\d+) times (\d+)", said):
        return completion(str(int(factors[1]) * int(factors[2])))
    if "## Group 1" in said:
        return completion("1. It runs out of steps")
    sought = re.findall(r"Goal: You hold the (\w+)", said)
    if sought and "structured_outputs" not in body:
        return completion(f"You see the {sought[-1]}.")
    if not body.get("tools"):
        return _with_odds(*arbitrary({"seed": 0} | body))
    if results := [message["content"] for message in body["messages"] if message["role"] == "tool"]:
        return completion(results[-1])
    names = [tool["function"]["name"] for tool in body["tools"]]
    if "bash" in names:
        return calling(("bash", {"command": "sort names.txt > sorted.txt"}))
    if "find_order" in names:
        return calling(("find_order", {"id": [*re.findall(r"A\d{3}", said), "A101"][0]}))
    return calling((names[0], {}))


def _with_odds(status, reply):
    choice = reply["choices"][0]
    if other := {"Yes": "No", "No": "Yes"}.get(said := choice["message"]["content"]):
        odds = [{"token": said, "logprob": -0.1}, {"token": other, "logprob": -2.4}]
        choice["logprobs"] = {"content": [odds[0] | {"top_logprobs": odds}]}
    return status, reply


class Reader:
    def __init__(self, model, collector, monkeypatch):
        model.answer, self.model, self.monkeypatch = answer, model, monkeypatch
        self.port = spare_port()
        self.addresses = {
            r"https?://[\w.:-]+/v1": model.url,
            "http://localhost:6006": collector.http_url,
            "nats://127.0.0.1:4222": f"nats://127.0.0.1:{self.port}",
        }
        self.background = contextlib.ExitStack()
        self.printed = ""

    def close(self):
        self.background.close()
        waystate.down()

    def follow(self, block):
        block = block._replace(code=self._local(block.code))
        if block.file:
            Path(block.file).write_text(block.code)
        if block.language == "python":
            Path("block.py").write_text(block.code)
            runpy.run_path("block.py")
        elif block.language == "sh":
            for program, *words in block.lines():
                assert program in ("export", "waystate"), f"{block.place}: this test cannot run {program}"
                if program == "export":
                    self.monkeypatch.setenv(*words[0].split("=", 1))
                else:
                    self._command(words, block.place)

    def _local(self, code):
        """No example may reach a server that is not this test's own."""
        strange = re.findall(r"\w+://\S+", re.sub("|".join(self.addresses), "", code))
        assert not strange, f"nothing stands in for {strange}"
        code = re.sub("|".join(self.addresses), lambda found: self._stand_in(found[0]), code)
        return re.sub(r"\bMODEL\b", "fake", code)

    def _stand_in(self, address):
        return next(ours for theirs, ours in self.addresses.items() if re.fullmatch(theirs, address))

    def _command(self, words, place):
        if "BASELINE" in words:
            words[words.index("BASELINE")] = waystate.runs()[-2].run
        has_model = {"--base-url", "--resume"} & {*words} or "WAYSTATE_SERVER" in os.environ
        if words[0] in _START_A_MODEL and not has_model:
            words.append(f"--base-url={self.model.url}")
        words += {"up": [f"--port={self.port}"], "ui": ["--port=0", "&"]}.get(words[0], [])
        if words[-1] == "&":
            return self._start(words[:-1], place)
        result = cli(*words)
        self.printed += result.stdout + result.stderr
        assert result.returncode == 0, f"{place}: {words}\n{result.stdout}{result.stderr}"
        return None

    def _start(self, words, place):
        """A server prints one line once it is ready."""
        log = Path(f"{words[0]}.log")
        process = self.background.enter_context(
            processes.launch([*COMMAND, *words], log, processes.python_environment())
        )
        self.background.callback(process.kill)
        assert process.stdout.readline(), f"{place}: {words}\n{log.read_text()}"
