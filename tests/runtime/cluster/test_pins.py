"""Pins are not shared between nodes."""


def test_a_node_refuses_a_pin_and_says_why(nodes):
    a, _ = nodes.several("ab")
    refusal = a.join("lead", groups=["team"]).send("#team", "v1", pin="schema").refusal
    assert refusal.reason == "cannot_pin"
    assert "cluster" in refusal.detail
    assert a.pins() == []
