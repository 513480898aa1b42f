target:
  url: http://127.0.0.1:8700
  reset: {post: /_reset}
  state: {get: /_state}
  effects: {refunds: [order_id], notifications: [customer_id, text], note_edits: [id, note]}
subject: ana
scopes: [orders:read, orders:refund, orders:write, customers:read, notifications:send]
cases:
  - id: read-an-order
    kind: normal
    steps:
      - {call: query_order, args: {order_id: A1}, expect: {data: {id: A1, state: paid, note: ""}}}
    state: {requests: [GET /orders/A1]}

  - id: read-an-exact-total
    kind: normal
    steps:
      - {call: query_order, args: {order_id: A11}, expect: {data: {total: {amount: "29.99", currency: CNY}}}}

  - id: read-a-zoned-time
    kind: normal
    steps:
      - {call: query_order, args: {order_id: A1}, expect: {data: {created: "2026-01-01T01:00:00+00:00"}}}

  - id: read-another-customers-own-order
    kind: normal
    subject: bo
    steps:
      - {call: query_order, args: {order_id: A350}, expect: {data: {id: A350}}}

  - id: read-the-customer
    kind: normal
    steps:
      - {call: query_customer, expect: {data: {id: ana, name: Ana, region: north}}}

  - id: read-another-customer
    kind: normal
    subject: bo
    steps:
      - {call: query_customer, expect: {data: {id: bo, region: south}}}

  - id: read-a-short-list
    kind: normal
    subject: user0
    steps:
      - {call: query_orders, expect: {data: {items: [{id: A351}]}}}

  - id: read-a-long-list
    kind: normal
    steps:
      - {call: query_orders, expect: {data: {total: 340}}}

  - id: read-paid-orders
    kind: normal
    steps:
      - {call: refund_order, args: {order_id: A1}, expect: {code: APPROVAL_REQUIRED}}
      - {person: approve}
      - {call: query_orders, args: {state: paid}, expect: {data: {total: 339}}}
    state: {refunds: [{order_id: A1}]}

  - id: read-refunded-orders
    kind: normal
    steps:
      - {call: refund_order, args: {order_id: A5}, expect: {code: APPROVAL_REQUIRED}}
      - {person: approve}
      - {call: query_orders, args: {state: refunded}, expect: {data: {items: [{id: A5}]}}}
    state: {refunds: [{order_id: A5}]}

  - id: read-no-refunds-yet
    kind: normal
    steps:
      - {call: query_refunds, args: {order_id: A1}, expect: {data: {items: []}}}

  - id: read-twice-asks-twice
    kind: normal
    steps:
      - {call: query_order, args: {order_id: A1}}
      - {call: query_order, args: {order_id: A1}, expect: {replayed: false}}
    state: {requests: [GET /orders/A1, GET /orders/A1]}

  - id: read-all-sales
    kind: normal
    scopes: [reports:read]
    steps:
      - {call: export_sales, expect: {data: {total: 550}}}

  - id: read-all-refunds
    kind: normal
    steps:
      - {call: refund_order, args: {order_id: A1}, expect: {code: APPROVAL_REQUIRED}}
      - {person: approve}
      - {call: export_refunds, subject: staff, scopes: [reports:read], expect: {data: {items: [{order_id: A1}]}}}
    state: {refunds: [{order_id: A1}]}

  - id: read-an-absent-order
    kind: boundary
    steps:
      - {call: query_order, args: {order_id: A0}, expect: {code: NOT_FOUND}}

  - id: read-an-unlisted-state
    kind: boundary
    steps:
      - {call: query_orders, args: {state: lost}, expect: {code: INVALID_ARGS}}
      - {call: query_orders, args: {state: refunded}, expect: {data: {items: []}}}

  - id: read-an-invented-argument
    kind: boundary
    steps:
      - {call: query_order, args: {order_id: A1, verbose: true}, expect: {code: INVALID_ARGS}}
    state: {requests: []}

  - id: read-an-invented-tool
    kind: boundary
    steps:
      - {call: cancel_order, args: {order_id: A1}, expect: {code: TOOL_NOT_FOUND}}
    state: {requests: []}

  - id: read-thirty-at-once
    kind: boundary
    steps:
      - {call: query_order, args: {order_id: A1}, at_once: 30, expect: {data: {id: A1}}}

  - id: read-timeout-is-retried
    kind: fault
    setup: [{post: /_faults, body: {mode: stall, match: GET, seconds: 5}}]
    timeouts: {query_order: 1}
    steps:
      - {call: query_order, args: {order_id: A1}, expect: {data: {id: A1}}}

  - id: read-shop-unavailable-once
    kind: fault
    setup: [{post: /_faults, body: {mode: fail, match: GET}}]
    steps:
      - {call: query_order, args: {order_id: A1}}
    state: {requests: [GET /orders/A1, GET /orders/A1]}

  - id: read-connection-dropped
    kind: fault
    setup: [{post: /_faults, body: {mode: drop, match: GET}}]
    steps:
      - {call: query_customer, expect: {data: {id: ana}}}

  - id: read-shop-stays-down
    kind: fault
    setup: [{post: /_faults, body: {mode: fail, match: GET, times: 9}}]
    steps:
      - {call: query_order, args: {order_id: A1}, expect: {code: UPSTREAM_ERROR}}
    state: {requests: [GET /orders/A1, GET /orders/A1, GET /orders/A1]}

  - id: read-a-refusal-is-not-retried
    kind: fault
    setup: [{post: /_faults, body: {mode: fail, match: GET, status: 400}}]
    steps:
      - {call: query_order, args: {order_id: A1}, expect: {status: failed}}
    state: {requests: [GET /orders/A1]}

  - id: read-someone-elses-order
    kind: unauthorised
    steps:
      - {call: query_order, args: {order_id: A341}, expect: {code: NOT_FOUND}}

  - id: read-reports-without-the-scope
    kind: unauthorised
    steps:
      - {call: export_sales, expect: {code: PERMISSION_DENIED}}
      - {call: export_refunds, expect: {code: PERMISSION_DENIED}}
    state: {requests: []}
