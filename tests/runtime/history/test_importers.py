import json

import pytest
from recordings import START, write_lines

from callboard import LogError, LogWarning, events, read_log
from callboard.actors import commands as cmd
from callboard.actors.board import Board
from callboard.core.config.board import load_config
from callboard.history import open_history
from callboard.history.transcripts import jsonl_messages

TEAM = {"groups": {"team": {"members": ["a", "b", "c", "d"]}}}
FIRST = {"from": "Web Surfer", "to": "Coder", "body": "café\u2028", "id": "1", "at": START}
SECOND = {"from": "Coder", "to": "Web Surfer", "body": "ok", "reply_to": "1", "at": START + 1.5}
CLEAN = f"{json.dumps(FIRST, ensure_ascii=False)}\n{json.dumps(SECOND)}\n"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "chat.jsonl"


def say(sender, to, body="hi", **more):
    return {"from": sender, "to": to, "body": body, **more}


def sent(file, config=None):
    return [e.message for e in read_log(file, config=config) if isinstance(e, events.Sent)]


def assert_clean(file):
    first, second = sent(file)
    assert (first.sender, first.to, first.body) == ("web-surfer", "coder", "café\u2028")
    assert (second.sender, second.body, second.at) == ("coder", "ok", START + 1.5)
    assert (second.reply_to, second.thread, second.hops) == (first.id, first.id, 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\n \n"])
def test_encodings_and_line_ends_change_nothing(file, encoding, end):
    file.write_bytes(CLEAN.replace("\n", end).encode(encoding))
    assert_clean(file)


@pytest.mark.parametrize(
    "change",
    [
        {"at": (START + 1.5) * 1000},
        {"at": int(START + 1.5) * 10**9 + 5 * 10**8},
        {"at": str(START + 1.5)},
        {"at": "2026-01-01T00:00:01.5z"},
        {"at": "2026-01-01 01:00:01.500 +0100"},
        {"at": "2026/01/01 00:00:01.5 UTC"},
        {"at": None, "Timestamp": START + 1.5},
        {"reply_to": 1},
        {"reply_to": 1.0},
        {"id": None},
        {"id": float("nan")},
        {"to": ["@Web Surfer "]},
        {"to": ["Web Surfer", "Coder", "Web Surfer"]},
        {"body": None, "content": [{"type": "text", "text": "ok"}]},
        {"text": "ok", "model": "large"},
    ],
)
def test_other_spellings_of_a_value_change_nothing(file, change):
    assert_clean(write_lines(file, FIRST, SECOND | change))


@pytest.mark.parametrize("spell", [str.upper, lambda key: key.title().replace("_", "")])
def test_the_case_of_keys_changes_nothing(file, spell):
    assert_clean(write_lines(file, FIRST, {spell(key): value for key, value in SECOND.items()}))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"from": None}, "`from` is empty"),
        ({"from": "#team"}, "is the group"),
        ({"from": "callboard"}, "reserved"),
        ({"to": []}, "`to` is empty"),
        ({"to": ["a", None]}, "must be text or a number"),
        ({"to": "a, b"}, "write a list"),
        ({"to": "All"}, "For a broadcast"),
        ({"TO": "other"}, "two values"),
        ({"text": "other"}, "`body` and `text` differ"),
        ({"body": "\ud800"}, "lone surrogate"),
        ({"id": 1}, "earlier line has the `id`"),
        ({"reply_to": "9"}, "`id` of no earlier line"),
        ({"at": START - 61}, "61 s before"),
        ({"to": "N/A"}, "missing value"),
        ({"from": "None"}, "missing value"),
        ({"at": "01/02/2026"}, "not a time"),
        ({"at": 20260101}, "may be a date"),
        ({"at": 20260101093000}, "not a time"),
        ({"at": True}, "not a time"),
        ({"at": float("inf")}, "Infinity"),
    ],
)
def test_a_doubtful_line_is_an_error_before_any_event(file, change, cause):
    write_lines(file, FIRST, SECOND | change)
    with pytest.raises(LogError, match=f"line 2: .*{cause}"):
        next(read_log(file))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("\u2028", "").encode("cp1252"), "line 1: .*not UTF-8"),
        (json.dumps([FIRST, 1]).encode(), "item 2: .*not a JSON object"),
        (json.dumps([FIRST, SECOND]).encode()[:-9], "line 1: .*cut off"),
        (json.dumps(FIRST, indent=1).encode() * 2, "line 7: .*several lines"),
        (b'\n{"from": "a", "to": "b"}', "line 2: `body` is missing"),
        (b'{"from": "a\n' + CLEAN.encode(), "line 1: .*not valid JSON"),
        (CLEAN.encode() + b'{"from": "a",}', "line 3: .*not valid JSON"),
        (CLEAN.encode() + b"{}{", "line 3: .*not valid JSON"),
        (CLEAN.encode() + b"the end", "line 3: .*not a JSON object"),
        (b'{"a":' + b"[" * 100_000, "line 1: .*too deeply"),
        (b"\n\n", "has no messages"),
        (b"", "is empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_names_its_line_and_cause(file, content, cause):
    file.write_bytes(content)
    with pytest.raises(LogError, match=cause):
        next(read_log(file))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_a_last_line_torn_at_any_byte_is_one_warning(file, encoding):
    last = '{"from":"é","to":["b"],"body":"\\u00e9\\n","x":[-1.5e3,false,null]}'.encode(encoding)
    for size in range(len("{".encode(encoding)), len(last)):
        file.write_bytes(CLEAN.encode(encoding) + last[:size])
        with pytest.warns(LogWarning, match="line 3: the last line is torn") as caught:
            assert_clean(file)
        assert len(caught) == 1


@pytest.mark.parametrize(
    ("change", "cause", "read"),
    [
        ({"at": "2026-01-01T00:00:07"}, "taken as UTC", ("b", START + 7)),
        ({"at": START - 60}, "60 s before", ("b", START)),
        ({"from": "x", "to": "#team"}, "x is not among", ("x", START)),
    ],
)
def test_a_line_that_is_read_in_a_certain_way_says_so_once(file, change, cause, read):
    write_lines(file, say("a", "b", at=START), *[say("b", "a") | change] * 2)
    with pytest.warns(LogWarning, match=f"line 2: .*{cause}") as caught:
        messages = sent(file, TEAM)
    assert len(caught) == 1
    assert [(message.sender, message.at) for message in messages[1:]] == [read] * 2


def test_a_group_has_any_case_but_needs_its_sign(file):
    write_lines(file, say("a", "#Team"), say("b", "#team"))
    assert [message.to for message in sent(file, TEAM)] == ["#team"] * 2
    with pytest.raises(LogError, match=r"line 1: .*write #team"):
        sent(write_lines(file, say("a", "Team")), TEAM)


def test_a_line_past_the_limit_is_refused(file):
    write_lines(file, FIRST, say("a", "b", "x" * jsonl_messages.LONGEST_LINE))
    with pytest.raises(LogError, match="line 2: it is longer than 16,777,216"):
        sent(file)


def test_parts_that_are_not_text_are_kept_as_data(file):
    image = {"type": "image", "url": "a.png"}
    (message,) = sent(write_lines(file, say("José", "b", ["one", image, {"text": "two"}])))
    assert (message.sender, message.body, message.data) == ("jose", "one\ntwo", [image])


def test_a_line_with_no_time_takes_its_neighbours(file):
    write_lines(file, say("a", "b"), say("a", "b", at=5), say("a", "b", at=9), say("a", "b", at=""))
    assert [message.at for message in sent(file)] == [5, 5, 9, 9]


def test_every_addressee_takes_every_line_whatever_the_limits(file):
    members = [f"s{n}" for n in range(12)]
    config = {"groups": {"big": {"topology": "star", "lead": "s1", "members": members}}}
    write_lines(file, *(say("s0", "#big", at=0, id=n + 1, reply_to=n or None) for n in range(70)))
    verdicts = [e for e in read_log(file, config=config) if isinstance(e, events.Decided)]
    assert [(e.status, e.turns) for e in verdicts] == [("delivered", 1)] * 70 * 11
    assert verdicts[-1].message.hops == 69


def test_a_reply_to_a_list_answers_the_repliers_own_copy(file):
    write_lines(file, say("a", ["b", "c"], id=1), say("c", "a", reply_to=1))
    to_b, to_c, reply = sent(file, TEAM)
    assert (to_b.to, to_c.to, reply.reply_to) == ("b", "c", to_c.id)


def test_a_name_beside_its_group_gets_one_copy(file):
    write_lines(file, say("a", ["b", "#Team", "x"]))
    assert [message.to for message in sent(file, TEAM)] == ["#team", "x"]


def test_a_note_to_oneself_is_refused_and_keeps_its_thread_whole(file):
    note = say("b", "b", id=2, reply_to=1)
    write_lines(file, say("a", "b", id=1), note, say("b", "a", reply_to=2))
    first, last = sent(file)
    assert last.thread == first.id
    assert [e.reason for e in read_log(file) if isinstance(e, events.Refused)] == ["self_send"]


def turns_under(config, history):
    board = history.base()
    for record in history.records():
        command = record.command
        if isinstance(command, cmd.Configure):
            command = cmd.Configure(command.alias, load_config(config))
        board.execute(command, record.at, record.n)
    return board.view.total().turns


def test_a_spelled_out_broadcast_is_cheaper_as_a_star(file):
    write_lines(file, *[say("b", ["a", "c", "d"])] * 100)  # no times, so no rate and no duplicate
    with open_history(file, config=TEAM) as history:
        assert turns_under(TEAM, history) == 300
        assert turns_under({"groups": {"team": {"topology": "star", "lead": "a"}}}, history) == 100


def test_a_transcripts_records_replay_exactly_and_leave_no_mail(file):
    write_lines(file, say("a", "#team", id=1), say("b", ["operator", "x"], reply_to=1))
    board = Board()
    with open_history(file, config=TEAM) as history:
        records = list(history.records())
        assert (history.is_transcript, history.total) == (True, len(records))
    assert [board.execute(record.command, record.at)[1] for record in records] == records
    assert [len(session.mailbox) for session in board._state.sessions.values()] == [0] * 6
