"""Logs and traces, set up once for every service. Metrics are declared beside what they count."""

import contextlib
import logging
import os
import sys
from collections.abc import Mapping
from typing import Any

import structlog
from opentelemetry import propagate, trace
from opentelemetry.trace import Span, SpanKind

_tracer = trace.get_tracer("waystate")
_NO_SPAN = contextlib.nullcontext(trace.INVALID_SPAN)

logging.getLogger("waystate").addHandler(logging.NullHandler())
# Through `logging`, so that a program that imports waystate decides what is shown.
log: structlog.stdlib.BoundLogger = structlog.wrap_logger(
    logging.getLogger("waystate"),
    [structlog.stdlib.filter_by_level, structlog.stdlib.render_to_log_kwargs],
    structlog.stdlib.BoundLogger,
)


def configure(service: str, level: int = logging.INFO) -> None:
    """Log JSON lines to standard error, and export traces if an OTLP endpoint is set."""
    shared: list[structlog.typing.Processor] = [
        structlog.stdlib.ExtraAdder(),
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        lambda _, __, entry: {"service": service, **entry, **_trace_field()},
        structlog.processors.format_exc_info,
    ]
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processor=structlog.processors.JSONRenderer(), foreign_pre_chain=shared
        )
    )
    handler.setLevel(level)
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("waystate").setLevel(level)
    if os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"):
        _export_traces(service)


def configure_command(name: str) -> None:
    """A command explains its own errors, so it logs only if tracebacks were asked for."""
    configure(name, logging.DEBUG if os.environ.get("WAYSTATE_TRACEBACK") else logging.CRITICAL)


def span(
    name: str, kind: SpanKind = SpanKind.INTERNAL, **attributes: Any
) -> contextlib.AbstractContextManager[Span]:
    # Even a span that records nothing is slow, and so is `get_tracer_provider`, which reads the environment.
    if not getattr(trace, "_TRACER_PROVIDER", True):
        return _NO_SPAN
    return _tracer.start_as_current_span(name, None, kind, attributes)


def served(name: str, headers: Mapping[str, str]) -> contextlib.AbstractContextManager[Span]:
    """A span in the caller's trace. Even a service that exports nothing passes that trace on."""
    if "traceparent" not in headers:
        return span(name, SpanKind.SERVER)
    return _tracer.start_as_current_span(name, propagate.extract(headers), SpanKind.SERVER)


def outgoing() -> dict[str, str]:
    """The headers that carry the current trace to the next hop."""
    headers: dict[str, str] = {}
    if trace.get_current_span() is not trace.INVALID_SPAN:
        propagate.inject(headers)
    return headers


def trace_id() -> str:
    context = trace.get_current_span().get_span_context()
    return trace.format_trace_id(context.trace_id) if context.is_valid else ""


def _trace_field() -> dict[str, str]:
    return {"trace_id": current} if (current := trace_id()) else {}


def _export_traces(service: str) -> None:
    from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    provider = TracerProvider(resource=Resource.create({"service.name": f"waystate-{service}"}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
