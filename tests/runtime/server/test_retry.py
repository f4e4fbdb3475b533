"""Retrying over HTTP, on a server that is killed in between."""

import pytest
from refunds import Shop

pytestmark = pytest.mark.integration


@pytest.fixture
def shop(tmp_path):
    with Shop(tmp_path) as shop:
        yield shop


def test_a_job_goes_on_with_its_child_after_a_kill_and_pays_once(shop):
    id = shop.stopped_job(budget={"cost": 1})
    shop.restart()
    refused = shop.post("retry", id=id)
    assert (refused["ok"], refused["reason"]) == (False, "budget")
    assert "Retry it with a larger one" in refused["detail"]
    retried = shop.post("retry", id=id, budget={"cost": 2}, deadline=600)
    assert (retried["ok"], retried["id"], retried["reason"]) == (True, id, None)
    job = shop.ended(id)
    assert (job["answer"]["body"], job["usage"]["cost"]) == ("closed: refunded 40", 1.5)
    assert [each["state"] for each in shop.get("jobs")["jobs"]] == ["done", "done"]
    assert shop.paid == [40]
    assert shop.post("retry", id=id)["reason"] == "cannot_retry"


def test_the_metrics_count_retried_work_once_and_no_longer_as_dead(shop):
    id = shop.stopped_job()
    assert shop.metric("callboard_dead_letters") == 2
    shop.restart()
    shop.post("retry", id=id)
    usage = shop.ended(id)["usage"]
    assert (usage["cost"], usage["sends"]) == (1.5, 4)
    for name in "cost", "sends", "turns":
        assert shop.metric(f"callboard_{name}_total") == usage[name]
    assert shop.metric("callboard_dead_letters") == shop.metric("callboard_mail_waiting") == 0


@pytest.mark.parametrize(("choice", "paid"), [("keep", [40]), ("redo", [40, 400])])
def test_a_dead_letter_whose_code_changed_is_retried_with_keep_or_redo(shop, choice, paid):
    id = shop.stopped_job("cashier")
    shop.restart(amount=400)
    assert shop.post("dead/retry", id=id, alias="cashier")["ok"]
    assert shop.ended(id)["reason"] == "changed"
    assert shop.post("dead/retry", id=id, alias="cashier", **{choice: ["refund"]})["ok"]
    assert shop.ended(id)["answer"]["body"] == f"refunded {paid[-1]}"
    assert shop.paid == paid


def test_a_mistaken_retry_is_an_error_and_leaves_the_job_stopped(shop):
    id = shop.stopped_job()
    for fields, error in [
        ({}, "bad_argument"),
        ({"id": "m999"}, "not_found"),
        ({"id": id, "budget": 2}, "bad_argument"),
        ({"id": id, "deadline": -1}, "bad_argument"),
        ({"id": id, "keep": "refnud"}, "bad_argument"),
        ({"id": id, "keep": "refund", "redo": "refund"}, "bad_argument"),
    ]:
        assert shop.post("retry", **fields)["error"] == error
    assert shop.request("POST", "/api/retry", shop.token("api"), {"id": id}).status == 403
    assert shop.get(f"job?id={id}")["state"] == "failed"
