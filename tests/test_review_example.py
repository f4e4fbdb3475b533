"""scripts/examples/review.py, as a real process behind HTTP, with a scripted model."""

import json
import os
import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path

import httpx2
import pytest
from hosting import PATIENCE, eventually

from callboard import replay

TESTS = Path(__file__).resolve().parent
REVIEWERS = ["facts", "legal", "style"]


class Service:
    """The test keeps the listening socket, so a request waits while the process restarts."""

    def __init__(self, folder, listener, http):
        self.folder, self.listener, self.http, self.seconds = folder, listener, http, 0
        (folder / "calls.jsonl").touch()

    def launch(self):
        fd, program = self.listener.fileno(), TESTS / "support" / "scripted_review.py"
        with open(self.folder / "output.txt", "a") as output:
            self.process = subprocess.Popen(
                [sys.executable, program, str(fd), str(self.seconds)],
                cwd=self.folder,
                env={**os.environ, "PYTHONPATH": str(TESTS.parent / "scripts" / "examples")},
                pass_fds=[fd],
                stdout=output,
                stderr=output,
            )

    def kill(self):
        self.process.kill()
        self.process.wait()

    def crash(self):
        self.kill()
        self.launch()

    def advance(self, seconds):
        self.seconds += seconds
        self.http.post("/clock", params={"seconds": seconds}).raise_for_status()

    def fault(self, name):
        """It lasts until the file that this gives is deleted."""
        (path := self.folder / name).touch()
        return path

    def start(self, task, **options):
        return self.http.post("/jobs", json={"task": task, **options}).json()["id"]

    def post(self, id, action):
        return self.http.post(f"/jobs/{id}/{action}")

    def status(self, id):
        return self.http.get(f"/jobs/{id}").raise_for_status().json()

    def wait_for(self, id, **fields):
        def matching():
            status = self.status(id)
            return status if fields.items() <= status.items() else None

        return eventually(matching, f"{id} to have {fields}", pause=0.02)

    def calls(self, event, task=""):
        """How many of each agent's model calls about the task came to this event."""
        return Counter(agent for agent, prompt in self.prompts(event) if task in prompt)

    def prompts(self, event):
        lines = (self.folder / "calls.jsonl").read_text().split("\n")[:-1]
        return [(agent, prompt) for kind, agent, prompt in map(json.loads, lines) if kind == event]


@pytest.fixture
def service(tmp_path):
    """Whatever a test does, no finished model call is made again, and the log replays."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, headers = f"http://127.0.0.1:{listener.getsockname()[1]}", {"Connection": "close"}
        with httpx2.Client(
            base_url=url, headers=headers, timeout=PATIENCE, trust_env=False
        ) as http:
            service = Service(tmp_path, listener, http)
            service.launch()
            yield service
            service.kill()
    assert set(Counter(service.prompts("finished")).values()) == {1}
    assert "Traceback" not in (tmp_path / "output.txt").read_text()
    assert replay(tmp_path / "review.db").differences == []


def text_for(task, reviewers=REVIEWERS):
    draft = f"lead(Draft: {task})"
    comments = "; ".join(f"{alias}(Review: {draft})" for alias in reviewers)
    return f"lead(Revise: {draft} Comments: {comments})"


def test_jobs_run_side_by_side_and_each_is_approved_or_cancelled_alone(service):
    hang = service.fault("hang-lead-task")
    ids = [service.start(f"task {n}") for n in range(8)]
    eventually(lambda: service.calls("started") == {"lead": 8}, "eight calls at once")
    assert service.post(ids[0], "approve").status_code == 409
    assert service.post(ids.pop(), "cancel").json()["state"] == "cancelled"
    hang.unlink()
    for n, id in enumerate(ids):
        service.wait_for(id, state="running", to_approve=text_for(f"task {n}"))

    unanswered, cancelled, *approved = ids
    status = service.post(cancelled, "cancel").json()
    assert (status["state"], status["to_approve"]) == ("cancelled", None)
    assert service.post(cancelled, "approve").status_code == 409
    for n, id in enumerate(approved, 2):
        service.post(id, "approve").raise_for_status()
        service.wait_for(id, state="done", result=text_for(f"task {n}"), cost=0.05, to_approve=None)
    assert service.status(unanswered)["waiting_on"] == ["operator"]
    assert service.calls("finished", "task 7") == {}
    assert service.calls("finished").total() == 7 * 5


def test_an_approval_is_awaited_through_three_sigkills(service):
    id = service.start("apples", key="order-7")
    waiting = service.wait_for(id, waiting_on=["operator"], to_approve=text_for("apples"))
    for n in range(3):
        service.crash()
        # The lead takes mail in order, so by the time this one is ready it has resumed the first.
        service.wait_for(service.start(f"pears {n}"), to_approve=text_for(f"pears {n}"))
        service.advance(86_400)
        assert service.status(id) == waiting
    assert service.start("apples", key="order-7") == id
    service.post(id, "approve").raise_for_status()
    service.wait_for(id, state="done", result=text_for("apples"), cost=0.05)
    assert service.calls("started", "apples") == {"lead": 2, "facts": 1, "legal": 1, "style": 1}


def test_a_sigkill_repeats_only_the_model_call_that_it_cut_short(service):
    hang = service.fault("hang-legal-apples")
    id = service.start("apples")
    service.wait_for(id, cost=0.03, waiting_on=["legal"])
    service.kill()
    hang.unlink()
    service.launch()
    service.wait_for(id, to_approve=text_for("apples"), cost=0.05)
    assert service.calls("started") == {"lead": 2, "facts": 1, "legal": 2, "style": 1}


def test_the_lead_goes_on_without_a_review_that_misses_the_deadline(service):
    hang = service.fault("hang-legal-apples")
    id = service.start("apples")
    service.wait_for(id, cost=0.03, waiting_on=["legal"])
    service.advance(59)
    assert service.calls("started")["lead"] == 1
    service.advance(1)
    text = text_for("apples", ["facts", "style"])
    service.wait_for(id, to_approve=text)

    # The late review must not change what the lead gathered, even when it runs again.
    hang.unlink()
    service.wait_for(id, cost=0.05, waiting_on=["operator"])
    service.crash()
    service.post(id, "approve").raise_for_status()
    service.wait_for(id, state="done", result=text, cost=0.05)


def test_a_result_is_shown_while_a_late_review_runs_on(service):
    service.fault("hang-legal-apples")
    id, text = service.start("apples"), text_for("apples", ["facts", "style"])
    service.wait_for(id, cost=0.03, waiting_on=["legal"])
    service.advance(60)
    service.wait_for(id, to_approve=text, result=None)
    service.post(id, "approve").raise_for_status()
    service.wait_for(id, state="running", result=text, waiting_on=["legal"])


def test_a_rate_limit_delays_one_job_and_a_budget_ends_another(service):
    limit = service.fault("limit-lead-Revise: lead(Draft: apples")
    limited, poor = service.start("apples"), service.start("pears", budget=0.01)
    eventually(lambda: service.calls("limited") == {"lead": 1}, "the rate limit")
    service.wait_for(poor, state="failed", reason="budget", cost=0.01)
    service.wait_for(service.start("plums"), to_approve=text_for("plums"))
    limit.unlink()
    assert service.status(limited)["to_approve"] is None
    service.advance(30)
    service.wait_for(limited, to_approve=text_for("apples"), cost=0.05)
    assert service.calls("started", "apples") == {"lead": 3, "facts": 1, "legal": 1, "style": 1}
    assert service.calls("started", "pears") == {"lead": 1}


def test_a_bad_request_is_told_why(service):
    id = service.start("apples", key="order-7")
    service.wait_for(id, to_approve=text_for("apples"))
    for response, code, words in (
        (service.http.get("/jobs/m999"), 404, "no job 'm999'"),
        (service.post("m999", "cancel"), 404, "no job 'm999'"),
        (service.http.post("/jobs", json={"task": "a", "budget": -1}), 400, "budget"),
        (service.http.post("/jobs", json={"task": "a" * 300_000}), 400, "too_large"),
        (service.http.post("/jobs", json={"task": "pears", "key": "order-7"}), 400, "key"),
    ):
        assert (response.status_code, words in response.json()["detail"]) == (code, True)
