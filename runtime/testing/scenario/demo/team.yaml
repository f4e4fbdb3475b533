# Four workers report to their group. Only one report matters to the others.
sessions:
  lead:
    groups: [backend]
    on_message: [{match: frozen, relay: true}]
  api: {groups: [backend]}
  db: {groups: [backend]}
  qa: {groups: [backend]}
  ui: {groups: [backend]}
steps:
  - send: {from: db, to: "#backend", body: index built}
  - send: {from: qa, to: "#backend", body: tests pass}
  - send: {from: ui, to: "#backend", body: form restyled}
  - send: {from: api, to: "#backend", body: schema is frozen}
  - expect: {turns: 16}
