"""A node for test_failures.py to kill: busy_node.py URLS LOG NODE RUN.

Node `a` sends from three threads and prints each outcome. Node `b` only takes mail. At the end
of stdin it stops sending, waits for every verdict, and closes.
"""

import itertools
import json
import sys
import threading

from callboard import Cluster, Runtime

LIFTED = dict.fromkeys(("mailbox", "rate_per_minute", "duplicate_seconds"))
CONFIG = {"limits": {**LIFTED, "pending": 200}}


def keep_sending(session, run, stop):
    for n, to in enumerate(itertools.cycle(["reader", "#team", "refuser"])):
        outcome = session.send(to, f"{run} {n}")
        statuses = {delivery.alias: delivery.status for delivery in outcome.deliveries}
        sys.stdout.write(json.dumps({"id": outcome.id, "statuses": statuses}) + "\n")
        if not outcome.turns and to != "refuser":
            stop.wait(0.02)
        if stop.is_set():
            return


def main(urls, log, node, run):
    sys.stdout.reconfigure(line_buffering=True)
    cluster, stop, threads = Cluster(urls, wait=0.5, lease=2), threading.Event(), []
    with Runtime(CONFIG, log=log, cluster=cluster, node=node) as board:
        if node == "a":
            senders = [board.join(f"sender-{n}") for n in range(3)]
            threads = [threading.Thread(target=keep_sending, args=(s, run, stop)) for s in senders]
        else:
            board.join("reader", groups=["team"])
            board.join("other", groups=["team"])
            board.join("refuser", inbound="refuse")
        print(json.dumps({"id": None, "statuses": {}}))
        for thread in threads:
            thread.start()
        sys.stdin.read()
        stop.set()
        for thread in threads:
            thread.join()
        while any(each.pending for each in board.nodes()):
            threading.Event().wait(0.02)


if __name__ == "__main__":
    main(*sys.argv[1:])
