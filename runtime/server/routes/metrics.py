"""`/metrics`, for Prometheus. No name of a session or group appears, so it needs no token."""

from collections import Counter
from collections.abc import Iterator

from attrs import frozen
from prometheus_client import CONTENT_TYPE_LATEST, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from starlette.requests import Request
from starlette.responses import Response

from callboard.api.served import ServedBoard

from ..http.long_polls import Polls

_TOTALS = {
    "sends": "Sends that were routed.",
    "turns": "Waking messages that entered a mailbox.",
    "bytes": "Bytes of mail that entered a mailbox.",
    "tokens": "Model tokens charged.",
    "cost": "Cost charged.",
    "unpriced": "Model tokens that had no price, and so no cost.",
    "uncounted": "Model calls whose cost is unknown, in whole or in part.",
}
_SIZES = {
    "sessions": "Sessions, online or not.",
    "sessions_online": "Sessions online.",
    "mail_waiting": "Unacknowledged messages.",
    "mail_held": "Messages held for the operator.",
    "dead_letters": "Dead letters.",
    "long_polls": "Long polls in progress.",
}


@frozen
class _Scrape:
    families: list[Metric]

    def collect(self) -> Iterator[Metric]:
        return iter(self.families)


class Metrics:
    def __init__(self, board: ServedBoard, polls: Polls) -> None:
        self._board = board
        self._polls = polls
        self._tool_calls: Counter[tuple[str, ...]] = Counter()
        self._refused: Counter[tuple[str, ...]] = Counter()

    def count_tool_call(self, tool: str, ok: bool) -> None:
        self._tool_calls[tool, "ok" if ok else "refused"] += 1

    def count_refused_request(self, reason: str) -> None:
        self._refused[(reason,)] += 1

    async def scrape(self, request: Request) -> Response:
        total, sizes = await self._board.query(lambda view: (view.total(), view.sizes()))
        sizes["long_polls"] = len(self._polls)
        refusals: dict[tuple[str, ...], int] = {(why,): n for why, n in total.refusals.items()}
        families = [
            *(
                CounterMetricFamily(f"callboard_{name}", meaning, getattr(total, name))
                for name, meaning in _TOTALS.items()
            ),
            *(
                GaugeMetricFamily(f"callboard_{name}", meaning, sizes[name])
                for name, meaning in _SIZES.items()
            ),
            _labelled("refusals", "Refused sends and deliveries.", ["reason"], refusals),
            self._own("tool_calls", "MCP tool calls.", ["tool", "result"], self._tool_calls),
            self._own("requests_refused", "Refused HTTP requests.", ["reason"], self._refused),
        ]
        return Response(generate_latest(_Scrape(families)), media_type=CONTENT_TYPE_LATEST)

    def _own(
        self, name: str, meaning: str, labels: list[str], counts: dict[tuple[str, ...], int]
    ) -> Metric:
        """Behind a load balancer, the counts of several processes would look like resets of one."""
        if process := self._board.process:
            labels, counts = [*labels, "process"], {(*k, process): n for k, n in counts.items()}
        return _labelled(name, meaning, labels, counts)


def _labelled(
    name: str, meaning: str, labels: list[str], counts: dict[tuple[str, ...], int]
) -> Metric:
    family = CounterMetricFamily(f"callboard_{name}", meaning, labels=labels)
    for values, count in sorted(counts.items()):
        family.add_metric(values, count)
    return family
