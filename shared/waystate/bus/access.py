"""Credentials and TLS for NATS. No command line or spec holds them: they come from the environment, or from `up`."""

import contextlib
import os
import ssl
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from nats.aio.client import RawCredentials

from waystate import plugins
from waystate.errors import BadInput, one_line
from waystate.system import tokens

LOCAL_HOST, DEFAULT_PORT = "127.0.0.1", 4222


@contextlib.asynccontextmanager
async def way_to(server: str) -> AsyncIterator[tuple[str, dict[str, Any]]]:
    """The name to show for a bus, and the arguments of nats-py's `connect`.

    An address such as k8s://NAMESPACE/RELEASE is reached through the tunnel that is installed for its scheme.
    """
    if local_token(server):
        # Not by the name localhost, under which another user could listen on ::1.
        url = f"nats://{_local_address(server)}"
        yield without_credentials(server.strip()), {"servers": [url], "token": lambda: _secret_now(url)}
        return
    scheme, is_url, _ = server.strip().lower().partition("://")
    if not is_url or scheme not in plugins.installed("tunnels"):
        yield ",".join(map(without_credentials, _urls(server))), _options() | {"servers": _urls(server)}
        return
    async with plugins.load("tunnels", scheme)(server) as (address, url, token):
        yield address, ({"token": token} if token else _options()) | {"servers": _urls(url)}


def local_token(server: str) -> tokens.Token | None:
    """If that is the bus of a `waystate up` that this user has running."""
    token = tokens.find(address) if (address := _local_address(server)) else None
    return token if token and token.store else None


def _local_address(server: str) -> str:
    with contextlib.suppress(ValueError):
        parts = urlsplit(server.strip() if "://" in server else f"nats://{server.strip()}")
        if parts.scheme == "nats" and parts.hostname in (LOCAL_HOST, "localhost") and "," not in server:
            return f"{LOCAL_HOST}:{parts.port or DEFAULT_PORT}"
    return ""


def _secret_now(server: str) -> str:
    """Each `up` makes a new one, and a service that was started by hand outlasts `down`."""
    return token.secret if (token := local_token(server)) else ""


def _urls(server: str) -> list[str]:
    return [part.strip() for part in server.split(",")]


def _options() -> dict[str, Any]:
    found: dict[str, Any] = {name: _setting(name) for name in ("user", "password", "token")}
    if path := _file("creds"):
        # Given the path, nats-py would misread CRLF, and search any other kind of file for ever.
        found["user_credentials"] = text = RawCredentials(Path(path).read_text(errors="replace"))
        if "BEGIN NATS USER JWT" not in text or "BEGIN USER NKEY SEED" not in text:
            raise BadInput("WAYSTATE_NATS_CREDS must name a NATS credentials file, with a JWT and a seed")
    authority, certificate, key = _file("ca"), _file("cert"), _file("key")
    if authority or certificate:
        try:
            found["tls"] = ssl.create_default_context(cafile=authority)
            if certificate:
                found["tls"].load_cert_chain(certificate, key)
        except OSError as error:
            raise BadInput(
                "WAYSTATE_NATS_CA, WAYSTATE_NATS_CERT and WAYSTATE_NATS_KEY must name PEM files, "
                f"and the key must belong to the certificate: {one_line(error, 100)}"
            ) from None
    return found


def without_credentials(url: str) -> str:
    try:
        parts = urlsplit(url if "://" in url else f"nats://{url}")
        if parts.scheme in ("nats", "tls") and parts.hostname and parts.port != 0:
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    except ValueError:
        pass
    raise BadInput("--server must be a NATS URL, such as nats://127.0.0.1:4222, or k8s://NAMESPACE/RELEASE")


def explain(error: Exception, greeting: dict[str, Any]) -> str:
    """Why a connection failed, and the cure. `greeting` is what the server said first, if it did."""
    if "uthorization" in str(error):
        return (
            "it refused the credentials; set WAYSTATE_NATS_TOKEN, "
            "or WAYSTATE_NATS_USER and WAYSTATE_NATS_PASSWORD, or WAYSTATE_NATS_CREDS. "
            "The bus of `waystate up` admits only the user who started it"
        )
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message}); set WAYSTATE_NATS_CA"
    if greeting.get("tls_verify"):  # Under TLS 1.3 its refusal looks like any other broken connection.
        return "it requires a client certificate that it trusts; set WAYSTATE_NATS_CERT and WAYSTATE_NATS_KEY"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason})"
    if "secure connection" in str(error):
        return "the URL or a WAYSTATE_NATS_ variable asks for TLS, but the server does not offer it"
    return "no NATS server answers there; start one with `waystate up`, or correct --server"


def _setting(name: str) -> str | None:
    return os.environ.get(f"WAYSTATE_NATS_{name.upper()}", "").strip() or None


def _file(name: str) -> str | None:
    if (path := _setting(name)) and not Path(path).is_file():
        raise BadInput(f"WAYSTATE_NATS_{name.upper()} must be the path of a file that exists")
    return path
