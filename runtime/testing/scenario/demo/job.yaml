# A writer and a critic would go on revising. The job's budget stops them.
sessions:
  writer:
    on_message: [{check: true, charge: {tokens: 9000, cost: 0.4}, send: {to: critic, body: a new draft}}]
  critic:
    on_message: [{check: true, charge: {tokens: 9000, cost: 0.4}, send: {to: writer, body: not yet}}]
steps:
  - start: {from: operator, to: writer, body: write the post, budget: {cost: 1}}
    expect: {state: failed, reason: budget, usage: {turns: 3, cost: 1.2}}
