# Mesh: a send to #team wakes every other member.
#
# For a few peers who all need to hear everything. Among n members a send costs n - 1 turns, and
# a round in which everyone speaks costs n(n - 1). Past 9 members the default fan-out bound
# refuses every send: use star or tree.
#
# Sessions join with groups=["team"].

groups:
  team:
    topology: mesh
    # fanout: 12                 # this group's own bound
    # members: [lead, api, db]   # the only aliases that may join
    # open: false                # refuse sends from outsiders

# budget: {turns: 500, per_seconds: 3600}   # a hard cap for the whole board
