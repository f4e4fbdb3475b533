"""Long messages and Markdown, in a report and in the console of a real server."""

import json
from contextlib import closing

import pytest
from playwright.sync_api import expect
from serving import Served, eventually

from callboard.history.report.follow import Feed
from callboard.history.report.size_limits import LIVE, REPORT

NO_LIMITS = {"limits": {"rate_per_minute": None, "hops": None}}
LONG = "All is well so far.\n" * 500 + "the needle"
DOCUMENT = """\
## Plan for `__init__.py`

First line
second line, **bold**, and __init__.py with 2*3*4.

3. three
7. seven

```python
def pay(cart):
    return "<b>" + "%s"
```

| step | cost |
|---|--:|
| build | 12 |

| a | b | c | d | e | f | g |
|---|---|---|---|---|---|---|
| 1 | 2 | 3 | 4 | 5 | 6 | 7 |
""" % ("x" * 300)
HOSTILE = """\
# <script>alert(1)</script> <img src=x onerror=alert(1)>
[one](javascript:alert(1)) [two](JaVaScRiPt:alert(1)) [three](data:text/html,x) [four](/api/send)
[five](<java\tscript:alert(1)>) [six](blob:x) <javascript:alert(1)>
![chart](http://127.0.0.1:9/chart.png) [https://bank.example](https://other.example/ "title")
"""
SCROLL_BOXES = """(message) => [message, ...message.querySelectorAll("*")]
    .filter((each) => getComputedStyle(each).overflow !== "visible"
        || each.getBoundingClientRect().right > message.getBoundingClientRect().right + 1)
    .map((each) => each.tagName)"""


@pytest.fixture
def write(record, log):
    """Each body opens a thread of its own."""

    def send(*bodies, to="b"):
        with record(NO_LIMITS) as board:
            a, b = board.join("a"), board.join("b")
            for body in bodies:
                a.send(to, body)
                b.ack(*b.inbox())
        return log

    return send


def overflowing(limits):
    """Long messages that together do not fit."""
    return [f"{n} {'word ' * 40_000}end of {n}" for n in range(limits.mail // 200_000 + 1)]


def messages_in(data):
    return [message for thread in data["threads"] for message in thread["messages"]]


def test_a_long_message_is_whole_and_searchable_in_a_small_report(page, write, report):
    page.goto(report(write("other", LONG)).as_uri())
    page.locator('#filters [name="text"]').fill("needle")
    expect(page.locator("#thread-count")).to_contain_text("1 of 2 threads")
    expect(page.locator("#thread mark")).to_be_in_viewport()
    assert page.locator("#thread .body").inner_text() == LONG
    assert page.locator("#thread .message").evaluate(SCROLL_BOXES) == []


def test_formatting_changes_neither_unfenced_code_nor_which_words_are_bold(page, write, report):
    code = "SELECT COUNT(*)\n    FROM a\n    HAVING COUNT(*) > 1"
    page.goto(report(write(f"**結論。**これは**「重要」**です\n\n{code}")).as_uri())
    expect(page.locator("#thread strong")).to_have_text(["結論。", "「重要」"])
    assert page.locator("#thread .markdown p").last.inner_text() == code


def test_a_heavy_thread_is_whole_while_the_page_has_room(record, log, data_of):
    with record(NO_LIMITS) as board:
        sessions, id = [board.join("a"), board.join("b")], None
        for n in range(30):
            id = sessions[n % 2].send("ba"[n % 2], f"{n:30000}", reply_to=id).id
    assert [len(m["body"]) for m in messages_in(data_of(log))] == [30_000] * 30


def test_mail_for_the_operator_is_whole_while_its_list_has_room(write, data_of):
    queues = data_of(write("x" * 100_000, to="operator"))["queues"]
    assert [len(item["body"]) for item in queues["inbox"]["items"]] == [100_000]


def test_a_full_report_cuts_its_longest_messages_and_says_how_much(page, write, report, data_of):
    bodies = [*overflowing(REPORT), LONG]
    data = data_of(log := write(*bodies))
    kept = [message["body"] for message in messages_in(data)]
    assert (len(kept), LONG in kept) == (len(bodies), True)
    assert REPORT.mail * 0.8 < sum(map(len, kept)) < REPORT.mail
    missing = sum(map(len, bodies)) - sum(map(len, kept))
    assert f"{missing:,} characters were cut from the ends of 21 long messages" in data["notes"][0]
    page.goto(report(log).as_uri())
    page.locator('#filters [name="text"]').fill("20 word")
    cut = len(bodies[20]) - max(map(len, kept))
    expect(page.locator("#thread .cut")).to_have_text(
        f"… and {cut:,} more characters. callboard report --full keeps everything."
    )


def test_the_full_option_keeps_everything(write, data_of):
    bodies = [*overflowing(REPORT), *map(str, range(REPORT.queue))]
    data = data_of(write(*bodies, to="operator"), "--full")
    for messages in messages_in(data), data["queues"]["inbox"]["items"]:
        assert sorted(message["body"] for message in messages) == sorted(bodies)
    assert data["notes"] == []


@pytest.mark.parametrize(("to", "place"), [("b", "#thread"), ("operator", "#queues")])
def test_the_console_fetches_the_whole_of_a_cut_message(page, write, tmp_path, to, place):
    bodies = overflowing(LIVE)
    with Served(tmp_path, "--log", str(write(*bodies, to=to))) as server:
        page.goto(f"{server.url}/console#token={server.token('operator')}")
        message = page.locator(f"{place} .message").first
        message.get_by_role("button", name="Show the whole message").click()
        expect(message.locator(".cut")).to_have_count(0)
        assert message.locator(".body").text_content() in bodies
        ending = message.locator(".body").text_content().rpartition("word ")[2]
        page.locator('#filters [name="text"]').fill(ending)
        expect(page.locator("#thread mark")).to_have_text(ending)
        page.get_by_role("button", name="Sign out").click()
        expect(page.locator("#sign-in")).to_be_visible()
        assert page.evaluate("wholeMessages.size") == 0


def test_a_whole_message_that_comes_late_moves_nothing_under_the_pointer(page, write, tmp_path):
    with Served(tmp_path, "--log", str(write(*overflowing(LIVE), to="operator"))) as server:
        page.goto(f"{server.url}/console#token={server.token('operator')}")
        first, second = (page.locator("#queue-inbox .message").nth(n) for n in (0, 1))
        requests = []
        page.route("**/api/console/message?*", lambda route: requests.append(route))
        first.get_by_role("button", name="Show the whole message").click()
        second.get_by_role("button", name="Reply").hover()
        server.call(server.token("api"), "peer_send", to="operator", message="newer")
        expect(page.locator("#behind")).to_be_visible()
        requests[0].continue_()
        eventually(lambda: page.evaluate("wholeMessages.size"))
        assert page.locator("#queue-inbox").get_by_text("newer").count() == 0
        page.mouse.move(0, 0)
        expect(first).to_contain_text("newer")
        expect(second.locator(".cut")).to_have_count(0)


def test_the_console_can_fetch_the_whole_of_a_jobs_answer(record, log, clock):
    answer = "**Done.** " + "word " * 1000
    with record() as board:
        worker = board.join("worker")
        job = board.join("api").start("worker", "go")
        worker.send("api", answer, reply_to=job.id)
    with closing(Feed(log, clock)) as feed:
        while "jobs" not in (data := json.loads(feed.update(0, 0))):
            pass
        start = data["jobs"]["items"][0]["answer"]
        whole = json.loads(feed.whole_message(start["id"], start["step"]))
    assert (start["markdown"][0][2], whole["body"]) == (["strong", {}, "Done."], answer)


def test_only_the_operator_gets_a_whole_message_and_only_one_that_exists(write, tmp_path):
    with Served(tmp_path, "--log", str(write(LONG))) as server:
        operator = server.token("operator")
        (message,) = messages_in(server.request("GET", "/api/console", operator).json)

        def ask(token, id=message["id"], step=message["step"]):
            return server.request("GET", f"/api/console/message?id={id}&step={step}", token)

        assert ask(operator).json["body"] == LONG
        wrong = ask(server.token("a")), ask(operator, id="m0"), ask(operator, step=10**9)
        assert [answer.status for answer in wrong] == [403, 404, 404]


@pytest.mark.parametrize("width", [390, 1280])
def test_markdown_is_formatted_and_nothing_in_it_scrolls(page, write, report, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(report(write(DOCUMENT)).as_uri())
    body = page.locator("#thread .body")
    expect(body.locator(".title code")).to_have_text("__init__.py")
    expect(body.locator("strong, em")).to_have_text(["bold"])
    assert "First line\nsecond line, bold, and __init__.py with 2*3*4." in body.inner_text()
    assert body.locator("li").evaluate_all("(all) => all.map((li) => li.value)") == [3, 7]
    assert 'def pay(cart):\n    return "<b>"' in body.locator("pre").inner_text()
    assert "monospace" in body.locator("pre").evaluate("(e) => getComputedStyle(e).fontFamily")
    expect(body.locator("table").first.locator("td")).to_have_text(["build", "12"])
    expect(body.locator("td").nth(1)).to_have_css("text-align", "right")
    assert page.locator("#thread .message").evaluate(SCROLL_BOXES) == []


def test_the_source_of_markdown_can_be_seen(page, write, report):
    page.goto(report(write(DOCUMENT)).as_uri())
    page.get_by_role("button", name="Show source").click()
    assert page.locator("#thread pre.body").text_content() == DOCUMENT
    page.get_by_role("button", name="Show formatted").click()
    expect(page.locator("#thread table")).to_have_count(2)


def test_a_search_marks_what_is_read_and_what_was_written(page, write, report):
    page.set_viewport_size({"width": 390, "height": 800})
    wide = "| a | b | c | d | owner |\n|-|-|-|-|-|\n| 1 | 2 | 3 | 4 | 5 |"
    page.goto(
        report(write("other", f"{DOCUMENT}\n{wide}\n\nd1 [docs](http://x.example/y)")).as_uri()
    )
    search, marks = page.locator('#filters [name="text"]'), page.locator("#thread mark")
    for text, place, marked in [
        ("line, bold, and", ".markdown p", ["line, ", "bold", ", and"]),
        ("def pay", ".markdown pre", ["def pay"]),
        ("**bold**", ".source", ["**bold**"]),
        ("d1", ".markdown p", ["d1"]),  # and not the cells "build" and "12"
        ("owner", ".markdown th", ["owner"]),
        ("x.example", ".markdown a", ["x.example"]),
    ]:
        search.fill(text)
        search.press("Enter")
        expect(page.locator("#thread-count")).to_contain_text("1 of 2 threads")
        expect(page.locator(f"#thread {place} mark")).to_have_text(marked)
        expect(marks).to_have_count(len(marked))
        expect(marks.first).to_be_in_viewport()


def test_hostile_markdown_loads_nothing_and_links_show_where_they_lead(page, write, report):
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(url := report(write(HOSTILE)).as_uri())
    body = page.locator("#thread .markdown")
    expect(body.locator(".title")).to_have_text(HOSTILE.splitlines()[0][2:])
    links = body.locator("a").evaluate_all("(all) => all.map((a) => [a.href, a.text, a.rel])")
    targets = "http://127.0.0.1:9/chart.png", "https://other.example/"
    assert links == [[target, target, "noopener noreferrer"] for target in targets]
    assert (body.locator("img, script").count(), fetched) == (0, [url])


def test_pathological_markdown_is_shown_as_its_source(page, write, report):
    page.goto(report(write(body := "![a](" * 50_000)).as_uri())
    assert page.locator("#thread pre.body").text_content() == body
    expect(page.locator("#thread")).to_contain_text("Too much Markdown to format")


def test_the_console_formats_on_request_what_it_had_no_time_for(page, write, tmp_path):
    bodies = [f"# Part {n}\n{'- a: b' * 25_000}" for n in range(3)]
    with Served(tmp_path, "--log", str(write(*bodies, to="operator"))) as server:
        page.goto(f"{server.url}/console#token={server.token('operator')}")
        oldest = page.locator("#queue-inbox .message").last
        oldest.get_by_role("button", name="Format it").click()
        expect(oldest.locator(".markdown .title")).to_have_text("Part 0")


def test_plain_text_and_json_are_left_as_they_are(write, data_of):
    bodies = ["one\n  two\n\n\nthree", json.dumps({"a_b_": ["<c>"]}), "rm *.py *.js; 2*3*4"]
    assert [("markdown" in m) for m in messages_in(data_of(write(*bodies)))] == [False] * 3
