"""The handlers that wrote the format 3 sample, and that go on with it."""

from callboard import Views

CONFIG = {"accounts": {"*": {"budget": {"cost": 100}}}}


def serve(board, paid):
    def support(session, message):
        said = session.conversation.setdefault("said", [])
        said.append(message.body)
        session.once(
            "model", lambda text: paid.append(text) or session.charge(cost=1), message.body
        )
        if message.body == "refund":
            session.execute("refund")
        if message.body == "fail" and not message.redelivered:
            raise ConnectionError("down")
        return " ".join(said)

    views = Views()
    views.add(lambda: paid.append("refunded"), name="refund", approve=True)
    board.mount(views)
    board.join("support", on_message=support)


def start(board, text, account, conversation):
    names = {"account": account, "conversation": conversation}
    return board.operator.start("support", text, key=f"{account} {text}", **names)
