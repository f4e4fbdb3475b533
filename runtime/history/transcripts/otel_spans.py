"""The spans of OTLP, Tempo, Jaeger and SDK dumps, in one shape."""

from collections.abc import Iterator
from typing import Any

from attrs import frozen

from callboard.actors.plain_json import Json
from callboard.models.usage import count_of

from .chat_fields import first_of, name_in, object_of, objects_in, parsed
from .entries import time_of

_WRAPPERS = (
    *("trace", "traces", "result", "data", "batches", "resourceSpans", "resource_spans"),
    *("scopeSpans", "scope_spans", "instrumentationLibrarySpans", "spans"),
)
_SPAN_ID_KEYS = ("spanId", "spanID", "span_id")
_TRACE_ID_KEYS = ("traceId", "traceID", "trace_id")


@frozen(kw_only=True)
class Span:
    trace: str
    id: str
    parent: str
    name: str
    service: str
    start: float | None
    end: float | None
    attributes: Json
    events: list[tuple[str, Json]]
    error: str | None  # its status message, if it failed


def spans_in(value: Json, service: str = "", processes: Json | None = None) -> Iterator[Span]:
    processes = object_of(value.get("processes")) or processes or {}
    process = object_of(value.get("process") or processes.get(name_in(value, "processID")))
    resource = _attributes(object_of(value.get("resource")))
    service = name_in(resource, "service.name") or name_in(process, "serviceName") or service
    ids = object_of(value.get("context")) or value
    if name_in(ids, *_SPAN_ID_KEYS) and name_in(value, "name", "operationName"):
        yield _span(value, ids, service)
        return
    for key in _WRAPPERS:
        inner = value.get(key)
        for each in [inner] if isinstance(inner, dict) else objects_in(inner):
            yield from spans_in(each, service, processes)


def _span(value: Json, ids: Json, service: str) -> Span:
    parents = [value.get("parent"), value.get("parentSpanContext")]
    parents += sorted(
        objects_in(value.get("references")), key=lambda each: each.get("refType") != "CHILD_OF"
    )
    parent = name_in(value, "parentSpanId", "parentSpanID", "parent_span_id", "parent_id")
    start = first_of(value, "startTimeUnixNano", "start_time_unix_nano", "startTime", "start_time")
    end = first_of(value, "endTimeUnixNano", "end_time_unix_nano", "endTime", "end_time")
    if end is None and count_of(start):
        end = count_of(start) + count_of(value.get("duration"))
    events = [(each, _attributes(each)) for each in objects_in(first_of(value, "events", "logs"))]
    attributes = _attributes(value)
    return Span(
        trace=name_in(ids, *_TRACE_ID_KEYS),
        id=name_in(ids, *_SPAN_ID_KEYS),
        parent=parent or name_in(next(iter(objects_in(parents)), {}), *_SPAN_ID_KEYS),
        name=name_in(value, "name", "operationName"),
        service=service,
        start=_seconds(start),
        end=_seconds(end),
        attributes=attributes,
        error=_error(value, attributes),
        events=[(name_in(each, "name") or name_in(its, "event"), its) for each, its in events],
    )


def _error(value: Json, attributes: Json) -> str | None:
    status = object_of(value.get("status")) or value
    code = name_in(status, "code", "status_code") or name_in(attributes, "otel.status_code")
    if code == "2" or "ERROR" in code.upper() or attributes.get("error") in (True, "true"):
        text = name_in(status, "message", "description", "status_message")
        return text or name_in(attributes, "otel.status_description")
    return name_in(attributes, "error.type") or None


def _seconds(value: object) -> float | None:
    if isinstance(value, list) and len(value) == 2:  # JavaScript's seconds and nanoseconds
        return count_of(value[0]) + count_of(value[1]) / 1e9
    if isinstance(value, float) or not (count := count_of(value)):
        return time_of(value or None)
    # Seconds, milliseconds, microseconds and nanoseconds since 1970 differ in size.
    return next((count / unit for unit in (1, 10**3, 10**6, 10**9) if count < unit * 10**11), None)


def _attributes(owner: Json) -> Json:
    given = parsed(first_of(owner, "attributes", "tags", "fields"))
    if isinstance(given, dict):
        return dict(_flattened(given))
    return {name_in(pair, "key"): _plain(pair.get("value")) for pair in objects_in(given)}


def _flattened(attributes: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Some tools save `llm.token_count.prompt` as objects within objects."""
    for key, value in attributes.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def _plain(value: object) -> Any:
    """OTLP wraps each value in an object whose one key is its type."""
    if not isinstance(value, dict):
        return value
    kind, inner = next(iter(value.items()), ("", None))
    if kind.startswith("array"):
        return [_plain(each) for each in objects_in(object_of(inner).get("values"))]
    if kind.startswith("kvlist"):
        pairs = objects_in(object_of(inner).get("values"))
        return {name_in(pair, "key"): _plain(pair.get("value")) for pair in pairs}
    return inner
