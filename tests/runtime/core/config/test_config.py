import pytest

from callboard.actors.card import Inbound, Policy
from callboard.actors.config import Budget, Config, Group, Limits, SessionConfig
from callboard.actors.errors import ConfigError
from callboard.actors.topologies import TOPOLOGIES, reach
from callboard.core.config.board import load_config, load_inbound, read_config, ready_made
from callboard.core.config.load import load


@pytest.fixture
def config(tmp_path):
    def config(text):
        (tmp_path / "team.yaml").write_text(text)
        return load_config(tmp_path / "team.yaml")

    return config


def test_nothing_means_the_defaults(config):
    assert load_config(None) == load_config({}) == config("# empty\n") == Config()
    assert config("limits:\ngroups:\nsessions:\nbudget:\ntools:\n") == Config()


def test_a_file_gives_every_setting(config):
    loaded = config("""
limits: {fanout: 4, hops: null, duplicate_seconds: 0.5, dead_letters: 5}
default_topology: null
budget: {cost: 20}
groups:
  "#Backend": {topology: Star, lead: Tech-Lead, fanout: null, members: tech-lead, open: no}
  odd: {topology: ring, order: [no, on, 007]}
sessions:
  reviewer: {inbound: hold, budget: {turns: 50, per_seconds: 60}, limits: {mailbox: 50}}
""")
    backend = Group(
        topology="star", lead="tech-lead", own_fanout=True, members=("tech-lead",), open=False
    )
    reviewer = SessionConfig(
        inbound=Inbound(Policy.HOLD),
        budget=Budget(turns=50, per_seconds=60),
        limits={"mailbox": 50},
    )
    assert loaded == Config(
        limits=Limits(fanout=4, hops=None, duplicate_seconds=0.5, dead_letters=5),
        default_topology=None,
        budget=Budget(cost=20),
        groups={"backend": backend, "odd": Group(topology="ring", order=("no", "on", "007"))},
        sessions={"reviewer": reviewer},
    )
    assert load_config(loaded) is loaded


def test_a_group_without_a_topology_takes_the_default_one(config):
    assert config("default_topology: pool\ngroups: {a: }").groups["a"].topology == "pool"


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("groups: {a: {topology: strar, lead: x}}", "did you mean 'star'?"),
        ("groups: {a: {topology: tree}}", "groups.a: a tree needs a lead"),
        ("groups: {a: {lead: x}}", "set topology: star or tree"),
        ("groups: {a: {topology: star, lead: Tech Lead}}", "is not an alias"),
        ("groups: {a: {topology: star, lead: operator}}", "reserved"),
        ("groups: {a: {topology: star, lead: x, members: [y]}}", "not in `members`"),
        ("groups: {a: {topology: tree, lead: x, reports_to: {d: b, b: c, c: b}}}", "b -> c -> b"),
        ("groups: {a: {topology: tree, lead: x, reports_to: {x: b}}}", "reports to nobody"),
        ("groups: {a: {topology: ring, order: [x, X]}}", "listed twice"),
        ("groups: {a: {}, '#A': {}}", "repeated key"),
        ("groups:\n  a: {}\n  #b: {topology: pool}\n", ":3: groups: an unquoted #b"),
        ("default_topology: star", "one of mesh, ring, pool, or null"),
        ("limits: {fanout: 0}", "1 or more"),
        ("limits: {hops: -1}", "0 or more"),
        ("limits: {mailbox: 1.5}", "whole number"),
        ("limits: {mailbox: true}", "whole number"),
        ("limits: {held_seconds: 30s}", "no unit"),
        ("budget: {cost: .nan}", "expected a number"),
        ("budget: {cost: 1e999}", "expected a number"),
        ("budget: {per_seconds: 60}", "limits nothing"),
        ("sessions: {callboard: {}}", "reserved"),
        ("sessions: {a: {limits: {hops: 3}}}", "top-level `limits`"),
        ("sessions:\n  a:\n    inbound:\n      refuse: #interns\n", 'write "#interns"'),
        ("tools: missing.yaml", "there is no file"),
        ("tools: [{name: pay}]", "a whole catalog"),
        ("- a", "expected a mapping"),
    ],
)
def test_one_mistake_gives_one_problem(config, text, problem):
    with pytest.raises(ConfigError) as caught:
        config(text)
    (line,) = str(caught.value).splitlines()
    assert problem in line


def test_commented_out_settings_are_only_comments(config):
    text = "groups:\n  # b: {}\n  a:\n    #edges:\n    open: true\nlimits:\n  #hops:\n"
    assert config(text) == Config(groups={"a": Group()})


@pytest.mark.parametrize("number", [True, float("nan"), float("inf"), -1, 10**400, [1], object()])
def test_a_mapping_is_checked_like_a_file(number):
    with pytest.raises(ConfigError, match=r"^config: budget\.cost: expected a number"):
        load_config({"budget": {"cost": number}})


def test_tools_are_inline_or_relative_to_the_config(config, tmp_path):
    (tmp_path / "catalog.yaml").write_text("tools: [{name: pay}]")
    for text in ("tools: catalog.yaml", "tools: {tools: [{name: pay}]}"):
        assert [tool.name for tool in config(text).catalog.scope("/").tools] == ["pay"]


def test_a_catalogs_problems_come_with_the_configs(config, tmp_path):
    (tmp_path / "catalog.yaml").write_text("tools: [{name: pay}]\nveiws: {}")
    with pytest.raises(ConfigError, match=r"team\.yaml:1: limit: .*\n.*catalog\.yaml:2: veiws"):
        config("limit: {}\ntools: catalog.yaml")


@pytest.mark.parametrize("topology", TOPOLOGIES)
def test_every_topology_has_a_ready_made_config_in_which_the_lead_is_heard(topology):
    assert topology in ready_made()
    team = load_config(topology.title()).groups["team"]
    assert team.topology == topology
    assert reach(team, ["lead", "planner"], "lead") == ("planner",)


def test_a_misspelled_ready_made_name_gets_a_suggestion():
    with pytest.raises(ConfigError, match="did you mean 'star'"):
        load_config("starr")


@pytest.mark.parametrize("value", ["pool", "pool.yaml", "{groups: {team: {topology: pool}}}"])
def test_a_scenario_gives_its_config_by_name_by_path_or_inline(tmp_path, value):
    (tmp_path / "pool.yaml").write_text("groups: {team: {topology: pool}}")
    (tmp_path / "s.yaml").write_text(f"config: {value}")
    got = load(tmp_path / "s.yaml", lambda n: read_config(n.fields("config")["config"]), kind="s")
    assert got == Config(groups={"team": Group(topology="pool")})


def test_inbound_is_a_word_or_rules():
    assert load_inbound("Hold") == load_inbound(Policy.HOLD) == Inbound(Policy.HOLD)
    assert load_inbound({"default": "hold", "accept": "Lead", "refuse": ["#Interns"]}) == Inbound(
        Policy.HOLD, {"lead": Policy.ACCEPT, "#interns": Policy.REFUSE}
    )


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        ("refused", "did you mean 'refuse'"),
        ({"accept": "a", "refuse": "A"}, "also under accept"),
        ({"allow": ["a"]}, "unknown key"),
        (["accept"], "found a list"),
    ],
)
def test_a_bad_inbound_policy_is_refused(value, problem):
    with pytest.raises(ConfigError, match=problem):
        load_inbound(value)
