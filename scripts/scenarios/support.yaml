# Jane's refund waits for approval, and her next question is answered meanwhile.
start_time: 2026-03-28T12:00:00Z
config:
  accounts: {acme: {budget: {cost: 5, per_seconds: 86400}}}
  schedules:
    nightly: {cron: "0 3 * * *", timezone: Europe/Oslo, to: support, body: sum up the day}
sessions:
  support:
    on_message:
      - match: refund
        conversation: {add: {refunds: 1}}
        emit: Let me ask.
        once: model
        charge: {cost: 0.5}
        approval: {tool: refund, arguments: {order: 7}}
        reply: refunded
      - reply: all is well
steps:
  - start: {from: operator, to: support, body: a refund please, account: acme, conversation: jane}
    as: refund
    expect: {waits_for: approval, stream: Let me ask.}
  - start: {from: operator, to: support, body: any news?, account: acme, conversation: jane}
    expect: {result: all is well}
  - send: {from: operator, to: support, body: yes, reply_to: {match: refund}}
  - wait: 86400
  - expect:
      jobs:
        refund: {result: refunded, memory: {support: {refunds: 1}}}
        nightly: {state: done}
      usage: {accounts: {acme: {cost: 0.5}}}
