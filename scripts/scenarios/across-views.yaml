# A tool on the horizon cannot be called, but one call can cross to its view and run it there.
config:
  tools:
    start: /cart
    views: {Cart: /cart, Checkout: /checkout/**}
    tools:
      - name: begin_checkout
        ensure_view: Cart
        steps: [{op: click, target: CheckoutButton}, {op: navigate, view: Checkout}]
        guidance: [{tool: pay, reason: finish the order}]
      - name: pay
        ensure_view: Checkout
        input_schema: {type: object, properties: {card: {type: string}}, required: [card]}
sessions:
  shopper: {}
steps:
  - bind: {name: click, result: clicked}
  - bind: {name: pay, result: {order: 17}}
  - scope: shopper
    expect: {tools: [begin_checkout], horizon: [pay]}
  - execute: {alias: shopper, refs: [pay], args: {card: visa}}
    expect: {done: false, reason: out_of_scope, remaining: [pay]}
  - execute: {alias: shopper, refs: [begin_checkout, pay], args: {card: visa}}
    expect: {done: true, path: /checkout, results: [clicked, /checkout, {order: 17}]}
  - scope: shopper
    expect: {tools: [pay], horizon: []}
