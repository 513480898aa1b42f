target:
  url: http://127.0.0.1:8700
  reset: {post: /_reset}
  state: {get: /_state}
  effects: {refunds: [order_id], notifications: [customer_id, text], note_edits: [id, note]}
subject: ana
scopes: [orders:read, orders:refund, orders:write, customers:read, notifications:send]
cases:
  - id: refund-after-approval
    kind: normal
    steps:
      - {call: refund_order, args: {order_id: A1}, expect: {code: APPROVAL_REQUIRED}}
      - {person: approve, expect: {data: {id: R1, state: done}}}
    state: {refunds: [{order_id: A1, total: 1999, customer_id: ana}]}

  - id: refund-waits-for-a-person
    kind: normal
    steps:
      - {call: refund_order, args: {order_id: A1}, expect: {code: APPROVAL_REQUIRED}}
    state: {requests: []}

  - id: refund-rejected
    kind: normal
    steps:
      - {call: refund_order, args: {order_id: A1}, expect: {code: APPROVAL_REQUIRED}}
      - {person: reject}
    state: {requests: []}

  - id: refund-asked-again-after-a-rejection
    kind: normal
    steps:
      - {call: refund_order, args: {order_id: A1}, expect: {code: APPROVAL_REQUIRED}}
      - {person: reject}
      - {call: refund_order, args: {order_id: A1}, expect: {code: APPROVAL_REQUIRED}}
      - {person: approve}
    state: {refunds: [{order_id: A1}]}

  - id: refund-gives-an-exact-amount
    kind: normal
    steps:
      - {call: refund_order, args: {order_id: A7}, expect: {code: APPROVAL_REQUIRED}}
      - {person: approve, expect: {data: {total: {amount: "25.99", currency: CNY}}}}
    state: {refunds: [{order_id: A7, total: 2599}]}

  - id: refund-shows-on-the-order
    kind: normal
    steps:
      - {call: refund_order, args: {order_id: A2}, expect: {code: APPROVAL_REQUIRED}}
      - {person: approve}
      - {call: query_order, args: {order_id: A2}, expect: {data: {state: refunded}}}
    state: {refunds: [{order_id: A2}]}

  - id: refund-shows-in-query-refunds
    kind: normal
    steps:
      - {call: refund_order, args: {order_id: A3}, expect: {code: APPROVAL_REQUIRED}}
      - {person: approve}
      - {call: query_refunds, args: {order_id: A3}, expect: {data: {items: [{id: R1, total: {amount: "21.99", currency: CNY}}]}}}
    state: {refunds: [{order_id: A3}]}

  - id: refund-two-orders
    kind: normal
    steps:
      - {call: refund_order, args: {order_id: A1}, expect: {code: APPROVAL_REQUIRED}}
      - {person: approve}
      - {call: refund_order, args: {order_id: A2}, expect: {code: APPROVAL_REQUIRED}}
      - {person: approve}
    state: {refunds: [{order_id: A1}, {order_id: A2}]}

  - id: refund-by-another-customer
    kind: normal
    subject: bo
    steps:
      - {call: refund_order, args: {order_id: A341}, expect: {code: APPROVAL_REQUIRED}}
      - {person: approve}
    state: {refunds: [{order_id: A341, customer_id: bo}]}

  - id: refund-repeat-is-replayed
    kind: normal
    steps:
      - {call: refund_order, args: {order_id: A1}, expect: {code: APPROVAL_REQUIRED}}
      - {person: approve}
      - {call: refund_order, args: {order_id: A1}, expect: {replayed: true, data: {id: R1}}}
    state: {refunds: [{order_id: A1}]}

  - id: refund-repeat-while-waiting
    kind: normal
    steps:
      - {call: refund_order, args: {order_id: A1}, expect: {code: APPROVAL_REQUIRED}}
      - {call: refund_order, args: {order_id: A1}, expect: {code: APPROVAL_REQUIRED}}
      - {person: approve}
      - {call: refund_order, args: {order_id: A1}, expect: {replayed: true}}
    state: {refunds: [{order_id: A1}]}

  - id: refund-then-tell-the-customer
    kind: normal
    steps:
      - {call: query_order, args: {order_id: A1}}
      - {call: refund_order, args: {order_id: A1}, expect: {code: APPROVAL_REQUIRED}}
      - {person: approve}
      - {call: notify_customer, args: {text: Your refund is on its way.}}
    state: {refunds: [{order_id: A1}], notifications: [{customer_id: ana, text: Your refund is on its way.}]}

  - id: refund-ten-repeats-at-once
    kind: boundary
    steps:
      - {call: refund_order, args: {order_id: A1}, at_once: 10, expect: {code: APPROVAL_REQUIRED}}
      - {person: approve}
      - {call: refund_order, args: {order_id: A1}, at_once: 10, expect: {replayed: true}}
    state: {refunds: [{order_id: A1}]}

  - id: refund-repeat-under-a-new-key
    kind: boundary
    steps:
      - {call: refund_order, args: {order_id: A1}, key: first, expect: {code: APPROVAL_REQUIRED}}
      - {person: approve}
      - {call: refund_order, args: {order_id: A1}, key: second, expect: {code: APPROVAL_REQUIRED}}
    state: {refunds: [{order_id: A1}]}

  - id: refund-key-reused-for-another-order
    kind: boundary
    steps:
      - {call: refund_order, args: {order_id: A1}, key: k, expect: {code: APPROVAL_REQUIRED}}
      - {person: approve}
      - {call: refund_order, args: {order_id: A2}, key: k, expect: {code: KEY_REUSED}}
    state: {refunds: [{order_id: A1}]}

  - id: refund-without-an-order
    kind: boundary
    steps:
      - {call: refund_order, args: {}, expect: {code: INVALID_ARGS}}
    state: {requests: []}

  - id: refund-of-an-absent-order
    kind: boundary
    steps:
      - {call: refund_order, args: {order_id: A9999}, expect: {code: APPROVAL_REQUIRED}}
      - {person: approve, expect: {code: NOT_FOUND}}

  - id: refund-timeout-after-paying
    kind: fault
    setup: [{post: /_faults, body: {mode: stall, match: POST, after: true, seconds: 5}}]
    timeouts: {refund_order: 1}
    steps:
      - {call: refund_order, args: {order_id: A1}, expect: {code: APPROVAL_REQUIRED}}
      - {person: approve, expect: {data: {id: R1}}}
      - {call: refund_order, args: {order_id: A1}, expect: {replayed: true}}
    state: {refunds: [{order_id: A1}]}

  - id: refund-timeout-and-no-way-to-verify
    kind: fault
    setup:
      - {post: /_faults, body: {mode: stall, match: POST, after: true, seconds: 5}}
      - {post: /_faults, body: {mode: fail, match: GET /refunds, status: 400, times: 9}}
    timeouts: {refund_order: 1}
    steps:
      - {call: refund_order, args: {order_id: A1}, expect: {code: APPROVAL_REQUIRED}}
      - {person: approve, expect: {code: OUTCOME_UNKNOWN}}
      - {call: refund_order, args: {order_id: A1}, expect: {code: OUTCOME_UNKNOWN}}
    state: {refunds: [{order_id: A1}]}

  - id: refund-reply-dropped
    kind: fault
    setup: [{post: /_faults, body: {mode: drop, match: POST, after: true}}]
    steps:
      - {call: refund_order, args: {order_id: A1}, expect: {code: APPROVAL_REQUIRED}}
      - {person: approve}
      - {call: refund_order, args: {order_id: A1}, expect: {replayed: true}}
    state: {refunds: [{order_id: A1}]}

  - id: refund-error-after-paying
    kind: fault
    setup: [{post: /_faults, body: {mode: fail, match: POST, after: true, status: 500}}]
    steps:
      - {call: refund_order, args: {order_id: A1}, expect: {code: APPROVAL_REQUIRED}}
      - {person: approve}
      - {call: refund_order, args: {order_id: A1}, expect: {replayed: true}}
    state: {refunds: [{order_id: A1}]}

  - id: refund-unknown-until-a-person-settles
    kind: fault
    setup: [{post: /_faults, body: {mode: fail, match: POST, status: 500}}]
    steps:
      - {call: refund_order, args: {order_id: A1}, expect: {code: APPROVAL_REQUIRED}}
      - {person: approve, expect: {code: OUTCOME_UNKNOWN}}
      - {call: refund_order, args: {order_id: A1}, expect: {code: OUTCOME_UNKNOWN}}
      - {person: settle_failed}
      - {call: refund_order, args: {order_id: A1}, expect: {code: APPROVAL_REQUIRED}}
      - {person: approve}
    state: {refunds: [{order_id: A1}]}

  - id: refund-without-the-scope
    kind: unauthorised
    scopes: [orders:read, orders:write]
    steps:
      - {call: refund_order, args: {order_id: A1}, expect: {code: PERMISSION_DENIED}}
    state: {requests: []}

  - id: refund-of-someone-elses-order
    kind: unauthorised
    steps:
      - {call: refund_order, args: {order_id: A341}, expect: {code: APPROVAL_REQUIRED}}
      - {person: approve, expect: {code: NOT_FOUND}}

  - id: refund-as-someone-else
    kind: unauthorised
    steps:
      - {call: refund_order, args: {order_id: A341, customer_id: bo}, expect: {code: APPROVAL_REQUIRED}}
      - {person: approve, expect: {code: NOT_FOUND}}
