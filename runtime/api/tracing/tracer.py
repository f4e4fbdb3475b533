"""The operations' `Tracer` interface, on OpenTelemetry."""

import threading
from collections.abc import Iterable

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import (
    Link,
    Span,
    SpanKind,
    StatusCode,
    get_current_span,
    set_span_in_context,
)
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from callboard.actors import commands as cmd
from callboard.actors.budgets import cost_of
from callboard.actors.messages import Message, Reason
from callboard.actors.usage import UsageRow
from callboard.actors.view import Lineage
from callboard.core.base import validation
from callboard.core.base.logger import logger, where

from .attributes import SYSTEM, named

_KINDS = {
    "send": SpanKind.PRODUCER,
    "process": SpanKind.CONSUMER,
    "receive": SpanKind.CLIENT,
    "charge": SpanKind.INTERNAL,
}
_MOST_STATE = 512  # characters: what W3C Trace Context asks a carrier to pass on
_propagator = TraceContextTextMapPropagator()


class OtelSpan:
    def __init__(self, span: trace.Span, conversation: str | None = None) -> None:
        self._span = span
        self._conversation: str | float | None = conversation
        self._used = UsageRow()
        self._usage_lock = threading.Lock()  # a handler may charge from several threads

    @property
    def trace(self) -> str | None:
        return _to_text(self._span)

    def describe(self, **attributes: str | float | None) -> None:
        """Outside any conversation, the thread stands for one."""
        self._conversation = attributes.get("conversation") or self._conversation
        attributes["conversation"] = self._conversation or attributes.get("thread")
        self._span.set_attributes(named(**attributes))

    def add_usage(self, charge: cmd.Charge) -> None:
        with self._usage_lock:
            used = self._used
            used.charge(charge.tokens, charge.cost, charge.call, charge.unpriced)
            self.describe(tokens=used.tokens, cost=cost_of(used.nanos), model=charge.model)
            self.describe(unpriced=used.unpriced or None, uncounted=used.uncounted or None)
            if call := charge.call:
                self.describe(provider=call.provider, tier=call.tier)
            if call and call.tokens > call.unsplit:
                written = used.cache_write + used.cache_write_1h
                self.describe(
                    whole_input=used.input + used.cache_read + written,
                    cache_read=used.cache_read,
                    cache_write=written,
                    cache_write_1h=used.cache_write_1h or None,
                    output=used.output,
                )

    def end(self, error: str | None = None) -> None:
        if error == Reason.APPROVAL:
            self.describe(postponed=True)
        elif error:
            self.describe(error=error)
            self._span.set_status(StatusCode.ERROR)
        try:
            self._span.end()
        except Exception as raised:  # a faulty span processor must not stop the mail
            logger.warning("tracing_failed", **where(raised))


class OtelTracer:
    def __init__(self, provider: object, node: str | None) -> None:
        if not isinstance(provider, trace.TracerProvider):
            raise validation.wrong("tracer_provider", provider, "an OpenTelemetry TracerProvider")
        self._tracer = provider.get_tracer(SYSTEM)
        self._node = node

    def send(self, operation: str, alias: str, to: str, cause: Lineage) -> OtelSpan:
        parent, links = _parent_for(cause)
        about = {"operation": operation, "alias": alias, "to": to, **_owners(cause)}
        return OtelSpan(self._start("send", to, parent, links, **about), cause.conversation)

    def process(
        self, alias: str, message: Message, trace: str | None, links: list[str]
    ) -> OtelSpan:
        span = self._start_for("process", alias, message, trace, links)
        _make_current(span)
        return OtelSpan(span)

    def receive(self, alias: str, message: Message, trace: str | None) -> OtelSpan:
        return OtelSpan(self._start_for("receive", alias, message, trace, ()))

    def charge(self, alias: str, cause: Lineage) -> OtelSpan:
        parent, links = _parent_for(cause)
        about = {"alias": alias, "thread": cause.thread, "job": cause.job, **_owners(cause)}
        return OtelSpan(self._start("charge", alias, parent, links, **about))

    def _start_for(
        self, kind: str, alias: str, message: Message, parent: str | None, links: Iterable[str]
    ) -> trace.Span:
        return self._start(
            kind,
            alias,
            _from_text(parent),
            map(_from_text, links),
            operation=kind,
            alias=alias,
            to=message.to,
            id=message.id,
            thread=message.thread,
            job=message.job,
            sender=message.sender,
            redelivered=message.redelivered or None,
            **_owners(message),
        )

    def _start(
        self,
        kind: str,
        subject: str,
        parent: trace.Span,
        links: Iterable[trace.Span],
        **attributes: str | float | None,
    ) -> trace.Span:
        attributes["conversation"] = attributes["conversation"] or attributes.get("thread")
        if "operation" in attributes:
            attributes |= {"system": SYSTEM, "operation_type": kind}
        try:
            return self._tracer.start_span(
                f"{kind} {subject}".rstrip(),
                trace.set_span_in_context(parent),
                _KINDS[kind],
                named(node=self._node, **attributes),
                [Link(each.get_span_context()) for each in links],
            )
        except Exception as raised:  # a faulty sampler or span processor must not stop the mail
            logger.warning("tracing_failed", **where(raised))
            return trace.NonRecordingSpan(parent.get_span_context())


def _owners(mail: Message | Lineage) -> dict[str, str | None]:
    return {"account": mail.account, "conversation": mail.conversation}


def _parent_for(cause: Lineage) -> tuple[trace.Span, list[trace.Span]]:
    """The parent and the links. The caller's span is the parent, unless that would split a job."""
    current, carried = trace.get_current_span(), _from_text(cause.trace)
    ours, theirs = current.get_span_context(), carried.get_span_context()
    if not ours.is_valid:
        return carried, []
    if not theirs.is_valid or ours.trace_id == theirs.trace_id:
        return current, []
    return (carried, [current]) if cause.in_running_job else (current, [carried])


def _make_current(span: trace.Span) -> None:
    """It is never detached: a handler's loop has its own context, and the next call replaces it."""
    context.attach(trace.set_span_in_context(span))


def _to_text(span: Span) -> str | None:
    """Its context: the W3C `traceparent`, then a space and any `tracestate`."""
    headers: dict[str, str] = {}
    _propagator.inject(headers, set_span_in_context(span, Context()))
    parent, state = headers.get("traceparent"), headers.get("tracestate", "")
    return f"{parent} {state}" if 0 < len(state) <= _MOST_STATE else parent


def _from_text(text: str | None) -> Span:
    """Without well-formed text it is the invalid span, whose children begin new traces."""
    parent, _, state = (text or "").partition(" ")
    headers = {"traceparent": parent} | ({"tracestate": state} if state else {})
    return get_current_span(_propagator.extract(headers, Context()))
