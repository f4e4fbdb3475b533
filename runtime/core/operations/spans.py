"""What the operations need of a tracer. `api/tracing/` provides it, on OpenTelemetry."""

from typing import Protocol

from callboard.actors import commands as cmd
from callboard.actors.messages import Message
from callboard.actors.view import Lineage


class Span(Protocol):
    @property
    def trace(self) -> str | None:
        """Its context, as it travels beside a message."""

    def describe(self, **attributes: str | float | None) -> None: ...

    def add_usage(self, charge: cmd.Charge) -> None: ...

    def end(self, error: str | None = None) -> None: ...


class Tracer(Protocol):
    def send(self, operation: str, alias: str, to: str, cause: Lineage) -> Span: ...

    def process(self, alias: str, message: Message, trace: str | None, links: list[str]) -> Span:
        """It also becomes the current span of the calling context."""

    def receive(self, alias: str, message: Message, trace: str | None) -> Span: ...

    def charge(self, alias: str, cause: Lineage) -> Span: ...
