import pytest

from harness.support import chromium


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    """Whatever it asks of another host, and whatever goes wrong in it, fails the test."""
    with browser.new_context(viewport={"width": 1280, "height": 500}) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
        page.on("request", lambda r: r.url.startswith(("http://127.0.0.1:", "file:")) or faults.append(r.url))
        yield page
    assert faults == []
