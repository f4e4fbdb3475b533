"""A pydantic-ai team in a star: a lead splits a task between two specialists, then reports.

    pip install "pydantic-ai-slim[anthropic]"
    python scripts/examples/pydantic_team.py anthropic:claude-sonnet-4-5 "Design a URL shortener"

Any model name that pydantic-ai knows will do, with its provider's key in the environment.
Each agent's tokens are charged to its session, and the board stops waking them at `--tokens`.
"""

import argparse
import asyncio
import json
import sys

from pydantic_ai import Agent, Tool, UserError
from pydantic_ai.models import Model, infer_model
from pydantic_ai.usage import UsageLimits

from callboard import AsyncRuntime, AsyncSession, Message

ROLES = {
    "lead": "Split the operator's task among your team. Once all have answered, send one "
    "report to operator.",
    "api": "Design interfaces. Send your answer to whoever asked.",
    "db": "Design storage. Send your answer to whoever asked.",
}
MOST_REQUESTS_PER_TURN = 12


async def hire(board: AsyncRuntime, alias: str, model: Model) -> None:
    history = []

    async def take_turn(session: AsyncSession, message: Message) -> None:
        # As JSON, so that a peer's words cannot pose as another message.
        mail = [{"id": m.id, "from": m.sender, "body": m.body} for m in (*message.notes, message)]
        async with agent.iter(
            json.dumps(mail, ensure_ascii=False),
            message_history=history,
            usage_limits=UsageLimits(request_limit=MOST_REQUESTS_PER_TURN),
        ) as run:
            async for node in run:
                # Charged before its tool calls run, so that a spent budget refuses their sends.
                if Agent.is_call_tools_node(node):
                    tokens = node.model_response.usage.total_tokens
                    await session.charge(tokens=tokens, model=model.model_name)
        history.extend(run.new_messages())

    session = await board.join(
        alias, role=ROLES[alias], groups=["team"], on_message=take_turn, timeout=300
    )
    agent = Agent(
        model,
        instructions=f"You are {alias}, in #team. {ROLES[alias]} Each prompt is your new mail. "
        "Others see only what you send with peer_send. End your turn to wait for replies.",
        tools=[
            Tool.from_schema(tool.function, tool.name, tool.description, tool.input_schema)
            for tool in await session.toolset()
            if tool.name != "peer_inbox"  # the handler brings the mail
        ],
    )


async def run_team(model: Model, task: str, tokens: int) -> bool:
    """Print what the team told the operator and what it cost. False if the lead never reported."""
    config = {
        "budget": {"tokens": tokens},
        "groups": {"team": {"topology": "star", "lead": "lead"}},
    }
    async with AsyncRuntime(config) as board:
        for alias in ROLES:
            await hire(board, alias, model)
        await board.operator.send("lead", task)
        await board.settle()

        mail = await board.operator.inbox()
        for message in mail:
            print(f"{message.sender}: {printable(message.body)}")
        usage = await board.usage()
        for alias in ROLES:
            counts = usage.sessions[alias]
            print(f"{alias} took {counts.turns} turns and {counts.tokens} tokens")
        return any(message.sender == "lead" for message in mail)


def printable(text: str) -> str:
    """A model's words must not drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def main() -> None:
    parser = argparse.ArgumentParser(description="Give a task to a team of three models.")
    parser.add_argument("model", help="a pydantic-ai model name, as provider:model")
    parser.add_argument("task")
    parser.add_argument("--tokens", type=int, default=200_000, help="the whole team's budget")
    options = parser.parse_args()
    if options.tokens < 1:
        parser.error("--tokens must be 1 or more")
    try:
        model = infer_model(options.model)
    except (UserError, ImportError, ValueError) as error:
        parser.error(str(error))
    if not asyncio.run(run_team(model, options.task, options.tokens)):
        sys.exit("The lead sent no report.")


if __name__ == "__main__":
    main()
