"""OpenEnv's wire protocol. A WebSocket is one session; the HTTP `/reset` and `/step` keep no state.

No redirect is followed and no proxy is used, so the only server reached is the one that was named.
"""

import asyncio
import contextlib
import json
import socket
from typing import Any

import aiohttp
import tenacity
from pydantic import BaseModel, Field, ValidationError
from yarl import URL

from waystate import plugins
from waystate.errors import EnvironmentCrash, EnvironmentFailure, one_line

with plugins.needs_extra("openenv"):
    from websockets.exceptions import ConnectionClosed, WebSocketException
    from websockets.sync.client import ClientConnection, connect

_CONNECT_SECONDS = 10
_MAX_MESSAGE_BYTES = 16 * 2**20


class Reply(BaseModel):
    observation: dict[str, Any]
    reward: float | None = Field(default=None, allow_inf_nan=False)
    done: bool = False


class _Message(BaseModel):
    type: str
    data: dict[str, Any]


class Refused(EnvironmentFailure):
    """What was sent does not fit the server's schema. The session goes on."""


class _Full(EnvironmentFailure):
    pass


class Client:
    def __init__(self, url: str, wait: float) -> None:
        given = URL(url)
        self._secure = given.scheme in ("https", "wss")
        root = given.with_path(given.path.rstrip("/").removesuffix("/ws"))
        self._root = root.with_scheme("https" if self._secure else "http")
        self._wait = wait
        self._open = contextlib.ExitStack()
        self._socket: ClientConnection | None = None

    def action_schema(self) -> dict[str, Any]:
        async def fetch() -> dict[str, Any]:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_CONNECT_SECONDS)) as http,
                http.get(self._root / "schema", allow_redirects=False) as response,
            ):
                if response.status != 200:
                    raise ValueError(f"/schema answered {response.status}")
                return dict((await response.json())["action"])

        try:
            return asyncio.run(fetch())
        except (aiohttp.ClientError, TimeoutError, ValueError, LookupError, TypeError) as error:
            cause = one_line(error, 120) or "it timed out"
            raise EnvironmentFailure(
                f"no OpenEnv server answers at {self._root} ({cause}); start it, or correct the address"
            ) from None

    def reset(self, arguments: dict[str, Any]) -> Reply:
        """Begin a session, as soon as the server has room for one."""
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_Full),
            wait=tenacity.wait_random_exponential(0.05, max=1),
            stop=tenacity.stop_after_delay(self._wait),
            reraise=True,
        )(self._begin, arguments)

    def step(self, action: dict[str, Any]) -> Reply:
        return self._exchange("step", action)

    def close(self) -> None:
        self._socket = None
        self._open.close()

    def _begin(self, arguments: dict[str, Any]) -> Reply:
        self.close()
        address = str((self._root / "ws").with_scheme("wss" if self._secure else "ws"))
        try:
            plain = socket.create_connection((self._root.host, self._root.port or 0), _CONNECT_SECONDS)
            self._open.enter_context(plain).settimeout(None)
            # A server that is busy with a slow step answers no ping; step_timeout is the deadline.
            opening = connect(
                address, sock=plain, max_size=_MAX_MESSAGE_BYTES, ping_interval=None, close_timeout=1
            )
            self._socket = self._open.enter_context(opening)
        except (OSError, ValueError, WebSocketException) as error:
            raise EnvironmentFailure(f"cannot open {address}: {one_line(error, 120)}") from None
        return self._exchange("reset", arguments)

    def _exchange(self, kind: str, data: dict[str, Any]) -> Reply:
        assert self._socket
        try:
            with contextlib.suppress(ConnectionClosed):  # A full server says why and hangs up; read that.
                self._socket.send(json.dumps({"type": kind, "data": data}))
            message = _Message.model_validate_json(self._socket.recv())
            if message.type == "error":
                raise self._failure(kind, message.data)
            return Reply.model_validate(message.data)
        except ConnectionClosed as error:
            raise EnvironmentFailure(
                f"{self._root} closed the connection during {kind}: {one_line(error, 120)}"
            ) from None
        except ValidationError as error:
            problem = _problems(error.errors())
            raise EnvironmentFailure(
                f"{self._root} did not answer {kind} in the OpenEnv format: {problem}"
            ) from None

    def _failure(self, kind: str, error: dict[str, Any]) -> EnvironmentFailure:
        match error.get("code"):
            case "CAPACITY_REACHED":
                limit = error.get("max_sessions")
                return _Full(
                    f"all {limit} sessions of {self._root} stayed busy for {self._wait:g} s; "
                    f"pass --set concurrency={limit}, or raise the server's max_concurrent_envs"
                )
            case "VALIDATION_ERROR" if kind == "step":
                return Refused(_problems(error.get("errors", [])))
            case "EXECUTION_ERROR" if kind == "step":
                return EnvironmentCrash(f"{self._root} failed in step: {one_line(error.get('message'))}")
        return EnvironmentFailure(f"{self._root} failed in {kind}: {one_line(error.get('message'))}")


def _problems(errors: list[Any]) -> str:
    return one_line("; ".join(f"{'.'.join(map(str, error['loc']))}: {error['msg']}" for error in errors), 200)
