"""A blocking orchestrator: a lead briefs its team, hands out work, and copes with a failure.

The "models" are scripted functions, so this needs no key and no network. To use real ones, call
them in `scripted_model`.

    python scripts/examples/orchestrator.py
"""

from callboard import AskFailed, Message, Runtime, Session

CONFIG = {
    "budget": {"cost": 1.0},
    "groups": {"release": {"topology": "star", "lead": "lead"}},
}
TASKS = {"api": "freeze the endpoints", "db": "migrate the schema", "docs": "write the changelog"}


def scripted_model(alias: str, prompt: str) -> str:
    if alias == "db":
        raise ConnectionError("the model is overloaded")
    return f"done: {prompt}"


def work(session: Session, message: Message) -> str:
    """It runs on a worker thread, one message at a time. What it returns is its reply."""
    context = "; ".join(note.body for note in message.notes)
    prompt = f"{message.body} ({context})" if context else message.body
    answer = scripted_model(session.alias, prompt)
    session.charge(tokens=400, cost=0.02, model="scripted")
    return answer


def main() -> None:
    with Runtime(CONFIG) as board:
        lead = board.join("lead", groups=["release"], title="Ship version 2")
        for alias in TASKS:
            board.join(alias, groups=["release"], on_message=work, retries=1, timeout=60)

        # Context mail wakes nobody: each member gets it in `notes`, along with its first task.
        print(lead.send("#release", "we ship on Friday", mode="context"))

        for alias, task in TASKS.items():
            try:
                reply = lead.ask(alias, task)
            except AskFailed as failure:
                print(f"{alias} gave no answer ({failure.reason}), so api takes over")
                reply = lead.ask("api", task)
            print(f"{reply.sender}: {reply.body}")

        for dead in board.dead_letters():
            print(f"dead letter for {dead.alias}: {dead.detail}")
        usage = board.usage()
        print(f"{usage.turns} turns, {usage.tokens} tokens, cost {usage.cost:.2f}")


if __name__ == "__main__":
    main()
