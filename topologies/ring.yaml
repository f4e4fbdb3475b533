# Ring: a send to #team wakes the next member, and the last member's wakes the first.
#
# For a pipeline, or for taking turns. Every send costs 1 turn. An outsider's goes to the first
# member. Each step is a hop, so `limits.hops` (32) ends a thread that keeps going round.
#
# Sessions join with groups=["team"]. `lead` goes first if it has joined.

groups:
  team:
    topology: ring
    order: [lead]                # members that are not listed follow, by alias

# limits: {hops: 100}            # allow more laps in one thread
