"""Whatever the pages point to is there, and so is each page that the source points to."""

import re
from urllib.parse import urlsplit

import pytest

from manual import pages

SOURCES = ("shared", "services", "proto", "helm", "deploy", "docker", "tests")
each_page = pytest.mark.parametrize("page", pages.PAGES, ids=lambda page: page.name)


def is_broken(page, link):
    """A link to another site is not followed, since the tests do not use the internet."""
    url = urlsplit(link)
    if url.scheme:
        return url.scheme != "https" or not url.hostname
    target = page.parent / url.path if url.path else page
    return not target.exists() or (bool(url.fragment) and url.fragment not in pages.anchors(target))


@each_page
def test_every_link_leads_to_a_file_and_a_heading(page):
    assert not [link for link in pages.links(page) if is_broken(page, link)]
    assert len(set(anchors := pages.anchors(page))) == len(anchors) or page.name == "CHANGELOG.md"


@pytest.mark.parametrize("link", ["docs/gone.md", "docs/results.md#gone", "#gone", "htp://example.org"])
def test_a_broken_link_would_be_noticed(link):
    assert is_broken(pages.ROOT / "README.md", link)


@each_page
def test_every_file_that_a_page_names_exists(page):
    named = re.findall(rf"(?<![\w/.-])(?:{'|'.join(SOURCES)})/[\w/.*-]*\w", page.read_text())
    assert not [path for path in named if not any(pages.ROOT.glob(path))]


def test_the_readme_leads_to_every_page_and_every_picture_is_shown():
    readme = pages.ROOT / "README.md"
    assert {*(pages.ROOT / "docs").iterdir()} <= {pages.ROOT / link for link in pages.links(readme)}


def test_every_page_that_the_source_names_exists():
    kinds = (".py", ".yaml", ".json", ".html", ".jinja", ".proto", ".sh", ".tpl", ".txt", "")
    paths = [path for folder in SOURCES for path in (pages.ROOT / folder).rglob("*") if path.suffix in kinds]
    broken = [
        f"{path}: {link}"
        for path in paths
        if path.is_file() and path.parent.name != "manual"
        for link in re.findall(r"(?<![\w/])docs/[\w-]+\.md(?:#[\w-]+)?", path.read_text(errors="replace"))
        if is_broken(pages.ROOT / "README.md", link)
    ]
    assert not broken
