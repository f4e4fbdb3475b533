"""A shop's support desk, with accounts, conversations, a refund to approve and a nightly job."""

from callboard import Message, Views
from callboard.testing import run_scenario

CONFIG = {
    "accounts": {"*": {"budget": {"cost": 3}}},
    "schedules": {
        "nightly": {"cron": "0 3 * * *", "to": "desk", "body": "sum up", "account": "us"}
    },
}
JANE = {"account": "Acme, Inc", "conversation": "jane"}


def shop_views(refunds):
    views = Views()

    @views.tool(approve=True)
    def refund(order: int, message: Message) -> str:
        """Refund an order."""
        refunds.append((message.account, message.conversation, order))
        if order == 13:
            raise KeyError("no such order")
        return f"refunded {order}" + " " * 5000  # so that only the log keeps it

    return views


def desk(session, message):
    session.emit("One moment. ")

    def think():
        session.emit("Thinking. ")
        session.charge(10, 1)

    session.once("model", think)
    words = [message.body]
    for order in message.data or ():
        result = session.execute("refund", {"order": order})
        words.append(result.results[0].strip() if result.done else result.error)
    if message.conversation:
        session.conversation.setdefault("said", []).append(message.body)
        words.append(f"no. {len(session.conversation['said'])}")
    session.emit("Done.")
    return "; ".join(words)


def start(body, label=None, **keys):
    step = {"start": {"from": "operator", "to": "desk", "body": body, **keys}}
    return step | ({"as": label} if label else {})


def answer(words, match="May I use"):
    return {"send": {"from": "operator", "to": "desk", "body": words, "reply_to": {"match": match}}}


def record_shop(log, refunds=None):
    """Gives the scenario's result, and the id of the job of each body."""
    steps = [
        start("hello", **JANE),
        start("refund these", data=[7, 13, 8], key="k", **JANE),
        start("any news?", **JANE),
        start("one too many", **JANE) | {"expect": {"error": "AskFailed", "reason": "budget"}},
        start("hi", account="bolt", conversation="jane"),
        start("no account"),
        {"wait": 86_400},
        {"raise": {"account": JANE["account"], "cost": 9}},
        *map(answer, ("yes", "yes", "not that one")),
    ]
    views = shop_views([] if refunds is None else refunds)
    scenario = {"config": CONFIG, "sessions": {"desk": {}}, "steps": steps}
    result = run_scenario(scenario, handlers={"desk": desk}, views=views, log=log)
    assert (result.failures, result.raised) == ([], {})
    return result, {message.body: message.job for message in result.heard["desk"]}
