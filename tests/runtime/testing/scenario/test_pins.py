"""Pins in a scenario's steps and expectations."""

PINNING = """
    sessions:
      lead: {groups: [team]}
      api: {groups: [team]}
    steps:
      - send: {from: lead, to: "#team", body: v1, pin: schema}
        expect: {pinned: schema}
      - expect:
          pins: {api: {team: {schema: v1}}}
          inbox: {api: [{pin: schema}]}
      - send: {from: lead, to: "#team", body: "", pin: schema}
        expect: {unpinned: schema}
      - expect: {pins: {}}
"""


def test_a_step_pins_and_unpins(passes):
    passes(PINNING)


def test_expecting_another_text_fails(play):
    assert len(play(PINNING.replace("{schema: v1}", "{schema: v2}")).failures) == 1
