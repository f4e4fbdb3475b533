"""What holds for a transcript of any format."""

import json
import math
import random

import pytest
from recordings import START, cli, write_lines

from callboard import BadArgument, LogError, LogWarning, events, read_log
from callboard.actors.board import Board
from callboard.actors.model_call import ModelCall
from callboard.actors.usage import UsageTable
from callboard.adapters.prices import price
from callboard.history import open_history
from callboard.history.transcripts import FORMATS, Format, detect
from callboard.history.transcripts.entries import Conversation, Member, Message, Remark, Spent


@pytest.fixture
def file(tmp_path):
    return tmp_path / "chat.jsonl"


@pytest.fixture(autouse=True)
def entries_format(monkeypatch):
    """A format whose lines are the entries themselves."""

    def spent(speaker, cost, **call):
        return Spent(speaker=speaker, cost=cost, call=ModelCall(**call))

    kinds = {
        "message": Message,
        "call": spent,
        "member": Member,
        "remark": Remark,
        "conversation": Conversation,
    }

    def read(file):
        for _, line in file.objects():
            fields = line | ({"to": tuple(line["to"])} if "to" in line else {})
            yield kinds[fields.pop("entry")](**fields)

    row = Format("entries", "", lambda file: any("entry" in line for line in file.head), read)
    monkeypatch.setattr(detect, "FORMATS", (row, *FORMATS))


def say(sender, to, body="hi", **more):
    return {"from": sender, "to": to, "body": body, **more}


def speak(sender, body="hi", **more):
    return {"entry": "message", "sender": sender, "body": body, **more}


def usage(*args):
    return cli("usage", *args, "--json").json


def column(report, name):
    return {alias: row[name] for alias, row in report["sessions"].items()}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_array_reads_as_its_lines_do(file, indent, encoding):
    lines = [say("a", "b", "é", id=1, tokens=5), say("b", "a", reply_to=1)]
    expected = list(read_log(write_lines(file, *lines)))
    file.write_text(json.dumps(lines, indent=indent, ensure_ascii=False), encoding, newline="\r\n")
    assert list(read_log(file)) == expected


@pytest.mark.parametrize(
    ("fields", "tokens", "cost"),
    [
        ({"tokens": 12, "cost": 0.5}, 12, 0.5),
        ({"Tokens": "12", "Cost": "$0.5"}, 12, 0.5),
        ({"tokens": {"input": 10, "output": 2}}, 12, 0),
        ({"tokens": 12, "usage": {"prompt_tokens": 10, "completion_tokens": 2}}, 12, 0),
        ({"usage": {"input_tokens": 1, "cache_read_input_tokens": 9, "output_tokens": 2}}, 12, 0),
        ({"usage": {"inputTokens": 10, "outputTokens": 2, "totalTokens": 12}}, 12, 0),
        ({"cost": 2}, None, 2),
        ({"usage": {"input_tokens": 900}, "model": "gpt-4o", "cost": 0}, 900, 0),
    ],
)
def test_a_plain_line_is_charged_once_to_its_sender(file, fields, tokens, cost):
    row = usage(write_lines(file, say("a", "b", **fields)))["sessions"]["a"]
    assert (row["tokens"], row["cost"]) == (tokens, cost)


def test_the_notes_say_what_was_priced_and_what_was_left_out(file):
    counts = {"input_tokens": 1000, "output_tokens": 100}
    write_lines(
        file,
        say("a", "b", usage=counts, model="gpt-4o"),
        say("a", "b", usage=counts, model="home-made", mood="good"),
        say("a", "b", tokens="many"),
    )
    report = usage(file, "--by", "model")
    assert report["models"]["gpt-4o"]["cost"] == price("gpt-4o", input=1000, output=100)
    inferred, unpriced, skipped = report["notes"]
    assert "the prices of 1 model call" in inferred
    assert "'home-made' has no known price (1)" in unpriced
    assert "the key 'mood' (1)" in skipped
    assert "`tokens` values that have no token count" in skipped
    assert skipped in cli("log", file).err
    assert skipped in cli("report", file, "-o", file.with_suffix(".html")).out


def test_the_configs_prices_come_first_and_a_charge_says_if_it_has_none(file):
    counts = {"input_tokens": 1000, "output_tokens": 100}
    models = ("gpt-4o", "home-made", "unheard-of")
    write_lines(file, *(say("a", "b", usage=counts, model=model) for model in models))
    prices = {model: {"input": 1000, "output": 10_000} for model in models[:2]}
    with open_history(file, config={"prices": prices}) as history:
        logged = [event for record in history.records() for event in record.events]
    charges = [each for each in logged if isinstance(each, events.Charged)]
    assert [(each.cost, each.unpriced) for each in charges] == [(2, False), (2, False), (0, True)]
    assert charges[2].call == ModelCall(model="unheard-of", input=1000, output=100)


def test_names_in_any_script_stay_apart_and_show_as_written(file):
    names = [
        "研究员",
        "作家",
        "Иван",
        "Łukasz",
        "ukasz",
        "José",
        "Jose",
        "Agent 甲",
        "Agent 乙",
        "🙂",
    ]
    write_lines(file, *(say(name, "hub", "ukasz") for name in names))
    report = usage(file)
    shown = {report["names"].get(alias, alias): n for alias, n in column(report, "sends").items()}
    assert shown == dict.fromkeys(names, 1) | {"hub": 0}
    assert (report["names"]["ukasz"], report["names"]["jose"]) == ("Łukasz", "José")
    table, log = cli("usage", file).out, cli("log", file).out
    for name in names:
        assert f"\n{name} " in table
        assert f' {name} -> hub "ukasz"' in log
    for name in ("Иван", "Jose", "Agent 乙"):
        lines = cli("log", file, "--alias", name, "--json").objects
        assert [report["names"][each["sender"]] for each in lines if "sender" in each] == [name]


def test_one_name_in_two_cases_is_one_speaker(file):
    write_lines(file, say("Иван", "Coder"), say("CODER", "ИВАН"), say("иван", "coder"))
    report = usage(file)
    assert {report["names"][a]: n for a, n in column(report, "sends").items()} == {
        "Иван": 2,
        "Coder": 1,
    }


def test_two_files_keep_apart_the_names_that_fold_alike(tmp_path):
    one = write_lines(tmp_path / "1.jsonl", say("Agent 甲", "Hub"))
    two = write_lines(tmp_path / "2.jsonl", say("Agent 乙", "HUB"))
    assert column(usage(one, two), "turns") == {"hub": 2, "agent": 0, f"{two}:agent": 0}


def test_an_export_keeps_the_names_and_the_notes(file, tmp_path):
    write_lines(file, speak("研究员"), speak("Writer"))
    (export := tmp_path / "export.jsonl").write_text(cli("export", file).out)
    assert usage(export) == usage(file)


def test_speakers_are_a_groups_members_unless_the_config_lists_them(file):
    write_lines(file, say("a", "#crew"), say("b", "c"))

    def reached(config):
        return [e.alias for e in read_log(file, config=config) if isinstance(e, events.Decided)]

    assert reached(None) == ["b", "c", "c"]
    assert reached({"groups": {"crew": {"members": ["a", "d"]}}}) == ["d", "c"]
    assert "the members of #crew" in usage(file)["notes"][0]


def test_a_message_to_nobody_wakes_only_the_next_speaker(file):
    runner = {"entry": "member", "name": "Terminal", "is_model": False}
    write_lines(file, runner, *map(speak, ["a", "b", "Terminal", "c", "c", "a"]))
    report = usage(file)
    assert report["sends"] == 6
    assert column(report, "turns") == {"a": 1, "b": 1, "c": 1, "terminal": 0}
    assert "the recipients of 6 messages" in report["notes"][0]


def test_a_folder_is_one_board_merged_by_time(tmp_path):
    (tmp_path / "more").mkdir()
    write_lines(tmp_path / "a.jsonl", *(say("A", "b", str(n), at=START + n, id=n) for n in (1, 3)))
    write_lines(tmp_path / "more" / "b.jsonl", say("B", "a", "2", at=START + 2, id=1))
    (tmp_path / "settings.json").write_text('{"colour": "red"}')
    sent = [e.message for e in read_log(tmp_path) if isinstance(e, events.Sent)]
    assert [(m.sender, m.body) for m in sent] == [("a", "1"), ("b", "2"), ("a", "3")]
    assert "namely settings.json" in usage(tmp_path)["notes"][-1]


@pytest.mark.parametrize("command", ["log", "usage", "export", "report"])
def test_an_unknown_format_lists_the_known_ones(file, command, monkeypatch):
    monkeypatch.chdir(file.parent)
    write_lines(file, say("a", "b"))
    assert cli(command, file, "--format", "plain").code == 0
    by_name = cli(command, file, "--format", "nonesuch")
    by_content = cli(command, write_lines(file, {"colour": "red"}))
    file.write_text("from,to,body\na,b,hi\n")
    for ran in (by_name, by_content, cli(command, file)):
        assert ran.code == 2
        assert all(f"  {known.name} " in ran.err for known in FORMATS)


def test_a_format_overrides_the_content(file):
    write_lines(file, say("a", "b", entry="message"))
    with pytest.raises(LogError, match="does not have the shape of entries"):
        next(read_log(file))
    assert sum(isinstance(e, events.Sent) for e in read_log(file, format="plain")) == 1
    with pytest.raises(BadArgument, match="no format 'csv'"):
        next(read_log(file, format="csv"))


def test_a_cut_off_last_line_is_one_warning_in_any_format(file):
    write_lines(file, speak("a"), speak("b"), speak("a"))
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.warns(LogWarning, match="line 3: the last line is torn") as caught:
        assert sum(isinstance(e, events.Sent) for e in read_log(file)) == 2
    assert len(caught) == 1


def random_lines(chance, is_plain):
    names = chance.sample(["a", "b", "c", "user", "operator"], chance.randint(1, 5))
    if not is_plain:
        yield {"entry": "member", "name": "user", "is_model": False}
    for n in range(30):
        sender, body = chance.choice(names), "é" * chance.randrange(4)
        to = chance.sample([*names, "#team"], chance.randint(is_plain, 2))
        more = {"at": START + n, "id": str(n)}
        if n and chance.random() < 0.5:
            more["reply_to"] = str(chance.randrange(n))
        if is_plain:
            body = [body, {"image": n}] if n % 7 == 0 else body
            yield say(sender, to, body, tokens=n % 3, cost=n % 2 / 10, model="m", **more)
            continue
        if n % 3:
            yield {"entry": "call", "speaker": sender, "input": n, "cost": 0.1, "model": "m"}
        if n % 4 == 0:
            yield {"entry": "remark", "speaker": sender, "kind": "text", "text": body}
        if n % 9 == 8:
            yield {"entry": "conversation", "name": chance.choice("xy")}
        yield speak(sender, body, to=to, **more)


@pytest.mark.parametrize("seed", range(100))
def test_usage_counted_without_the_board_is_what_the_records_give(file, seed):
    write_lines(file, *random_lines(random.Random(seed), is_plain=seed % 2))
    since, until = (START + 5, START + 25) if seed % 3 else (-math.inf, math.inf)
    slow = UsageTable()
    with open_history(file) as history:
        records = list(history.records())
        for record in records:
            for event in record.events if since <= record.at < until else ():
                slow.apply(event)
        quick = history.quick_usage(since, until, threads=True)
    board = Board()
    assert [board.execute(each.command, each.at)[1] for each in records] == records
    assert history.total == len(records)
    assert quick.total == slow.total
    for table in ("sessions", "groups", "threads", "models"):
        assert dict(getattr(quick, table)) == dict(getattr(slow, table)), table
