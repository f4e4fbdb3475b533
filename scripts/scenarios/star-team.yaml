# A star team whose lead changes its title mid-run. Routing goes by alias, so nothing moves.
config:
  groups:
    team: {topology: star, lead: lead}
sessions:
  lead:
    title: Plan the release
    groups: [team]
    on_message: [{match: frozen, relay: true}]
  api: {groups: [team]}
  db: {groups: [team]}
steps:
  - send: {from: api, to: "#team", body: schema is frozen}
    expect: {delivered: [lead]}
  - update: {alias: lead, title: Chase the flaky test}
  - send: {from: db, to: "#team", body: migration is done}
    expect: {delivered: [lead]}
  # A title is not an address, and the refusal gives the alias to use.
  - send: {from: db, to: Chase the flaky test, body: need a hand?}
    expect: {refusal: unknown_recipient, detail: lead}
  - expect:
      turns: 3
      inbox: {api: [], db: [{body: schema is frozen, from: lead, origin: api}]}
      peers: {lead: {title: Chase the flaky test}}
