"""A server whose lead has a child job pay a refund. Each payment is a line in a file."""

from serving import Served, eventually

CODE = """
from pathlib import Path


def pay(amount):
    with open("paid", "a") as paid:
        print(amount, file=paid)
    return amount


def lead(session, message):
    session.once("plan", lambda: session.charge(cost=0.5))
    refund = session.start("cashier", "pay it back").result()
    return f"closed: {refund.body}"


def cashier(session, message):
    amount = session.once("refund", lambda: pay(AMOUNT))
    session.once("receipt", lambda: session.charge(cost=1))
    session.check()
    if Path("outage").exists():
        raise ConnectionError("the ledger is down")
    return f"refunded {amount}"


async def join(board):
    await board.join("lead", on_message=lead)
    await board.join("cashier", on_message=cashier)
"""


class Shop(Served):
    """A job costs 1.5 in all, and so one with a budget of 1 stops just after its refund."""

    def __init__(self, folder):
        super().__init__(folder, "--tools", "shop:join", "--durability", "process")
        self.operator = self.token("operator")
        self.outage = self.folder / "outage"
        self._write(40)

    def _write(self, amount):
        (self.folder / "shop.py").write_text(CODE.replace("AMOUNT", str(amount)))

    @property
    def paid(self):
        return [int(line) for line in (self.folder / "paid").read_text().split()]

    def get(self, path):
        return self.request("GET", f"/api/{path}", self.operator).json

    def post(self, path, **fields):
        return self.request("POST", f"/api/{path}", self.operator, fields).json

    def ended(self, id):
        eventually(lambda: self.get(f"job?id={id}")["state"] != "running", "the job to end")
        return self.get(f"job?id={id}")

    def stopped_job(self, to="lead", **terms):
        """Its id. An outage stops it if no `terms` do, and is over afterwards."""
        if not terms:
            self.outage.touch()
        id = self.post("start", to=to, body="refund order 7", **terms)["id"]
        assert self.ended(id)["state"] == "failed"
        self.outage.unlink(missing_ok=True)
        return id

    def restart(self, amount=None):
        """With an `amount`, the code of the refund's step has been edited meanwhile."""
        self.kill()
        if amount:
            self._write(amount)
        self.start()
