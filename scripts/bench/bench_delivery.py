"""Deliveries a second in memory, beside autogen-core publishing to as many subscribers."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from time import perf_counter

import workload
from autogen_core import (
    DefaultTopicId,
    MessageContext,
    RoutedAgent,
    SingleThreadedAgentRuntime,
    default_subscription,
    message_handler,
)
from harness import Plan, Result


@dataclass
class Note:
    body: str


@default_subscription
class Subscriber(RoutedAgent):
    def __init__(self, heard: list[str]) -> None:
        super().__init__("a member")
        self._heard = heard

    @message_handler
    async def hear(self, message: Note, ctx: MessageContext) -> None:
        self._heard.append(message.body)


async def publish(sends: int) -> float:
    """It drains every 100 sends too: left to pile up, its pending tasks would slow it down."""
    sent, runtime = workload.bodies(sends), SingleThreadedAgentRuntime()
    heard: list[list[str]] = [[] for _ in workload.MEMBERS]
    for n, own in enumerate(heard):
        await Subscriber.register(runtime, f"member_{n}", lambda own=own: Subscriber(own))
    start = perf_counter()
    for first in range(0, sends, workload.SENDS_PER_READ):
        runtime.start()
        for body in sent[first : first + workload.SENDS_PER_READ]:
            await runtime.publish_message(Note(body), DefaultTopicId())
        await runtime.stop_when_idle()
    seconds = perf_counter() - start
    workload.check_heard(heard, sent)
    return sends * len(heard) / seconds


def measure(plan: Plan) -> Iterator[Result]:
    sends = plan.size(5000)
    reading, handling, peer = plan.interleaved(
        {
            "callboard, inbox and ack": lambda: workload.read_and_acknowledge(sends),
            "callboard, async handlers": lambda: workload.async_handlers(sends),
            f"autogen-core {version('autogen-core')}": lambda: asyncio.run(publish(sends)),
        }
    )
    for figure in reading, handling:
        yield Result(
            title=f"{sends:,} broadcasts of 200 bytes to 8 members",
            settings=workload.CONFIG_TEXT,
            unit="deliveries/s",
            figure=figure,
            baseline=peer,
        )
