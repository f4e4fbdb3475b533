# A mesh of ten is too wide for the default bound. The refusal names the fix: a star.
sessions:
  lead: &member {groups: [team]}
  w1: *member
  w2: *member
  w3: *member
  w4: *member
  w5: *member
  w6: *member
  w7: *member
  w8: *member
  w9: *member
steps:
  - send: {from: w1, to: "#team", body: my part is done}
    expect: {refusal: fanout, detail: star, turns: 0}
  - expect: {inbox: {}}   # never a partial send
  - configure:
      groups:
        team: {topology: star, lead: lead}
  - send: {from: w1, to: "#team", body: my part is done}
    expect: {delivered: [lead], turns: 1}
  - expect: {turns: 1, refusals: {fanout: 1}}
