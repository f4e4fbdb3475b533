"""scripts/examples/review.py under `uvicorn --workers 3`, with its log in PostgreSQL."""

import os
import random
import signal
import subprocess
import sys
import threading
from collections import Counter
from contextlib import ExitStack, closing, suppress
from itertools import count
from pathlib import Path

import httpx2
import pytest
from databases import free_port
from faults.ledger import Ledger
from hosting import Background, eventually

from callboard import replay

TESTS = Path(__file__).resolve().parent
WORKERS, CUSTOMERS, PATIENCE = 3, 6, 120


class Release:
    def __init__(self, name, folder, log):
        self.port, self._output = free_port(), folder / f"{name}.txt"
        paths = f"{TESTS / 'support'}{os.pathsep}{TESTS.parent / 'scripts' / 'examples'}"
        options = f"--workers {WORKERS} --port {self.port}"
        variables = {"PYTHONPATH": paths, "REVIEW_LOG": log, "RELEASE": name}
        variables["UVICORN_TIMEOUT_WORKER_HEALTHCHECK"] = str(PATIENCE)  # for a busy machine
        with self._output.open("w") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "uvicorn", "ledgered_review:app", *options.split()],
                cwd=folder,
                env={**os.environ, **variables},
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def is_up(self):
        return self._output.read_text().count("startup complete") == WORKERS

    def stop(self):
        self._process.terminate()
        self._process.wait(PATIENCE)
        output = self._output.read_text()
        assert (output.count("shutdown complete"), "Traceback" in output) == (WORKERS, False)

    def close(self):
        if self._process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


class Balancer:
    """Each request goes to any release, on a new connection. None is tried again."""

    def __init__(self, http):
        self.releases, self.workers = [], set()
        self._http, self._open, self._lock = http, Counter(), threading.Lock()

    def request(self, method, path, **options):
        with self._lock:
            self._open[release := random.choice(self.releases)] += 1
        try:
            url = f"http://127.0.0.1:{release.port}{path}"
            response = self._http.request(method, url, **options).raise_for_status()
        finally:
            with self._lock:
                self._open[release] -= 1
        self.workers.add(response.headers["Worker"])
        return response.json()

    def drain(self, release):
        with self._lock:
            self.releases.remove(release)
        eventually(lambda: not self._open[release], "its requests to end", patience=PATIENCE)


def text_for(task):
    draft = f"lead(Draft: {task})"
    comments = "; ".join(f"{alias}(Review: {draft})" for alias in ("facts", "legal", "style"))
    return f"lead(Revise: {draft} Comments: {comments})"


def wait_for(balancer, id, **fields):
    def matches():
        return fields.items() <= balancer.request("GET", f"/jobs/{id}").items()

    eventually(matches, f"{id} to have {fields}", patience=PATIENCE, pause=0.1)


def order(balancer, task):
    id = balancer.request("POST", "/jobs", json={"task": task})["id"]
    wait_for(balancer, id, to_approve=text_for(task))
    return id


def approve(balancer, id, task):
    balancer.request("POST", f"/jobs/{id}/approve")
    wait_for(balancer, id, state="done", result=text_for(task), cost=0.05)


@pytest.mark.timeout(600)
def test_three_workers_go_through_rolling_deploys_under_load(postgres, tmp_path):
    log, tasks, done, closed = postgres.url(postgres.new_schema()), count(), [], threading.Event()

    def customer():
        while not closed.is_set():
            task = f"task {next(tasks)}"
            approve(balancer, order(balancer, task), task)
            done.append(task)

    def until_more_are_done():
        enough = len(done) + CUSTOMERS
        eventually(lambda: len(done) >= enough or any(c.done() for c in load), patience=PATIENCE)

    def launch(name):
        release = stack.enter_context(closing(Release(name, tmp_path, log)))
        eventually(release.is_up, f"{name} to start", patience=PATIENCE, pause=0.1)
        balancer.releases.append(release)
        return release

    with ExitStack() as stack:
        http = httpx2.Client(headers={"Connection": "close"}, timeout=PATIENCE, trust_env=False)
        balancer = Balancer(stack.enter_context(http))
        stack.callback(closed.set)
        old = launch("v1")
        patient = order(balancer, "an approval that outlasts both deploys")
        load = [Background(customer) for _ in range(CUSTOMERS)]
        for name in ("v2", "v3"):
            until_more_are_done()
            new = launch(name)
            balancer.drain(old)
            old.stop()
            old = new
        until_more_are_done()
        closed.set()
        for each in load:
            each.result(PATIENCE)
        approve(balancer, patient, "an approval that outlasts both deploys")
        old.stop()

    with closing(Ledger(tmp_path / "ledger.jsonl")) as ledger:
        calls = ledger.entries("called")
    assert len({(call.agent, call.prompt) for call in calls}) == len(calls) == 5 * (len(done) + 1)
    assert {call.release for call in calls} == {"v1", "v2", "v3"}
    assert {worker.split()[1] for worker in balancer.workers} == {"True", "False"}
    assert replay(log).differences == []
