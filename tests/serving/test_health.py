"""The health checks that Kubernetes relies on."""

import asyncio
import urllib.error
import urllib.request

from harness.support import until
from waystate.serving import health
from waystate.serving.service import spare_port
from waystate.system import processes


def code(url):
    try:
        return urllib.request.urlopen(url, timeout=10).status
    except urllib.error.HTTPError as error:
        return error.code
    except OSError:
        return None


def test_a_service_that_waits_for_nats_is_alive_but_not_ready(cluster):
    cluster.stop_nats()
    port = spare_port()
    flags = ["runner", f"--server={cluster.url}", f"--metrics-port={port}", "--wait=60"]
    cluster.children.append(processes.spawn(flags, cluster.folder / "runner.log", tied=True))
    until(lambda: code(f"http://127.0.0.1:{port}/livez") == 200)
    assert code(f"http://127.0.0.1:{port}/readyz") == 503
    cluster.start_nats()
    until(lambda: code(f"http://127.0.0.1:{port}/readyz") == 200)


async def test_a_stuck_event_loop_is_not_alive(monkeypatch):
    url = health.Health("test", "default", "127.0.0.1", 0).metrics_url.replace("metrics", "livez")
    assert await asyncio.to_thread(code, url) == 200
    monkeypatch.setattr(health, "_STALL_SECONDS", 0.1)
    assert code(url) == 503  # This call blocks the loop.
