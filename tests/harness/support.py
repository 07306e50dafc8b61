"""What tests are built from."""

import asyncio
import contextlib
import http.client
import inspect
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

import waystate
from waystate.local import stack
from waystate.serving.service import spare_port
from waystate.system import processes

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEWEST_NATS = "nats-server-newest"
"""The version that the chart pins."""
on_each_nats = pytest.mark.parametrize("nats_program", [None, NEWEST_NATS], ids=["nats", "newest_nats"])
COMMAND = [sys.executable, "-m", "waystate"]


def need(found, what):
    """Skip for want of something, except in CI, where nothing may be missing."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
    return found


def openenv_python():
    """It has OpenEnv, and with that version 1 of the MCP SDK."""
    python = Path(sys.prefix, "openenv/bin/python")
    return need(python.exists() and str(python), "the packages that `make test` puts in .venv/openenv")


def cli(*arguments, timeout=200, **options):
    """`options` are those of `subprocess.run`."""
    arguments = list(map(str, arguments))
    options.setdefault("env", processes.python_environment() | {"COLUMNS": "200"})
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, timeout=timeout, **options)


def cli_json(*arguments):
    result = cli(*arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def fetch(url, method="GET", **headers):
    """The status, the text and the headers."""
    parts = urlsplit(url)
    with contextlib.closing(http.client.HTTPConnection(parts.netloc, timeout=60)) as connection:
        connection.request(method, f"{parts.path or '/'}?{parts.query}", headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode(), response.headers


@contextlib.contextmanager
def console(*flags):
    """The address of a `waystate ui`."""
    command = [*COMMAND, "ui", "--port=0", *flags]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=processes.python_environment()
    ) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    program = need(shutil.which("chromium") or shutil.which("google-chrome"), "Chromium")
    quiet = [f"--disable-{what}" for what in ("background-networking", "component-update", "sync", "quic")]
    with sync_playwright() as driver, driver.chromium.launch(executable_path=program, args=quiet) as browser:
        yield browser


def fits(page):
    """In a wide window and in a narrow one, nothing sticks out at the side."""
    size = page.viewport_size
    for width in (390, size["width"]):
        page.set_viewport_size(size | {"width": width})
        assert page.evaluate("document.documentElement.scrollWidth") <= width, page.url


def of_kind(events, kind):
    return [getattr(event, kind) for event in events if event.HasField(kind)]


def journal_of(run, index=0, **options):
    return waystate.events(run.episodes[index].id, **options)


def results_of(run, index=0, **options):
    """What each of an episode's calls returned."""
    return [
        text
        for acted in of_kind(journal_of(run, index, **options), "acted")
        for text in acted.observation.results
    ]


def running(word):
    """The processes that have it among their arguments."""
    return [each for each in psutil.process_iter(["cmdline"]) if word in (each.info["cmdline"] or ())]


def without_origin(events):
    """A trajectory, less its ids and timings."""
    return [str(getattr(event, event.WhichOneof("kind"))) for event in events[1:]]


def metric(service, name, **labels):
    """The sum of a served process's samples that have this name and these labels."""
    families = text_string_to_metric_families(fetch(service.metrics)[1])
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def until(condition, seconds=60, pause=0.05):
    """The first true value of `condition`. The deadline only ends a test that has already failed."""
    end = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < end, "it never happened"
        time.sleep(pause)
    return found


async def eventually(condition, seconds=60):
    """As `until`, with the event loop left running. `condition` may be an async function."""
    if not inspect.iscoroutinefunction(condition):
        return await asyncio.to_thread(until, condition, seconds)
    async with asyncio.timeout(seconds):
        while not (found := await condition()):
            await asyncio.sleep(0.05)
    return found


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def nats_server(name=None):
    """The program of that name, else the one that WAYSTATE_TEST_NATS names, else the one that `up` would use."""
    name = name or os.environ.get("WAYSTATE_TEST_NATS")
    return need(shutil.which(name) if name else stack.nats_server(), name or "nats-server")


class Cluster:
    """A real nats-server on loopback, and whichever services a test starts on it."""

    def __init__(self, folder, flags=(), program=None):
        self.folder, self.flags = folder, list(map(str, flags))
        self.program = nats_server(program)
        self.port = spare_port()
        self.url = f"nats://127.0.0.1:{self.port}"
        self.children = []
        self.start_nats()

    def start_nats(self, store="store"):
        log = self.folder / "nats.log"
        flags = ["-a", "127.0.0.1", "-p", str(self.port), "-js", "-sd", str(self.folder / store)]
        self.nats = processes.launch([self.program, *flags, *self.flags], log)
        self.children.append(self.nats)
        until(lambda: "Server is ready" in log.read_text())

    def stop_nats(self, blow=signal.SIGTERM):
        self.nats.send_signal(blow)
        self.nats.wait(60)

    def serve(self, *names, flags=()):
        """The processes, each with its `address`, `metrics` and `log`."""
        started = []
        for name in names:
            log = self.folder / f"{name}-{len(self.children)}.log"
            process = processes.spawn([name, f"--server={self.url}", *map(str, flags)], log, tied=True)
            process.log = log
            self.children.append(process)
            started.append(process)
        for process in started:
            line = process.stdout.readline().decode()
            assert line.startswith(processes.READY), process.log.read_text()
            _, process.address, process.metrics = line.split()
        return started

    def close(self):
        for child in reversed(self.children):
            with child:
                child.kill()
