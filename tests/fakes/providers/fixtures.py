import contextlib

import pytest

from fakes import providers as mocks
from waystate.model.providers import PROVIDERS


@pytest.fixture
def start(monkeypatch):
    """Starts a provider's mock. Its `settings` are what a user gives, and the provider that its host would tell."""
    monkeypatch.setenv("WAYSTATE_API_KEY", mocks.KEY)
    with contextlib.ExitStack() as stack:

        def start(kind):
            stack.callback((server := stack.enter_context(kind())).shutdown)
            server.settings = {"name": server.model, "base_url": server.url}
            server.settings |= {"provider": server.provider} if PROVIDERS[server.provider].hosts else {}
            return server

        yield start
