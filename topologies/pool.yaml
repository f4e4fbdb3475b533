# Pool: a send to #team wakes one member.
#
# For interchangeable workers. Every task costs 1 turn, and goes to the first member that takes
# it: online first, then least unacknowledged mail, then longest unpicked.
#
# Workers join with groups=["team"]. Whoever hands out the work, such as `lead`, need not join:
# it sends to, or asks, "#team".

groups:
  team:
    topology: pool
    # members: [worker-1, worker-2]   # the only aliases that may join

# limits: {rate_per_minute: 600}      # more than 60 tasks a minute for each worker
# budget: {cost: 20.0}                # a hard cap for the whole board
