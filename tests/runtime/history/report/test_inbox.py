"""Reading and answering the operator's mail in the console of a real server."""

import asyncio

import pytest
from playwright.sync_api import expect
from serving import PATIENCE, Embedded, eventually

from callboard.core.base.permission import PermissionRequest

TEAM = {
    "sessions": {
        "holds": {"inbound": "hold"},
        "refuses": {"inbound": "refuse"},
        "spent": {"budget": {"turns": 0}},
    }
}


class Desk:
    """A board, its agents by alias, and its console."""

    def __init__(self, server, page):
        self.server, self.page, self.run = server, page, server.run
        self.operator = server.board.operator
        self.to, self.body = (page.locator(f'#compose [name="{name}"]') for name in ("to", "body"))
        self.asks = []
        self._agents = {}

    def __getitem__(self, alias):
        if alias not in self._agents:
            self._agents[alias] = self.run(self.server.board.join(alias))
        return self._agents[alias]

    def tell(self, alias, body):
        return self.run(self[alias].send("operator", body, new_thread=True))

    def ask(self, alias, body, **options):
        """The future of the answer."""
        asking = self[alias].ask("operator", body, new_thread=True, **options)
        self.asks.append(asyncio.run_coroutine_threadsafe(asking, self.server._loop))
        return self.asks[-1]

    def mail(self, alias):
        return self.run(self[alias].inbox())

    def item(self, text):
        return self.page.locator("#queue-inbox .message", has_text=text)

    def press(self, name, text=None):
        place = self.item(text) if text else self.page
        place.get_by_role("button", name=name).first.click()
        self.page.mouse.move(0, 0)

    def send(self, body=None):
        if body:
            self.body.fill(body)
        self.press("Send")
        expect(self.page.locator("#outcome")).to_contain_text("delivered")
        self.press("Dismiss")


@pytest.fixture
def desk(page, tmp_path, log):
    with Embedded(tmp_path, TEAM, log=log) as server:
        page.goto(f"{server.url}/console#token={server.token('operator')}")
        expect(page.locator("#connection")).to_have_text("Live")
        yield (desk := Desk(server, page))
        for ask in desk.asks:
            ask.cancel()


def test_each_draft_stays_with_its_question(desk):
    ship, wipe = desk.tell("api", "may I ship?"), desk.tell("db", "may I wipe?")
    quote = desk.page.locator("#replying blockquote")
    desk.press("Reply", "ship")
    desk.body.fill("yes")
    desk.press("Reply", "wipe")
    expect(quote).to_have_text("may I wipe?")
    expect(desk.body).to_have_value("")
    desk.body.fill("never")
    desk.to.fill("api")
    expect(quote).to_have_count(0)
    expect(desk.body).to_have_value("")
    desk.send("hello")
    for alias, question in ("db", "may I wipe?"), ("api", "may I ship?"):
        desk.press(f"Draft for {alias}")
        expect(quote).to_have_text(question)
        desk.send()
    got = {alias: [(m.body, m.reply_to) for m in desk.mail(alias)] for alias in ("api", "db")}
    assert got == {"api": [("hello", None), ("yes", ship.id)], "db": [("never", wipe.id)]}
    expect(desk.page.locator("#drafts")).to_be_empty()


def test_a_double_click_on_send_does_not_send_the_next_draft(desk, second_click):
    desk.tell("api", "may I ship?")
    desk.to.fill(desk["db"].alias)
    desk.body.fill("half a thought")
    desk.press("Reply")
    desk.press("New message")
    expect(desk.body).to_have_value("half a thought")
    desk.press("Reply")
    desk.body.fill("yes")
    desk.press("Send")
    expect(desk.body).to_have_value("half a thought")
    second_click(desk.page.get_by_role("button", name="Send"))
    desk.send("a whole thought")
    assert [m.body for m in desk.mail("db")] == ["a whole thought"]


def test_older_mail_and_its_thread_are_a_click_away(desk):
    sent = [desk.tell("api", f"report {n}") for n in range(5)]
    desk.press("Show 2 more")
    desk.press("See thread", "report 0")
    expect(desk.page.locator("#thread h3")).to_have_text(f"Thread {sent[0].id}")
    desk.press("Show fewer")
    expect(desk.page.locator("#queue-inbox .message")).to_have_count(3)


def test_a_reply_wakes_its_asker_after_a_context_send(desk):
    desk.tell("api", "may I ship?")
    desk.to.fill("api")
    desk.page.locator('#compose [name="mode"]').select_option("context")
    desk.send("a note")
    desk.press("Reply")
    desk.send("yes")
    assert {m.body: m.mode for m in desk.mail("api")} == {"a note": "context", "yes": "followup"}


def test_a_reply_passes_policies_budgets_and_the_hop_limit(desk):
    last = desk.run(desk["ping"].send(desk["pong"].alias, "0"))
    for hop in range(1, 32):
        sender, to = ("pong", "ping") if hop % 2 else ("ping", "pong")
        last = desk.run(desk[sender].send(to, str(hop), reply_to=last.id))
    desk.run(desk["ping"].send("operator", "ping asks", reply_to=last.id))
    expect(desk.item("ping asks")).to_contain_text("hop 32")
    for alias in "ping", *TEAM["sessions"]:
        if alias != "ping":
            desk.tell(alias, f"{alias} asks")
        desk.press("Reply", f"{alias} asks")
        desk.send("go on")
        assert desk.mail(alias)[-1].body == "go on"


def test_a_new_message_passes_a_policy_only_if_the_box_is_ticked(desk):
    desk.to.fill(desk["refuses"].alias)
    desk.body.fill("stop")
    desk.press("Send")
    advice = "takes no mail from operator. Change its inbound policy, or skip that"
    expect(desk.page.locator("#outcome")).to_contain_text(advice)
    (skip := desk.page.get_by_label("Skip budgets")).check()
    desk.send()
    assert [m.body for m in desk.mail("refuses")] == ["stop"]
    expect(skip).not_to_be_checked()


def test_an_open_question_comes_before_124_unread_and_outlasts_mark_all(desk):
    for n in range(124):
        desk.tell(f"worker{n % 8}", f"report {n}.")
    answer = desk.ask("api", "may I ship?")
    desk.tell("db", "latest")
    page, bodies = desk.page, desk.page.locator("#queue-inbox .body")
    expect(bodies).to_have_text(["may I ship?", "latest", "report 123."])
    expect(page).to_have_title("(126) team.db · callboard")
    expect(page.locator(".tile:has(#total-waiting)")).to_contain_text("1 question, 125 unread")
    desk.press("Mark 125 as read")
    expect(bodies).to_have_text(["may I ship?"])
    desk.press("Reply")
    desk.send("yes")
    assert answer.result(PATIENCE).body == "yes"
    expect(page).to_have_title("team.db · callboard")
    expect(page.locator("#total-waiting")).to_have_text("0")


def test_answered_mail_is_marked_and_goes_last(desk):
    desk.tell("api", "older")
    desk.tell("db", "newer")
    desk.press("Reply", "newer")
    desk.send("noted")
    expect(desk.item("newer").locator(".chip")).to_have_text("answered")
    desk.page.reload()
    expect(desk.item("newer")).to_contain_text("Answer: noted")
    expect(desk.page.locator("#queue-inbox .body")).to_have_text(["older", "newer"])
    desk.press("Mark all as read")
    expect(desk.page.locator("#queue-inbox")).to_have_count(0)


def test_a_notice_offers_no_reply(desk):
    held = desk.run(desk.operator.send(desk["holds"].alias, "hello"))
    desk.run(desk.server.board.reject(held.id, "holds"))
    notice = desk.page.locator("#queue-inbox .actions button:not(.link)")
    expect(notice).to_have_text(["Mark as read"])


def ask_to_use(desk, summary, **options):
    asked = {"tool": "Bash", "summary": summary, "arguments": {"command": summary}}
    body = f"May I use Bash: {summary}\nReply yes or no."
    return desk.ask("holds", body, data={"permission": asked}, **options)


def test_a_permission_is_granted_or_refused(desk):
    for choice, summary, word in ("Grant", "make test", "yes"), ("Refuse", "make clean", "no"):
        answer = ask_to_use(desk, summary)
        expect(desk.item(summary)).to_contain_text("Asks to use Bash")
        desk.press(choice, summary)
        assert answer.result(PATIENCE).body == word
        expect(desk.page.get_by_role("button", name="Grant")).to_have_count(0)


@pytest.mark.parametrize("arguments", [{"path": "a.py"}, "x" * 30_000], ids=["short", "long"])
def test_a_permission_shows_its_diff_and_its_reach_and_is_granted_always(desk, arguments):
    asked = PermissionRequest("Edit", "a.py", arguments, "-old\n+<img src=x>\n", True, "any edit")
    answer = desk.ask("holds", asked.question, data=asked.to_data())
    ask_to_use(desk, "make test")
    card = desk.item("a.py")
    expect(card.locator(".diff .added")).to_have_text("+<img src=x>")
    expect(card.locator(".always")).to_have_text("Always allows any edit, for this job.")
    expect(card.locator(".permission")).to_have_text("Asks to use Edit leaves the sandbox")
    expect(desk.item("make test").locator(".permission")).to_have_text("Asks to use Bash")
    expect(desk.item("make test").get_by_role("button", name="Always")).to_have_count(0)
    desk.press("Always", "a.py")
    assert answer.result(PATIENCE).body == "always"
    expect(desk.page.locator("#outcome")).to_contain_text("Granted")


def test_a_permission_shows_invisible_characters_and_lapses_with_its_ask(desk):
    answer = ask_to_use(desk, "cat \u202etxt.exe")
    expect(desk.item("Bash")).to_contain_text("cat \\u202etxt.exe")
    desk.run(desk.operator.inbox())  # or else the question would be withdrawn
    answer.cancel()
    expect(desk.item("Bash").locator(".chip")).to_have_text("no longer waits")
    expect(desk.page.get_by_role("button", name="Grant")).to_have_count(0)


def model_asks(desk, body):
    return desk.run(desk["api"].send("operator", body, new_thread=True, question=True))


def test_a_models_question_outlasts_mark_all_and_leaves_with_its_answer(desk):
    model_asks(desk, "drop it?")
    desk.tell("db", "one"), desk.tell("db", "two")
    expect(desk.item("drop it?").locator(".chip")).to_have_text("waits for your answer")
    desk.press("Mark 2 as read")
    expect(desk.page.locator("#queue-inbox .body")).to_have_text(["drop it?"])
    expect(desk.page.get_by_role("button", name="Mark as read")).to_have_count(0)
    desk.press("Reply")
    desk.send("yes")
    expect(desk.page.locator("#queue-inbox")).to_have_count(0)
    assert [m.body for m in desk.mail("api")] == ["yes"]


def test_a_models_question_can_be_left_with_no_answer(desk):
    model_asks(desk, "drop it?")
    desk.press("Give no answer")
    expect(desk.page.locator("#queue-inbox")).to_have_count(0)
    (notice,) = desk.mail("api")
    assert "gave no answer" in notice.body


def test_a_reply_to_a_question_that_was_answered_elsewhere_is_not_sent(desk):
    asked = model_asks(desk, "drop it?")
    desk.press("Reply")
    desk.run(desk.operator.send("api", "yes", reply_to=asked.id))
    desk.body.fill("no")
    desk.press("Send")
    expect(desk.page.locator("#replying")).to_contain_text(
        f"Already answered: {asked.id} got “yes”"
    )
    assert [m.body for m in desk.mail("api")] == ["yes"]


def test_a_permission_that_ends_under_the_click_shows_the_answer_that_counted(desk):
    def press_after(ending, choice, summary):
        def end_first(route):
            ending()
            eventually(lambda: not desk.server.peers()["holds"].waiting_on)
            route.continue_()

        desk.page.route("**/api/send", end_first, times=1)
        desk.press(choice, summary)

    problem = desk.page.locator("#outcome .problem")
    answer = ask_to_use(desk, "make test")
    (asked,) = desk.run(desk.operator.inbox(PATIENCE))
    grant = desk.operator.send("holds", "yes", reply_to=asked.id, force=True)
    press_after(lambda: desk.run(grant), "Refuse", "make test")
    expect(problem).to_contain_text(f"Already answered: {asked.id} was granted, with “yes”.")
    assert answer.result(PATIENCE).body == "yes"
    for is_read in True, False:  # one that nobody has read leaves the inbox as it times out
        answer = ask_to_use(desk, f"make {is_read}")
        if is_read:
            desk.run(desk.operator.inbox(PATIENCE))
        desk.press("Dismiss")
        press_after(answer.cancel, "Grant", f"make {is_read}")
        expect(problem).to_contain_text("Already answered: holds stopped waiting")
        expect(problem).to_contain_text("counted as refused. Your “yes” did not count.")
    assert desk.mail("holds") == []


def test_a_reply_in_a_job_that_was_cancelled_meanwhile_is_not_sent(desk):
    for is_question in True, False:
        job = desk.run(desk["lead"].start(desk["api"].alias, f"tidy up, {is_question}"))
        desk.mail("api")
        asking = desk["api"].send(
            "operator", f"drop {job.id}?", reply_to=job.id, question=is_question
        )
        desk.run(asking)
        desk.press("Reply", f"drop {job.id}?")
        desk.body.fill("yes")
        desk.run(job.cancel())
        desk.press("Send")
        expect(desk.page.locator("#replying .warn")).to_contain_text(f"job {job.id} was cancelled")
        assert desk.mail("api") == []
    desk.press("Make it a new message")
    desk.send()
    assert [(m.body, m.reply_to) for m in desk.mail("api")] == [("yes", None)]


def test_a_half_written_message_keeps_its_recipient_through_a_reply_and_a_reload(desk):
    asked = desk.tell("api", "may I ship?")
    desk.to.fill(desk["db"].alias)
    desk.body.fill("half a thought")
    desk.press("Reply")
    desk.body.fill("yes")
    desk.page.reload()
    expect(desk.body).to_have_value("yes")
    expect(desk.to).to_have_value("api")
    expect(desk.to).not_to_be_editable()
    expect(desk.page.locator("#drafts")).to_have_text("Draft for db")
    desk.page.get_by_role("button", name="Send").press("Enter")
    expect(desk.body).to_have_value("half a thought")
    desk.page.keyboard.press("Enter")
    desk.page.reload()
    expect(desk.body).to_have_value("half a thought")
    expect(desk.to).to_have_value("db")
    desk.send("a whole thought")
    assert [(m.body, m.reply_to) for m in desk.mail("api")] == [("yes", asked.id)]
    assert [m.body for m in desk.mail("db")] == ["a whole thought"]


def test_a_reply_whose_answer_was_lost_arrives_once_through_a_reload(desk):
    def lose_the_answer(route):
        route.fetch()
        route.abort()

    model_asks(desk, "drop it?")
    desk.press("Reply")
    desk.body.fill("yes")
    desk.page.route("**/api/send", lose_the_answer, times=1)
    desk.press("Send")
    expect(desk.page.locator("#outcome .problem")).to_contain_text("did not answer")
    desk.page.reload()
    expect(desk.page.locator("#drafts")).to_contain_text("it will arrive only once")
    desk.send()
    assert [m.body for m in desk.mail("api")] == ["yes"]
