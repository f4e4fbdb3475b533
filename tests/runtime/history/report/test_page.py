"""The report, in a browser."""

import re

import pytest
from brokers import Broker
from playwright.sync_api import expect

from callboard import Runtime
from callboard.actors.topologies import TOPOLOGIES

MARKUP = "</script><img src=x onerror=alert(1)><!-- $style \u2028"
CONFIG = {
    "limits": {"hops": 1},
    "groups": {"team": {"topology": "star", "lead": "lead"}},
    "sessions": {"db": {"inbound": "hold"}, "api": {"budget": {"cost": 2}}},
    "tools": {
        "start": "/cart",
        "views": {"Cart": "/cart", "Checkout": "/checkout"},
        "tools": [
            {"name": "checkout", "ensure_view": "Cart", "guidance": ["pay"]},
            {"name": "pay", "ensure_view": "Checkout"},
        ],
    },
}


@pytest.fixture
def team(page, record, report, log):
    with record(CONFIG) as board:
        lead, api, _ = (board.join(alias, groups=["team"]) for alias in ("lead", "api", "db"))
        api.send("#team", "schema is frozen")
        lead.ack(*lead.inbox())
        plan = lead.send("#team", "the plan")
        api.charge(1200, 0.5, message=plan.id)
        thanks = api.send("lead", "thanks", reply_to=lead.send("api", "well done").id)
        lead.send("api", "you are welcome", reply_to=thanks.id)
    page.goto(report(log).as_uri())
    return page


def gists(page):
    return page.locator("#thread-list .gist")


def waiting(page, alias):
    return page.locator(f'#mailboxes [data-key="{alias}"] .waiting')


def test_the_headline_has_the_totals(team):
    figures = team.locator(".figure")
    expect(figures).to_have_text(["6", "1,200", "$0.50", "1", "1", "0"])  # one turn is a notice
    team.get_by_role("button", name="1 hop_limit").click()
    expect(gists(team)).to_have_text(["well done"])


def test_the_graph_and_the_mailboxes_follow_the_scrubber_by_keyboard(team):
    expect(team.locator(".node.lead .name")).to_have_text("lead")
    scrubber, edges = team.get_by_label("Timeline"), team.locator(".edge title")
    scrubber.press("Home")
    expect(edges).to_have_count(0)
    for _ in range(5):  # the config, three joins and the first send
        scrubber.press("ArrowRight")
    expect(edges).to_have_text(["api → lead: 1 message"])
    expect(waiting(team, "lead")).to_have_text("1")
    expect(team.locator("#mailboxes")).to_contain_text("api: schema is frozen")
    expect(team.locator("#so-far")).to_have_text("1 turn")
    scrubber.press("ArrowRight")
    scrubber.press("ArrowRight")
    expect(waiting(team, "lead")).to_have_text("0")
    scrubber.press("End")
    expect(edges).to_have_text(["api → lead: 2 messages", "lead → api: 2 messages"])


def test_play_runs_from_the_start_and_stops_at_the_end(team):
    team.clock.install()
    team.clock.pause_at(4e9)
    team.get_by_role("button", name="Play").click()
    expect(team.locator("#so-far")).to_have_text("0 turns")
    team.clock.run_for(30_000)
    expect(team.locator("#so-far")).to_contain_text("6 turns")
    expect(team.locator("#play")).to_have_text("Play")


def test_a_thread_has_each_recipients_verdict(team):
    expect(gists(team)).to_have_text(["the plan", "well done", "schema is frozen"])
    expect(team.locator("#thread .verdicts li")).to_contain_text(["deliveredapi", "helddb"])


@pytest.mark.parametrize(
    ("filters", "found"),
    [
        ({"text": " FROZEN"}, ["schema is frozen"]),
        ({"alias": "db"}, ["the plan"]),
        ({"group": "team"}, ["the plan", "schema is frozen"]),
        ({"status": "held"}, ["the plan"]),
        ({"status": "held", "alias": "api"}, []),
    ],
)
def test_filters_narrow_the_threads(team, filters, found):
    for name, value in filters.items():
        field = team.locator(f'#filters [name="{name}"]')
        field.fill(value) if name == "text" else field.select_option(value)
    expect(gists(team)).to_have_text(found)
    expect(team.locator("#thread-count")).to_have_text(f"{len(found)} of 3 threads")


def test_a_session_shows_its_budget_its_view_and_its_tools(team):
    team.locator("#session-list").get_by_role("button", name="db").press("Enter")
    expect(team.locator("#session")).to_contain_text("Inboundhold")
    team.locator('.node[data-alias="api"] .dot').click()
    expect(team.locator("#session")).to_contain_text("cost: $0.50 of $2.00")
    expect(team.locator("#session")).to_contain_text("Cart at /cart")
    expect(team.locator('[data-distance="0"] code')).to_have_text(["checkout"])
    expect(team.locator('[data-distance="1"] code')).to_have_text(["pay"])


def test_a_what_if_shows_its_verdict_and_who_would_not_hear(page, record, report, log):
    with record() as board:
        sessions = [board.join(alias, groups=["team"]) for alias in ("api", "db", "lead")]
        sessions[0].send("#team", "index built")
    page.goto(report(log, "--config", "star").as_uri())
    expect(page.locator("#what-if h3").first).to_contain_text("This log cannot tell")
    expect(page.locator("#what-if .body")).to_have_text(["index built"])
    expect(page.locator("#what-if .verdicts span").last).to_have_text("db")


def test_what_people_wrote_stays_text_and_nothing_is_fetched(page, record, report, log):
    with record({"tools": {"tools": [{"name": "look", "description": MARKUP}]}}) as board:
        board.join("constructor", title=MARKUP, role=MARKUP, skills=[MARKUP], inbound="hold")
        sender = board.join("__proto__")
        sender.send("constructor", MARKUP, data={MARKUP: MARKUP})
        sender.send(MARKUP, "to nobody")
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(url := report(log).as_uri())
    page.locator("#session-list").get_by_role("button", name="constructor").click()
    for place in ("#thread .body", "#queues .body", "#session .body", ".tools bdi"):
        assert page.locator(place).text_content().strip() == MARKUP.strip()
    assert (page.locator("img").count(), fetched) == (0, [url])


def test_the_policy_lets_no_other_markup_or_style_in(team):
    with pytest.raises(Exception, match="TrustedHTML"):
        team.evaluate("document.body.innerHTML = '<b>bold</b>'")
    team.evaluate("document.body.setAttribute('style', 'display: none')")
    expect(team.locator("#headline")).to_be_visible()
    while len(team.problems) < 2:
        team.evaluate("new Promise(requestAnimationFrame)")
    assert sorted(team.problems) == ["require-trusted-types-for", "style-src-attr"]
    team.problems.clear()


def test_an_empty_log_says_so(page, record, report, log):
    record().close()
    page.goto(report(log).as_uri())
    expect(page.locator("#graph")).to_have_text("No session has joined yet.")
    expect(page.locator("#thread-list")).to_have_text("Nothing has been sent yet.")


@pytest.mark.parametrize("width", [360, 1280])
def test_every_shape_and_size_gets_a_place_of_its_own_inside_the_page(
    page, record, report, log, width
):
    sizes = {f"{shape}{size}": (shape, size) for shape in TOPOLOGIES for size in (1, 2, 5, 45)}
    groups = {name: {"topology": shape} for name, (shape, _) in sizes.items()}
    for name, (shape, size) in sizes.items():
        if "lead" in TOPOLOGIES[shape].keys:
            groups[name]["lead"] = f"{name}-0"
        if shape == "tree":
            groups[name]["reports_to"] = {f"{name}-{n}": f"{name}-{n // 3}" for n in range(1, size)}
        if shape == "graph":
            groups[name]["edges"] = {f"{name}-0": [f"{name}-1"]}
    with record({"groups": groups}) as board:
        for name, (_, size) in sizes.items():
            for n in range(size):
                board.join(f"{name}-{n}", groups=[name])
        board.join("x" * 64, title="y" * 200).send("#star5", "z" * 500)
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(report(log).as_uri())
    boxes = page.locator(".node .dot").evaluate_all(
        "(dots) => dots.map((dot) => dot.getBoundingClientRect()).map((b) => [b.left, b.top])"
    )
    assert len(set(map(tuple, boxes))) == 1 + sum(size for _, size in sizes.values())
    assert all(0 < left < width for left, _ in boxes)
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_crowded_view_still_shows_the_tools_one_hop_away(page, record, report, log):
    tools = [{"name": f"t{n}", "ensure_view": "Cart"} for n in range(101)]
    catalog = CONFIG["tools"] | {"tools": CONFIG["tools"]["tools"] + tools}
    with record({"tools": catalog}) as board:
        board.join("a", title="t" * 2_000)
    page.goto(report(log).as_uri())
    assert page.locator('[data-distance="1"] code').all_text_contents() == ["pay"]
    expect(page.locator("#session")).to_contain_text("… and 2 more tools.")
    expect(page.locator("#session .body")).to_have_text("t" * 499 + "…")


def test_commands_keep_their_numbers_in_a_pruned_log(page, record, report, log, cli, clock):
    with record() as board:
        a, _ = board.join("a"), board.join("b")
        clock.advance(100)
        assert a.send("b", "later").id == "m4"
    cli("prune", log, "--before", clock() - 50)
    page.goto(report(log).as_uri())
    page.get_by_label("Timeline").press("ArrowLeft")
    assert "command 4 of 5" in page.locator("#moment").text_content()


def test_on_a_phone_a_wide_tree_keeps_its_names_and_the_scrubber_in_sight(
    page, record, report, log
):
    parents = {f"agent-{n}": f"agent-{(n - 1) // 3}" for n in range(1, 20)}
    tree = {"topology": "tree", "lead": "agent-0", "reports_to": parents}
    with record({"groups": {"team": tree}}) as board:
        for n in range(20):
            board.join(f"agent-{n}", groups=["team"])
    page.set_viewport_size({"width": 360, "height": 640})
    page.goto(report(log).as_uri())
    graph, scrubber, *names = page.locator("#graph, #scrub").evaluate_all(
        "(both) => [...both, ...document.querySelectorAll('.name')]"
        ".map((each) => each.getBoundingClientRect().toJSON())"
    )
    assert all(graph["left"] <= name["left"] < name["right"] <= graph["right"] for name in names)
    assert scrubber["bottom"] - graph["top"] < 640 - 48  # less the bar at the top


def test_a_limit_has_no_needless_digits(team):
    limits = team.evaluate(
        "[50, 0.125].map((limit) => allowance({name: 'cost', used: 0, limit}).textContent)"
    )
    assert limits == ["cost: $0.00 of $50.00", "cost: $0.00 of $0.125"]


def test_a_what_if_has_its_totals_above_the_long_list_of_sessions(page, record, report, log):
    with record() as board:
        sessions = [board.join(alias, groups=["team"]) for alias in ("api", "db", "lead")]
        sessions[0].send("#team", "index built")
    page.goto(report(log, "--config", "star").as_uri())
    expect(page.locator("#what-if tbody th")).to_have_text(["sends", "turns", "#team", "db"])


@pytest.mark.parametrize("own", ["engineer-1", "engineer-39"])
def test_a_wide_tree_that_is_mostly_drawn_elsewhere_is_still_drawn(page, record, report, log, own):
    parents = {f"engineer-{n}": f"engineer-{(n - 1) // 3}" for n in range(1, 40)}
    groups = {
        "all": {"topology": "star", "lead": "engineer-2"},
        "team": {"topology": "tree", "lead": "engineer-0", "reports_to": parents},
    }
    with record({"groups": groups}) as board:
        for alias in "engineer-0", *parents:
            board.join(alias, groups=["team"] if alias == own else ["all", "team"])
    page.goto(report(log).as_uri())
    places = page.locator(".node").evaluate_all(
        "(nodes) => nodes.map((node) => node.getAttribute('transform'))"
    )
    assert len({place for place in places if "NaN" not in place}) == 40


def test_a_thread_names_its_board_only_where_there_are_several(page, record, report, log, tmp_path):
    east, west = tmp_path / "east.db", tmp_path / "west.db"
    with Broker(tmp_path) as broker:
        for path in east, west:
            with Runtime(log=path, cluster=broker.url, node=path.stem) as board:
                board.join(path.stem).send("operator", "hello")
    with record() as board:
        board.join("a").send("operator", "hello")
    summary = page.locator("#thread > p.muted").first
    plain = re.compile(r"^\d+ \w+ \d{4}, [\d:]+ · 1 send · 0 turns$")
    page.goto(report(east, west).as_uri())
    expect(summary).to_have_text(plain)
    page.goto(report(east, west, log).as_uri())
    expect(summary).not_to_have_text(plain)
