"""Each way to set up a broker works, or is refused with its own fix."""

import contextlib
import re
from pathlib import Path

import pytest
from brokers import Broker, clustered_brokers, hub_and_leaf
from hosting import PATIENCE, eventually

from callboard import Cluster, ClusterError, ClusterWarning, Runtime
from callboard.cluster import advice, connection

USER = {"user": "me", "password": "secret"}
DOCS = (Path(__file__).parents[3] / "docs/guides/cluster.md").read_text("utf-8")
PERMISSIONS = re.search(r'title="permissions.conf"\n(.*?)```', DOCS, re.DOTALL)[1]


@pytest.fixture(autouse=True)
def _a_refusal_must_not_come_from_waiting(monkeypatch):
    monkeypatch.setattr(connection, "_FIRST_CONTACT_SECONDS", float("inf"))


@pytest.fixture
def start():
    with contextlib.ExitStack() as stack:
        yield lambda *brokers: [stack.enter_context(broker) for broker in brokers]


def account(jetstream):
    return f"accounts {{A {{jetstream: {jetstream}, users: [{{user: me, password: secret}}]}}}}"


def user(permissions):
    return f"authorization {{users: [{{user: me, password: secret, {permissions}}}]}}"


def exchange(one, other, **settings):
    with (
        Runtime(cluster=Cluster(one.url, **settings), node="a") as a,
        Runtime(cluster=Cluster(other.url, **settings), node="b") as b,
    ):
        b.join("y", on_message=lambda session, message: "pong")
        return a.join("x").ask("y", "ping", timeout=PATIENCE).body


def replicas(broker):
    names = ("callboard-default", "KV_callboard-default")
    return [broker.do(lambda js, n=name: js.stream_info(n)).config.num_replicas for name in names]


def test_a_leaf_node_with_its_own_jetstream_holds_a_board(start, tmp_path):
    _, leaf = start(*hub_and_leaf(tmp_path))
    assert exchange(leaf, leaf) == "pong"


def test_a_leaf_node_without_jetstream_uses_its_hubs_as_the_docs_say(start, tmp_path):
    setting = 'default_js_domain: {"$G": hub}'
    assert setting in DOCS
    hub, leaf = start(
        *hub_and_leaf(tmp_path, hub_store="domain: hub", leaf=setting, leaf_jetstream=False)
    )
    leaf.wait_for_its_hub()
    assert exchange(hub, leaf) == "pong"


def test_a_leaf_node_that_reaches_no_jetstream_is_told_how_to(start, tmp_path):
    _, leaf = start(*hub_and_leaf(tmp_path, leaf_jetstream=False))
    with pytest.raises(ClusterError, match="default_js_domain"):
        Runtime(cluster=leaf.url, node="a")


def test_two_brokers_keep_one_copy_unless_more_are_demanded(start, tmp_path, caplog):
    one, other = start(*clustered_brokers(tmp_path, 2))
    with pytest.raises(ClusterError, match="fewer than replicas=3"):
        Runtime(cluster=Cluster(one.url, replicas=3), node="a")
    assert exchange(one, other) == "pong"
    assert replicas(one) == [1, 1]
    assert "cluster_not_replicated" in caplog.text


def test_three_brokers_keep_three_copies(start, tmp_path):
    one, other, _ = start(*clustered_brokers(tmp_path, 3))
    assert exchange(one, other) == "pong"
    assert replicas(one) == [3, 3]


@pytest.mark.parametrize(
    "limit", ["", "max_file: 28MB", "max_file: 3MB", "disk_max_stream_bytes: 5MB"]
)
def test_an_account_that_requires_max_bytes_holds_a_board(start, tmp_path, limit):
    (broker,) = start(Broker(tmp_path, account(f"{{max_bytes_required: true\n{limit}}}")))
    assert exchange(broker, broker, options=USER) == "pong"


@pytest.mark.parametrize(
    ("jetstream", "fix"),
    [
        ("disabled", "jetstream: enabled"),
        ("{max_streams: 1}", "2 streams for each board"),
        ("{max_consumers: 1}", "2 consumers for each node"),
        ("{max_file: 500KB}", "the account's max_file"),
    ],
)
def test_an_account_that_cannot_hold_a_board_is_told_what_it_lacks(start, tmp_path, jetstream, fix):
    (broker,) = start(Broker(tmp_path, account(jetstream)))
    with pytest.raises(ClusterError, match=fix):
        exchange(broker, broker, options=USER)


def test_another_stream_on_the_boards_subjects_is_named_as_the_cause(fragile):
    fragile.broker.do(lambda js: js.add_stream(name="theirs", subjects=["callboard.>"]))
    with pytest.raises(ClusterError, match="another board name"):
        fragile.open("a")


def test_the_permissions_in_the_docs_are_enough(start, tmp_path, caplog):
    assert re.findall(r'"(.*?)"', PERMISSIONS)[1:] == advice.published_subjects("default")
    (broker,) = start(Broker(tmp_path, user(PERMISSIONS)))
    cluster = Cluster(broker.url, options=USER)
    with Runtime(cluster=cluster, node="c") as c:
        for n in range(150):  # enough that the broker paces a new node's watch
            c.join(f"s{n}", title="t" * 100, skills=[f"{k}{'s' * 50}" for k in range(10)])
    for _ in range(2):
        assert exchange(broker, broker, options=USER) == "pong"
    assert "violation" not in broker.log().lower()


@pytest.mark.parametrize("withheld", ["callboard.default.", "$KV.", "$JS.API.", "_INBOX."])
def test_a_missing_permission_is_named_with_all_that_are_needed(start, tmp_path, withheld):
    (broker,) = start(Broker(tmp_path, user(PERMISSIONS.replace(f'"{withheld}', '"other.'))))
    with pytest.raises(ClusterError, match="denies this user") as raised:
        Runtime(cluster=Cluster(broker.url, options=USER), node="a")
    assert all(subject in str(raised.value) for subject in advice.published_subjects("default"))


def test_a_permission_that_is_first_needed_later_is_logged_with_the_fix(start, tmp_path, caplog):
    (broker,) = start(Broker(tmp_path, user(PERMISSIONS.replace('"$JS.ACK.', '"other.'))))
    with Runtime(cluster=Cluster(broker.url, options=USER), node="a"):
        eventually(lambda: "$JS.ACK.callboard-default.>" in caplog.text)


def test_a_known_node_opens_with_the_fix_as_a_warning(start, tmp_path):
    allowing, denying = start(Broker(tmp_path), Broker(tmp_path, account("disabled")))
    with Runtime(log=tmp_path / "a.db", cluster=allowing.url, node="a") as a:
        a.join("x")
    with pytest.warns(ClusterWarning, match="jetstream: enabled"):
        a = Runtime(log=tmp_path / "a.db", cluster=Cluster(denying.url, options=USER), node="a")
    with a:
        assert a.join("x").inbox() == []
