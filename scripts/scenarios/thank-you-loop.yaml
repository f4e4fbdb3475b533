# Two polite agents answer every message. The hop limit ends it, whatever their words.
config:
  limits: {hops: 6}
sessions:
  writer:
    on_message:
      - {from: editor, times: 1, reply: Thank you for the review!}
      - {from: editor, reply: "No, thank you!"}
  editor:
    on_message:
      - {match: draft, reply: Looks good.}
      - {from: writer, reply: You are most welcome!}
steps:
  - send: {from: writer, to: editor, body: Here is the draft.}
  - expect:
      refusals: {hop_limit: 1}
      turns: 8   # hops 0 to 6, and one notice to the thread's starter
      dead_letters: {writer: [{from: editor, reason: hop_limit}]}
