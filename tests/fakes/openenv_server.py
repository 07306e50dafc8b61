"""Three environments on the real OpenEnv server, under /guess, /walk and /tools. It takes a port, or prints one."""

import random
import socket
import sys

import uvicorn
from fastapi import FastAPI
from fastapi.responses import RedirectResponse
from fastmcp import FastMCP
from openenv.core import env_server
from openenv.core.env_server import Action, Environment, Observation, State, create_app


class Guess(Action):
    number: int


class Answer(Observation):
    message: str
    legal_actions: list[int] = []  # noqa: RUF012


class Guessing(Environment):
    """The number is the seed. The server has the default room for one session."""

    state = State()

    def reset(self, seed=None, top=3):
        self.left, self.secret = list(range(top)), seed % top
        return Answer(message=f"Guess the number under {top}.", legal_actions=self.left)

    def step(self, action):
        if action.number < 0:
            raise ValueError("the dice fell off the table")
        self.left = [number for number in self.left if number != action.number]
        won = action.number == self.secret
        return Answer(message="Right." if won else "Wrong.", legal_actions=self.left, reward=won, done=won)


class Stride(Action):
    way: str
    paces: int


class Place(Observation):
    at: int
    note: str = ""


class Walking(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True
    state = State()

    def reset(self):
        self.at = 0
        return Place(at=0, note="Walk east to 4.")

    def step(self, action):
        gain = action.paces if action.way == "east" else -action.paces
        self.at += gain
        return Place(at=self.at, reward=gain, done=self.at == 4)


class Tools(env_server.MCPEnvironment):
    state = State()

    def __init__(self):
        tools = FastMCP("tools")

        @tools.tool
        def shout(words: str) -> str:
            return words.upper()

        @tools.tool
        def read_note() -> str:
            """Read the note that lies beside the safe."""
            return f"The code of the safe is {self.code}."

        @tools.tool
        def open_safe(code: int) -> str:
            """Open the safe with its code."""
            if code != self.code:
                raise ValueError("that is not the code")
            self.opened = True
            return "The safe is open."

        super().__init__(tools)

    def reset(self, seed=0, **_):
        self.code, self.opened = random.Random(seed).randrange(1000, 10_000), False
        return Observation()

    async def step_async(self, action, **options):
        observation = await super().step_async(action, **options)
        observation.reward, observation.done = float(self.opened), self.opened
        return observation

    def _step_impl(self, action, **_):
        return Observation()


app = FastAPI()
app.mount("/guess", create_app(Guessing, Guess, Answer))
app.mount("/walk", create_app(Walking, Stride, Place, max_concurrent_envs=4))
app.mount("/tools", create_app(Tools, env_server.CallToolAction, env_server.CallToolObservation))
app.get("/moved/schema")(lambda: RedirectResponse("/guess/schema"))

if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
