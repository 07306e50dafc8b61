"""The Kubernetes API, as a pod's service account may use it in one namespace.

Each episode has a process of its own, in which the official client would take over a second to import.
"""

import asyncio
import contextlib
import json
import os
import ssl
from pathlib import Path
from typing import Any

import aiohttp
import tenacity
from yarl import URL

from waystate.errors import EnvironmentFailure, one_line

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

Object = dict[str, Any]
"""As the API server sends it."""

_REQUEST_SECONDS, _PING_SECONDS = 15, 25
_PROTOCOL = "v4.channel.k8s.io"
"""Each message starts with the number of its stream."""
_INPUT, _RESULT = b"\0", b"\3"


def address() -> tuple[str, int]:
    return os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])


class _Passing(EnvironmentFailure):
    """Another try may succeed."""


class Api:
    def __init__(self, namespace: str) -> None:
        host, port = address()
        self._server, self._namespace = URL.build(scheme="https", host=host, port=port), namespace
        trust = ssl.create_default_context(cafile=ACCOUNT / "ca.crt")
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=trust, limit=0),
            timeout=aiohttp.ClientTimeout(_REQUEST_SECONDS),
        )

    async def aclose(self) -> None:
        await self._session.close()

    async def listed(self, kind: str, **selectors: str) -> list[Object]:
        return (await self._ask("GET", self._url("api/v1", kind) % selectors))["items"] or []

    async def create_job(self, job: Object) -> None:
        """A conflict means that an earlier try has arrived."""
        await self._ask("POST", self._url("apis/batch/v1", "jobs"), job, harmless=409)

    async def change_job(self, name: str, spec: Object) -> None:
        await self._ask("PATCH", self._url("apis/batch/v1", "jobs") / name, {"spec": spec})

    async def delete_job(self, name: str) -> None:
        with_its_pod = {"propagationPolicy": "Background"}
        await self._ask("DELETE", self._url("apis/batch/v1", "jobs") / name, with_its_pod, harmless=404)

    async def connect(self, pod: str, verb: str, **query: str | list[str]) -> "Streams":
        """`verb` is exec or attach."""
        url = self._url("api/v1", "pods") / pod / verb % dict.fromkeys(("stdin", "stdout", "stderr"), "true")
        try:
            return Streams(
                await self._session.ws_connect(url % query, protocols=[_PROTOCOL], headers=_credentials())
            )
        except (aiohttp.ClientError, TimeoutError) as error:
            raise EnvironmentFailure(f"cannot {verb} in the sandbox's pod: {_told(error)}") from None

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(_Passing),
        wait=tenacity.wait_random_exponential(0.5, 4),
        stop=tenacity.stop_after_delay(_REQUEST_SECONDS),
        reraise=True,
    )
    async def _ask(self, method: str, url: URL, body: Object | None = None, harmless: int = 0) -> Object:
        kind = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        try:
            async with self._session.request(method, url, json=body, headers=_credentials() | kind) as reply:
                text = await reply.text()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise _Passing(f"Kubernetes does not answer: {_told(error)}") from None
        if reply.ok or reply.status == harmless:
            return dict(json.loads(text))
        with contextlib.suppress(ValueError, KeyError):
            text = json.loads(text)["message"]
        failure = _Passing if reply.status == 429 or reply.status >= 500 else EnvironmentFailure
        raise failure(f"Kubernetes answered {reply.status}: {one_line(text)}")

    def _url(self, group: str, kind: str) -> URL:
        return self._server / group / "namespaces" / self._namespace / kind


class Streams(asyncio.ReadTransport):
    """Of one process in a pod. No more output is fetched than its reader has room for."""

    def __init__(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        self._socket, self._has_room = socket, asyncio.Event()
        self.reader = asyncio.StreamReader()
        self.reader.set_transport(self)
        self.resume_reading()

    def pause_reading(self) -> None:
        self._has_room.clear()

    def resume_reading(self) -> None:
        self._has_room.set()

    async def write(self, data: bytes) -> None:
        await self._socket.send_bytes(_INPUT + data)

    async def relay(self) -> Object | None:
        """Feed the reader until the process has ended, and return how it did. None if the connection broke."""
        async with self._socket, contextlib.AsyncExitStack() as stack:
            stack.callback(asyncio.create_task(self._keep_alive()).cancel)
            async for message in self._socket:
                if message.type != aiohttp.WSMsgType.BINARY:
                    break
                if message.data[:1] != _RESULT:
                    self.reader.feed_data(message.data[1:])
                    await self._has_room.wait()
                elif message.data[1:]:
                    return dict(json.loads(message.data[1:]))
        return None

    async def _keep_alive(self) -> None:
        """A load balancer would cut off a silent command. No answer is awaited, since the reader may be paused."""
        with contextlib.suppress(ConnectionError):
            while True:
                await asyncio.sleep(_PING_SECONDS)
                await self._socket.ping()


def _credentials() -> dict[str, str]:
    """The kubelet replaces the token from time to time."""
    return {"Authorization": f"Bearer {(ACCOUNT / 'token').read_text().strip()}"}


def _told(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientResponseError):  # Its text has the URL, and so the whole command.
        return f"Kubernetes answered {error.status}"
    return one_line(error, 200) or f"no reply in {_REQUEST_SECONDS} s"
