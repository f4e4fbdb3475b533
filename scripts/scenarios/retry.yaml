# A job spends its budget just after its child has paid a refund. It goes on, and pays no second one.
config:
  job_budget: {cost: 1}
sessions:
  lead:
    on_message: [{start: {to: cashier, body: pay it back, wait: true}, reply: closed}]
  cashier:
    on_message:
      - do: [{once: refund, charge: {cost: 1.5}}, {check: true}]
        reply: refunded
steps:
  - start: {from: operator, to: lead, body: refund order 7}
    as: order
    expect: {state: failed, reason: budget}
  - retry: order
    expect: {error: AskFailed, reason: budget, detail: larger}
  - retry: {job: order, budget: {cost: 2}}
    expect: {state: done, result: closed, usage: {cost: 1.5}}
