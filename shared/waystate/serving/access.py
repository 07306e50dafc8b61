"""Which services answer only the user who started them."""

import contextlib
from collections.abc import Iterator

from waystate.bus.access import local_token
from waystate.serving.service import ServiceSettings
from waystate.system import tokens


class Guard:
    """It asks for a token on a service that waystate started, that is on the bus of `up`, or that can spend a key.

    Another machine's callers could not read the token, so a service with a public `--host` is left to its network.
    """

    def __init__(self, settings: ServiceSettings, *, has_key: bool = False) -> None:
        private = settings.private or has_key or local_token(settings.server or "")
        self._secret = tokens.new_secret() if private and tokens.is_loopback(settings.host) else ""
        self._address = ""

    @contextlib.contextmanager
    def at(self, address: str) -> Iterator[None]:
        self._address = address
        with (
            tokens.published(address, tokens.Token(self._secret))
            if self._secret
            else contextlib.nullcontext()
        ):
            yield

    def refusal(self, authorization: str) -> str:
        """Empty if a request with that header may be answered."""
        if not self._secret or tokens.same(authorization, f"Bearer {self._secret}"):
            return ""
        return f"this port answers only its owner; send the bearer token in {tokens.file_of(self._address)}"
