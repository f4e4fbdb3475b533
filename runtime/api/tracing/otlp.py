"""The tracer provider of `callboard serve --trace`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from callboard.actors.errors import BadArgument

from .attributes import SYSTEM

_PROTOCOL = "http/protobuf"


@contextmanager
def exporting() -> Iterator[TracerProvider]:
    """The standard `OTEL_*` variables configure it. Spans that still wait go out at the end."""
    for name in ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"):
        if protocol := os.environ.get(name):
            if protocol == _PROTOCOL:
                break
            raise BadArgument(
                f"--trace exports by {_PROTOCOL}, and {name} is {protocol!r}: "
                "unset it, and use the collector's HTTP port (usually 4318)"
            )
    resource = Resource.create({SERVICE_NAME: SYSTEM}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    try:
        yield provider
    finally:
        provider.shutdown()
