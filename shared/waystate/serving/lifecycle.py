"""A service process from start to end: logs, metrics, the ready line, and draining on a signal."""

import asyncio
import gc
import os
import signal
import socket
import sys
import threading

import tenacity

from waystate import plugins
from waystate.bus import discovery
from waystate.bus.connection import connect
from waystate.errors import BadInput, Unavailable
from waystate.rpc import DEFAULT_VARIANT, OPERATORS
from waystate.serving.health import Health
from waystate.serving.service import Serve, ServiceSettings, busy_port, require_free
from waystate.system import telemetry
from waystate.system.processes import READY


def end_with_parent() -> None:
    """The parent holds our standard input open for as long as it lives."""

    def watch() -> None:
        while os.read(0, 1024):
            pass
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


async def run_service(settings: ServiceSettings) -> None:
    serve = find(settings.name)
    if settings.name not in OPERATORS and (
        settings.variant != DEFAULT_VARIANT or settings.overrides or settings.target
    ):
        raise BadInput(f"--variant, --set and --target apply only to the operators: {', '.join(OPERATORS)}")
    if settings.name != "learner" and (settings.weights or settings.nodes > 1):
        raise BadInput("--weights and --nodes apply only to the learner")
    telemetry.configure(settings.name)
    require_free(settings.host, settings.port)  # Now, and not once a model has loaded.
    with busy_port(settings.host, settings.metrics_port, "--metrics-port"):
        health = Health(settings.name, settings.variant, settings.host, settings.metrics_port)
    # A service that listens on every interface is reached by its machine's name.
    discovery.METRICS.set(health.metrics_url.replace("//0.0.0.0:", f"//{socket.gethostname()}:"))
    if settings.server and settings.wait:
        await _await_bus(settings.server, settings.wait)
    async with serve(settings) as address:
        # Work in hand is long-lived and has few cycles, so collecting at Python's pace would only walk it again.
        gc.freeze()
        gc.set_threshold(50_000)
        stopping = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        health.ready = True
        telemetry.log.info("serving", address=address, metrics=health.metrics_url)
        print(f"{READY}{address} {health.metrics_url}", flush=True)
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Whoever waited for that line may be gone.
        await stopping.wait()
        health.ready = False
        telemetry.log.info("draining")


async def _await_bus(server: str, seconds: float) -> None:
    async for attempt in tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type(Unavailable),
        wait=tenacity.wait_fixed(1),
        stop=tenacity.stop_after_delay(seconds),
        before_sleep=lambda state: telemetry.log.info("waiting for nats", attempt=state.attempt_number),
        reraise=True,
    ):
        with attempt:
            async with connect(server, "waiting"):
                pass


def find(name: str) -> Serve:
    if name in OPERATORS:
        from waystate.serving.operator_service import serve

        return serve
    if name not in plugins.installed("services"):
        raise plugins.unknown("service", name, [*OPERATORS, *plugins.installed("services")])
    found: Serve = plugins.load("services", name)
    return found
