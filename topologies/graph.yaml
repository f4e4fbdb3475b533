# Graph: a send to #team wakes exactly the members listed for its sender.
#
# For a workflow with branches. This one is plan, build, check: the lead briefs the planner, the
# coder's work goes to the reviewer and the tester, and they answer the coder and the lead.
#
# Sessions join with groups=["team"] under the aliases below. An alias that has not joined is
# skipped, and one with no entry reaches nobody, so copy this file to use your own names.

groups:
  team:
    topology: graph
    edges:                       # sender: recipients
      lead: [planner]
      planner: [coder]
      coder: [reviewer, tester]
      reviewer: [coder, lead]
      tester: [coder, lead]

# budget: {turns: 500, per_seconds: 3600}   # a hard cap for the whole board
