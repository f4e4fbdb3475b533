# Star: a member's send to #team wakes the lead alone, and the lead's wakes everyone else.
#
# For one orchestrator and its workers. A report costs 1 turn however large the team is, and the
# lead relays only what the others need. Past 8 workers the default fan-out bound refuses the
# lead's broadcast: use tree.
#
# Sessions join with groups=["team"], one of them under the alias `lead`.

groups:
  team:
    topology: star
    lead: lead                   # an alias, never a title
    # fanout: 16                 # let the lead wake more than 8
    # members: [lead, api, db]   # the only aliases that may join

# budget: {turns: 500, per_seconds: 3600}   # a hard cap for the whole board
