# Tree: a send to #team wakes the sender's parent and its children.
#
# For a team too wide for a star. News travels one level for each relay, so each sub-lead
# filters what goes up and down.
#
# Sessions join with groups=["team"], one of them under the alias `lead`. The other aliases below
# are optional: a member that is not listed, or whose parent has not joined, reports to the lead.

groups:
  team:
    topology: tree
    lead: lead
    reports_to:                  # child: parent
      api: backend
      db: backend
      ui: frontend
      design: frontend

# budget: {turns: 500, per_seconds: 3600}   # a hard cap for the whole board
