# A shopper sees `pay` from the cart, and composes its way there in one call.
config:
  tools:
    start: /cart
    views: {Cart: /cart, Checkout: /checkout/**, Orders: /orders/**}
    tools:
      - {name: add_item, ensure_view: Cart}
      - name: checkout
        ensure_view: Cart
        steps: [{op: navigate, view: Checkout}]
        guidance: [pay]
      - {name: pay, ensure_view: Checkout, guidance: [track_order]}
      - {name: track_order, ensure_view: Orders}
      - {name: refund, ensure_view: Orders}
sessions:
  shopper: {}
steps:
  - bind: {name: pay, result: paid}
  - scope: shopper
    expect: {tools: [add_item, checkout], horizon: [pay]}
  - execute: {alias: shopper, refs: [checkout, pay]}
    expect: {done: true}
  - scope: shopper
    expect: {tools: [pay], horizon: [track_order]}
