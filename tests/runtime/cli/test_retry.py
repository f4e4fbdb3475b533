"""`callboard retry` and `dead retry`, against a server that is killed in between."""

import json

import pytest
from recordings import cli
from refunds import Shop

pytestmark = pytest.mark.integration


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.setenv("CALLBOARD_HOME", str(tmp_path / ".callboard"))
    with Shop(tmp_path) as shop:
        yield shop


def test_retry_waits_for_the_new_end_and_the_childs_refund_is_paid_once(shop):
    id = shop.stopped_job(budget={"cost": 1})
    shop.restart()
    refused = cli("retry", id, "--wait")
    assert (refused.code, refused.out[:17]) == (1, "refused (budget):")
    ran = cli("retry", id, "--budget", 2, "--deadline", 600, "--wait")
    assert (ran.code, ran.out) == (0, "closed: refunded 40\n")
    assert "cost 1.5." in ran.err
    assert shop.paid == [40]
    again = cli("retry", id, "--json")
    assert (again.code, json.loads(again.out)["reason"]) == (1, "cannot_retry")


def test_a_retry_that_fails_as_changed_exits_1_and_keep_goes_on(shop):
    id = shop.stopped_job()
    shop.restart(amount=400)
    failed = cli("retry", id, "--wait")
    assert (failed.code, failed.out) == (1, "")
    assert "keep='refund'" in failed.err
    assert cli("retry", id, "--keep", "refnud").code == 2
    job = cli("retry", id, "--keep", "refund", "--keep", "receipt", "--wait", "--json").json
    assert (job["answer"]["body"], shop.paid) == ("closed: refunded 40", [40])


def test_dead_retry_goes_on_with_the_job_and_redoes_only_the_named_step(shop):
    id = shop.stopped_job("cashier")
    shop.restart()
    assert cli("dead", "--redo", "refund").code == 2
    assert cli("dead", "retry", id, "--redo", "refund").code == 0
    assert (shop.ended(id)["usage"]["cost"], shop.paid) == (1, [40, 40])


def test_a_job_that_ran_out_of_turns_is_given_more(shop):
    id = shop.stopped_job(budget={"turns": 1})
    assert cli("retry", id, "--budget", 9).code == 1
    assert cli("retry", id, "--turns", 9, "--tokens", 100, "--wait").out == "closed: refunded 40\n"


def test_a_cancelled_job_runs_again_and_an_unknown_one_is_bad_input(shop):
    api = shop.token("api")
    id = cli("start", "api", "ship it", "--json").json["id"]
    cli("cancel", id)
    assert cli("retry", id).out == f"{id} running\n"
    assert [each["id"] for each in shop.call(api, "peer_inbox")["messages"]] == [id]
    assert cli("retry", "m999").code == 2
