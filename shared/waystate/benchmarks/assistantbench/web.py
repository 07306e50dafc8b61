"""Searching the web and reading its pages, for an agent whose addresses are not to be trusted.

Both settings are variables of the process, and not keys of a spec, so that on the bus they are the operator's.
"""

import asyncio
import errno
import ipaddress
import os
import socket
from collections.abc import Sequence
from typing import Any, NamedTuple

import aiohttp
import lxml.etree
import lxml.html
from inscriptis.html_engine import Inscriptis
from inscriptis.model.config import ParserConfig
from pydantic import BaseModel, ValidationError
from yarl import URL

from waystate.errors import BadInput, EnvironmentFailure, one_line

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

MAX_PAGE_BYTES = 2 * 2**20

_SECONDS = 20
_REDIRECTS = 5
_HTML = ("text/html", "application/xhtml+xml")


class Unreadable(Exception):
    """Why a page cannot be had. The web's failure or the agent's, so the episode goes on."""


class Result(BaseModel):
    url: str
    title: str | None = None
    content: str | None = None


class _Results(BaseModel):
    results: list[Result]


class _Document(NamedTuple):
    url: str
    content_type: str
    text: str


def may_connect(host: str, allowed: Sequence[Network]) -> bool:
    """`host` is a numeric address."""
    address = ipaddress.ip_address(host)
    if isinstance(address, ipaddress.IPv6Address):
        address = address.ipv4_mapped or address.sixtofour or address
    site_local = isinstance(address, ipaddress.IPv6Address) and address.is_site_local
    public = address.is_global and not (address.is_multicast or address.is_reserved or site_local)
    return public or any(address in network for network in allowed)


class Web:
    def __init__(self) -> None:
        try:
            self._endpoint = _http(os.environ.get("WAYSTATE_SEARCH_URL", ""))
        except Unreadable:
            raise BadInput(
                "assistantbench needs a search engine; on the machine that runs the episodes, set "
                "WAYSTATE_SEARCH_URL to one that answers in SearXNG's JSON format, "
                "such as http://localhost:8888/search"
            ) from None
        try:
            names = os.environ.get("WAYSTATE_PRIVATE_NETWORKS", "").replace(",", " ").split()
            self._allowed = [ipaddress.ip_network(name) for name in names]
        except ValueError as error:
            raise BadInput(f"WAYSTATE_PRIVATE_NETWORKS: {error}; list networks such as 10.1.0.0/16") from None

    def search(self, words: str) -> list[Result]:
        """A search engine that fails is not the agent's failure, so the episode then ends unscored."""
        try:
            found = asyncio.run(self._get(self._endpoint.update_query(q=words, format="json"), guarded=False))
            return _Results.model_validate_json(found.text).results
        except Unreadable as error:
            problem = str(error)
        except ValidationError:
            problem = "its answer is not JSON with a list of results"
        raise EnvironmentFailure(
            f"the search engine failed ({problem}); check that it is running, and that WAYSTATE_SEARCH_URL is correct"
        )

    def read(self, url: str) -> str:
        """The page as text, with its links."""
        page = asyncio.run(self._get(_http(url), guarded=True))
        if page.content_type not in _HTML:
            return page.text
        try:
            tree = lxml.html.document_fromstring(page.text.encode(), lxml.html.HTMLParser(encoding="utf-8"))
            tree.make_links_absolute(page.url, handle_failures="discard")
            text = Inscriptis(tree, ParserConfig(display_links=True)).get_text()
        except (lxml.etree.LxmlError, ValueError, RecursionError):
            raise Unreadable("it is empty, or not HTML") from None
        return "\n".join(" ".join(line.split()) for line in text.splitlines() if line.strip())

    async def _get(self, url: URL, *, guarded: bool) -> _Document:
        """No message holds the URL, since the search engine's may hold a key."""
        connector = aiohttp.TCPConnector(socket_factory=self._guarded_socket if guarded else None)
        try:
            async with (
                aiohttp.ClientSession(
                    connector=connector, timeout=aiohttp.ClientTimeout(_SECONDS)
                ) as session,
                session.get(url, allow_redirects=guarded, max_redirects=_REDIRECTS) as response,
            ):
                if response.status != 200:
                    raise Unreadable(f"HTTP {response.status}")
                kind = response.content_type
                if guarded and not (kind.startswith("text/") or kind.endswith(("json", "xml"))):
                    raise Unreadable(f"it is {one_line(kind, 60)}, not text")
                body = b""
                while len(body) < MAX_PAGE_BYTES and (
                    more := await response.content.read(MAX_PAGE_BYTES - len(body))
                ):
                    body += more
                return _Document(str(response.url), kind, body.decode(response.charset or "utf-8", "replace"))
        except TimeoutError:
            raise Unreadable(f"no answer in {_SECONDS} s") from None
        except aiohttp.ClientConnectorError as error:
            raise Unreadable(one_line(error.os_error.strerror or "no connection", 100)) from None
        except (aiohttp.ClientError, ValueError, LookupError) as error:
            raise Unreadable(type(error).__name__) from None

    def _guarded_socket(self, target: tuple[Any, ...]) -> socket.socket:
        """Called with the very address that is about to be used, so no redirect or change of DNS gets round it."""
        family, kind, protocol, _, address = target
        if not may_connect(address[0], self._allowed):
            raise PermissionError(errno.EACCES, "its address is private")
        return socket.socket(family, kind, protocol)


def _http(text: str) -> URL:
    try:
        url = URL(text.strip())
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.raw_host:
        raise Unreadable("give a whole address that starts with http:// or https://")
    return url
