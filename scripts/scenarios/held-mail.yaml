# Mail for the deployer waits for the operator, unless it is from the lead.
config:
  sessions:
    deployer:
      inbound: {default: hold, accept: [lead]}
sessions:
  lead: {}
  intern: {}
  deployer:
    on_message: [{match: ^deploy, after: 30, reply: deployed}]
steps:
  - send: {from: intern, to: deployer, body: deploy the docs}
    as: docs
    expect: {held: [deployer], ok: false, turns: 0}
  - send: {from: intern, to: deployer, body: drop the database}
    as: database
  - expect: {held: {deployer: [deploy the docs, drop the database]}}
  - release: {alias: deployer, message: docs}
    expect: {delivered: [deployer], turns: 1}
  - reject: {alias: deployer, message: database}
  - ask: {from: lead, to: deployer, body: deploy the api}
    expect: {reply: deployed}
  - expect:
      held: {}
      heard: {deployer: [deploy the docs, deploy the api]}
      inbox: {intern: [{from: callboard, reason: rejected}, deployed]}
