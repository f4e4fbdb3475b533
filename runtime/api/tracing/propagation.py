"""A span's context as text: its W3C `traceparent`, then a space and any `tracestate`."""

from opentelemetry.context import Context
from opentelemetry.trace import Span, get_current_span, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

_MOST_STATE = 512  # characters: what W3C Trace Context asks a carrier to pass on
_propagator = TraceContextTextMapPropagator()


def to_text(span: Span) -> str | None:
    headers: dict[str, str] = {}
    _propagator.inject(headers, set_span_in_context(span, Context()))
    parent, state = headers.get("traceparent"), headers.get("tracestate", "")
    return f"{parent} {state}" if 0 < len(state) <= _MOST_STATE else parent


def from_text(text: str | None) -> Span:
    """Without well-formed text it is the invalid span, whose children begin new traces."""
    parent, _, state = (text or "").partition(" ")
    headers = {"traceparent": parent} | ({"tracestate": state} if state else {})
    return get_current_span(_propagator.extract(headers, Context()))
