import re
import threading
from collections import Counter

import pytest

from fakes.model import completion


class Doorman:
    """A model for the environment `rooms`. It notes each (room, step) that it is paid for."""

    def __init__(self, server):
        self.paid = Counter()
        self.refuses = lambda room, step: None
        """Gives a server's answer, to take the place of the right one."""
        self.held = threading.Event()
        self.release = threading.Event()
        self.spec = {"env": "rooms", "agent": "react", "concurrency": 1, "model.base_url": server.url}
        server.answer = self.answer

    def answer(self, body):
        if not (places := re.findall(r"Room (\d+), step (\d+)", body["messages"][-1]["content"])):
            return completion("OK")  # After an error, the client tries whether the server still answers.
        room, step = map(int, places[-1])
        if refusal := self.refuses(room, step):
            return refusal
        self.paid[room, step] += 1
        return completion("leave")

    def hold_at(self, *place):
        """That call is answered only after `release`, and with an error."""

        def refuses(*here):
            if here == place and not self.held.is_set():
                self.held.set()
                self.release.wait(60)
                return 400, {"error": {"message": "Too late."}}
            return None

        self.refuses = refuses

    @property
    def flags(self):
        return [f"--set={key}={value}" for key, value in self.spec.items()]


@pytest.fixture
def doorman(model):
    yield (found := Doorman(model))
    found.release.set()


@pytest.fixture(params=["embedded", pytest.param("bus", marks=pytest.mark.slow)])
def server(request, model):
    """None, or the URL of a bus."""
    if request.param == "embedded":
        return None
    cluster = request.getfixturevalue("cluster")
    cluster.serve("runner", "realizer", flags=[f"--base-url={model.url}", "--drain=0"])
    return cluster.url
