"""For handlers that are run twice on one message."""

import asyncio

from hosting import PATIENCE

from callboard import AsyncRuntime, RetryLater


def async_answer(handle, clerk=None):
    async def main():
        async with AsyncRuntime() as board:
            await board.join("clerk", on_message=clerk)
            await board.join("support", on_message=handle)
            return (await (await board.operator.start("support", "go")).result(PATIENCE)).body

    return asyncio.run(main())


def again_once(message):
    if not message.redelivered:
        raise RetryLater(0.05)
