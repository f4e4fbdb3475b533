"""A change of config that is made in one process, and decided after another has changed it."""

from hosting import Background, echo, eventually

from callboard import Views


def config(hops):
    return {"budget": {"turns": 5}, "limits": {"hops": hops}}


def in_force(board):
    board.peers()
    return board._operations.engine.view.config


def held_up(proxy, text, call, *args, **kwargs):
    """The call, once its process has made the command, which the database has yet to get."""
    board = call.__self__
    proxy.stall("requests")
    pending, calls = Background(call, *args, **kwargs), board._operations.engine.sharing.calls
    waiting = lambda: [*calls._queued, *calls._sent.values()]  # noqa: E731
    eventually(lambda: any(type(each.command).__name__ == text for each in waiting()))
    return pending


def test_a_raise_that_is_decided_after_a_takeover_leaves_the_new_config(processes):
    old = processes.open(config(3))
    old.join("lead", on_message=echo)
    standby, proxy = processes.behind_proxy(config(3))
    new = processes.open(config(7))
    new.join("lead", on_message=echo)
    processes.until_with_handlers(2)
    raising = held_up(proxy, "RaiseBudget", standby.raise_budget, turns=9)
    old.close()
    eventually(lambda: new.active)
    proxy.restore()
    raising.outcome()
    assert (in_force(new).limits.hops, in_force(new).budget.turns) == (7, 9)
    assert in_force(standby) == in_force(new)


def test_a_config_keeps_a_raise_and_a_mount_that_came_while_it_was_on_its_way(processes):
    active = processes.open(config(3))
    standby, proxy = processes.behind_proxy(config(3))
    configuring = held_up(proxy, "Configure", standby.configure, config(4))
    views = Views()

    @views.tool
    def refund() -> str:
        """Give the money back."""
        return "refunded"

    active.mount(views)
    active.raise_budget(turns=9)
    proxy.restore()
    configuring.outcome()
    found = in_force(standby)
    assert (found.limits.hops, found.budget.turns) == (4, 9)
    assert "refund" in [tool.name for tool in found.catalog.tools]
    assert found == in_force(active)
