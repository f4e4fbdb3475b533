import json
import shutil

import pytest
from attrs import evolve
from brokers import Broker, drained, in_step

from callboard import Runtime
from callboard.history import in_order, open_history
from callboard.history.report.page_data import report_of
from callboard.history.report.size_limits import REPORT

TOTALS = ("sends", "turns", "bytes", "tokens", "cost", "refusals")
UNLIMITED = {"limits": {"rate_per_minute": None, "remember": 5, "hops": 3}}


def totals(usage):
    return {name: usage[name] for name in TOTALS}


def bounded(log, **bounds):
    with open_history(log) as history:
        return report_of([history], in_order([history.records()]), evolve(REPORT, **bounds))


def last_levels(data):
    """By alias: waiting, held and turns."""
    rows = {row[0]: row for frame in data["timeline"]["frames"] for row in frame["levels"]}
    return {data["sessions"][place]["alias"]: tuple(row[2:5]) for place, row in rows.items()}


def traffic(data):
    aliases, found = [session["alias"] for session in data["sessions"]], {}
    for frame in data["timeline"]["frames"]:
        for edge, count in frame["traffic"]:
            pair = tuple(aliases[end] for end in data["timeline"]["edges"][edge])
            found[pair] = found.get(pair, 0) + count
    return found


def verdicts(data):
    return {m["body"]: m["verdicts"] for thread in data["threads"] for m in thread["messages"]}


def chat(board, sends):
    a, b = board.join("a"), board.join("b")
    for n in range(sends):
        a.send("b", f"note {n}")
        (message,) = b.inbox()
        b.charge(10, 5.0 if n == 7 else 0.1, message=message)
        b.ack(message)
    return a, b


def loop(a, b, hops):
    id = a.send("b", "thanks 0").id
    for hop in range(1, hops + 1):
        sender, to = (b, "a") if hop % 2 else (a, "b")
        id = sender.send(to, f"thanks {hop}", reply_to=id).id


def test_a_page_that_leaves_detail_out_says_so_and_keeps_exact_totals(record, log, cli):
    with record(UNLIMITED) as board:
        loop(*chat(board, 300), 4)
    data = bounded(log, mail=8_000, frames=20)
    assert totals(data["usage"]) == totals(json.loads(cli("usage", log, "--json")))
    assert f"Only {len(data['threads'])} threads" in data["notes"][0]
    firsts = [thread["messages"][0]["body"] for thread in data["threads"]]
    assert (firsts[0], data["threads"][firsts.index("thanks 0")]["limit"]) == (
        "note 7",
        "hop_limit",
    )
    assert "note 299" in firsts
    assert len(firsts) < 30
    assert len(data["timeline"]["frames"]) <= 21
    assert traffic(data) == {("a", "b"): 302, ("b", "a"): 2}


def test_wide_frames_agree_with_single_ones(record, log):
    with record(UNLIMITED) as board:
        chat(board, 60)
    single, wide = bounded(log), bounded(log, frames=10)
    exact = {frame["step"]: frame["totals"] for frame in single["timeline"]["frames"]}
    assert all(frame["totals"] == exact[frame["step"]] for frame in wide["timeline"]["frames"])
    assert last_levels(wide) == last_levels(single) == {"a": (0, 0, 0), "b": (0, 0, 60)}


def test_a_long_thread_keeps_its_opening_and_its_end(record, log):
    with record({"limits": {"hops": None}}) as board:
        loop(board.join("a"), board.join("b"), 49)
    (thread,) = bounded(log, thread_messages=25)["threads"]
    kept = [int(message["body"].split()[1]) for message in thread["messages"]]
    assert (kept, thread["turns"]) == ([*range(20), *range(45, 50)], 50)
    gap = {"count": 25, "statuses": {"delivered": 25}}
    assert (thread["gaps"], "starts_late" in thread) == ({thread["messages"][19]["id"]: gap}, False)


def test_sessions_and_text_that_do_not_fit_are_counted(record, log):
    with record() as board:
        board.join("idle")
        board.join("b")
        board.join("a").send("b", "x" * 30)
    data = bounded(log, sessions=2, body=10, mail=400)
    assert [session["alias"] for session in data["sessions"]] == ["b", "a"]
    assert "2 costliest of 3 sessions" in data["notes"][0]
    assert data["threads"][0]["messages"][0]["cut"] == 20


def test_an_export_shows_what_its_log_does(record, log, cli, data_of, tmp_path):
    with record() as board:
        chat(board, 3)
    (export := tmp_path / "team.jsonl").write_text(cli("export", log))
    assert data_of(export) == data_of(log) | {"logs": ["team.jsonl"]}


def test_a_pruned_log_keeps_its_totals_and_its_waiting_mail(record, log, cli, data_of, clock):
    with record() as board:
        a, _ = chat(board, 3)
        a.send("b", "still waiting")
        clock.advance(100)
        a.send("b", "later")
    cli("prune", log, "--before", clock() - 50)
    data = data_of(log)
    assert totals(data["usage"]) == totals(json.loads(cli("usage", log, "--json")))
    assert (list(verdicts(data)), last_levels(data)["b"]) == (["later"], (2, 0, 5))
    assert "was pruned" in data["notes"][0]


def test_separate_boards_keep_their_threads_apart(record, log, cli, data_of, tmp_path):
    logs = log, tmp_path / "other.db"
    for each in logs:
        with record(to=each) as board:
            chat(board, 2)
    data = data_of(*logs)
    assert totals(data["usage"]) == totals(json.loads(cli("usage", *logs, "--json")))
    assert [thread["turns"] for thread in data["threads"]] == [1, 1, 1, 1]


def test_the_logs_of_nodes_make_one_board(cli, data_of, tmp_path):
    logs = tmp_path / "east.db", tmp_path / "west.db"
    with (
        Broker(tmp_path) as broker,
        Runtime(log=logs[0], cluster=broker.url, node="east") as east,
        Runtime(log=logs[1], cluster=broker.url, node="west") as west,
    ):
        a, b = east.join("a"), west.join("b")
        in_step(east, west)
        a.send("b", "question")
        b.send("a", "answer", reply_to=b.inbox(wait=30)[0])
        drained(east, west)
    both, alone = data_of(*logs), data_of(logs[0])
    assert totals(both["usage"]) == totals(json.loads(cli("usage", *logs, "--json")))
    assert [thread["turns"] for thread in both["threads"]] == [2]
    for data in both, alone:
        assert verdicts(data) == {"question": {"b": ["delivered"]}, "answer": {"a": ["delivered"]}}
        assert traffic(data) == {("a", "b"): 1, ("b", "a"): 1}
        assert {s["alias"]: s["node"] for s in data["sessions"]} == {"a": "east", "b": "west"}
    (note,) = alone["notes"]
    assert note.startswith("These sessions live on other nodes")
    assert ": b." in note
    assert both["notes"] == []


def test_a_dead_letter_that_another_node_took_is_no_longer_shown_dead(data_of, log, tmp_path):
    with (
        Broker(tmp_path) as broker,
        Runtime(log=log, cluster=broker.url, node="east") as east,
        Runtime(cluster=broker.url, node="west") as west,
    ):
        moving = east.join("b")
        id = east.join("a").send("b", "work").id
        moving.leave()
        west.join("b")
        in_step(east, west)
        east.retry(id, "b")
        drained(east, west)
    assert verdicts(data_of(log))["work"] == {"b": ["delivered"]}


def test_a_config_gives_a_transcript_its_members_and_its_what_if(data_of, tmp_path):
    transcript, config = tmp_path / "chat.jsonl", tmp_path / "star.yaml"
    transcript.write_text('{"from": "a", "to": "#team", "body": "hello"}\n')
    config.write_text("groups: {team: {topology: star, lead: b, members: [a, b, c]}}")
    data = data_of(transcript, "--config", config)
    assert (data["timed"], data["what_ifs"][0]["turns"]) == (False, {"recorded": 2, "replayed": 1})


@pytest.mark.parametrize(
    ("output", "advice"),
    [
        ("team.db", "would be overwritten"),
        ("other.db", "looks like a log"),
        (".", "is a folder"),
        ("missing/report.html", "there is no folder"),
    ],
)
def test_a_bad_output_is_refused_and_nothing_changes(record, log, cli, tmp_path, output, advice):
    record().close()
    shutil.copy(log, tmp_path / "other.db")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    assert advice in cli("report", log, "-o", tmp_path / output, status=2)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_log_that_cannot_be_read_leaves_the_last_report(log, cli, tmp_path):
    (output := tmp_path / "report.html").write_text("the last one")
    assert str(log) in cli("report", log, "-o", output, status=2)
    assert output.read_text() == "the last one"


def test_the_files_that_an_input_brings_with_it_are_not_overwritten(record, log, cli, tmp_path):
    (catalog := tmp_path / "tools.yaml").write_text("tools: [{name: look}]")
    (config := tmp_path / "team.yaml").write_text("tools: tools.yaml")
    with record() as board:
        board.join("a")
        for output in catalog, tmp_path / "team.db-wal":
            before = output.read_bytes()
            error = cli("report", log, "--config", config, "-o", output, status=2)
            assert ("is not a web page" in error, output.read_bytes()) == (True, before)


@pytest.mark.parametrize("name", ["report.html", "latest"])
def test_an_empty_file_and_an_earlier_report_are_replaced(record, log, cli, tmp_path, name):
    record().close()
    (output := tmp_path / name).touch()
    for _ in range(2):
        assert "Wrote" in cli("report", log, "-o", output)


def test_a_home_that_does_not_exist_is_bad_input(record, log, cli, report, tmp_path):
    record().close()
    assert "there is no folder" in cli("report", log, "-o", "~no-such-user/a.html", status=2)
    error = cli("report", log, "-o", report(log), "--config", "~no-such-user/a.yaml", status=2)
    assert "cannot read" in error


def test_many_threads_that_hit_a_limit_do_not_bury_the_costliest(record, log, data_of):
    with record({"limits": {"fanout": 1}}) as board:
        a, _ = chat(board, 8)
        for alias in "cd":
            board.join(alias, groups=["team"])
        for n in range(7):
            a.send("#team", f"too wide {n}")
    threads = data_of(log)["threads"]
    limits = [thread["limit"] for thread in threads]
    assert limits == [None] * 8 + ["fanout"] * 7
    assert threads[0]["messages"][0]["body"] == "note 7"
