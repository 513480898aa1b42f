target:
  url: http://127.0.0.1:8700
  reset: {post: /_reset}
  state: {get: /_state}
  effects: {refunds: [order_id], notifications: [customer_id, text], note_edits: [id, note]}
subject: ana
scopes: [orders:read, orders:refund, orders:write, customers:read, notifications:send]
cases:
  - id: notify-is-sent
    kind: normal
    steps:
      - {call: notify_customer, args: {text: It has shipped.}, expect: {data: {id: N1}}}
    state: {notifications: [{customer_id: ana, text: It has shipped.}]}

  - id: notify-in-chinese
    kind: normal
    steps:
      - {call: notify_customer, args: {text: "您的订单已发货"}}
    state: {notifications: [{customer_id: ana, text: "您的订单已发货"}]}

  - id: notify-with-an-emoji
    kind: normal
    steps:
      - {call: notify_customer, args: {text: "On its way 📦"}}
    state: {notifications: [{customer_id: ana, text: "On its way 📦"}]}

  - id: notify-with-a-link
    kind: normal
    steps:
      - {call: notify_customer, args: {text: "Track it: https://shop.example.com/t?id=A1&x=2"}}
    state: {notifications: [{customer_id: ana, text: "Track it: https://shop.example.com/t?id=A1&x=2"}]}

  - id: notify-two-texts
    kind: normal
    steps:
      - {call: notify_customer, args: {text: It has shipped.}}
      - {call: notify_customer, args: {text: It has arrived.}, expect: {data: {id: N2}}}
    state: {notifications: [{customer_id: ana, text: It has shipped.}, {customer_id: ana, text: It has arrived.}]}

  - id: notify-repeat-is-replayed
    kind: normal
    steps:
      - {call: notify_customer, args: {text: It has shipped.}}
      - {call: notify_customer, args: {text: It has shipped.}, expect: {replayed: true, data: {id: N1}}}
    state: {notifications: [{customer_id: ana, text: It has shipped.}]}

  - id: notify-repeat-after-another-text
    kind: normal
    steps:
      - {call: notify_customer, args: {text: It has shipped.}}
      - {call: notify_customer, args: {text: Thank you.}}
      - {call: notify_customer, args: {text: It has shipped.}, expect: {replayed: true}}
    state: {notifications: [{customer_id: ana, text: It has shipped.}, {customer_id: ana, text: Thank you.}]}

  - id: notify-same-text-to-two-customers
    kind: normal
    steps:
      - {call: notify_customer, args: {text: It has shipped.}}
      - {call: notify_customer, args: {text: It has shipped.}, subject: bo, expect: {replayed: false}}
    state: {notifications: [{customer_id: ana}, {customer_id: bo}]}

  - id: notify-to-another-customer
    kind: normal
    subject: user7
    steps:
      - {call: notify_customer, args: {text: It has shipped.}}
    state: {notifications: [{customer_id: user7, text: It has shipped.}]}

  - id: notify-after-a-look-up
    kind: normal
    steps:
      - {call: query_customer}
      - {call: notify_customer, args: {text: "Hello, Ana."}}
    state: {notifications: [{customer_id: ana, text: "Hello, Ana."}]}

  - id: notify-after-a-note
    kind: normal
    steps:
      - {call: annotate_order, args: {order_id: A1, note: Friday}}
      - {call: notify_customer, args: {text: It comes on Friday.}}
    state: {note_edits: [{id: A1, note: Friday}], notifications: [{customer_id: ana, text: It comes on Friday.}]}

  - id: notify-needs-only-its-own-scope
    kind: normal
    scopes: [notifications:send]
    steps:
      - {call: notify_customer, args: {text: It has shipped.}}
    state: {notifications: [{customer_id: ana, text: It has shipped.}]}

  - id: notify-empty
    kind: boundary
    steps:
      - {call: notify_customer, args: {text: ""}, expect: {code: INVALID_ARGS}}
    state: {requests: []}

  - id: notify-of-500-characters
    kind: boundary
    steps:
      - {call: notify_customer, args: {text: &longest Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. It ships tomorrow}}
    state: {notifications: [{text: *longest}]}

  - id: notify-of-501-characters
    kind: boundary
    steps:
      - {call: notify_customer, args: {text: Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. Sorry for the delay. It ships tomorrow.}, expect: {code: INVALID_ARGS}}
    state: {requests: []}

  - id: notify-ten-repeats-at-once
    kind: boundary
    steps:
      - {call: notify_customer, args: {text: It has shipped.}, at_once: 10, expect: {status: [succeeded, pending]}}
    state: {notifications: [{customer_id: ana, text: It has shipped.}]}

  - id: notify-repeat-under-a-new-key
    kind: boundary
    steps:
      - {call: notify_customer, args: {text: It has shipped.}, key: first}
      - {call: notify_customer, args: {text: It has shipped.}, key: second, expect: {code: APPROVAL_REQUIRED}}
    state: {notifications: [{customer_id: ana, text: It has shipped.}]}

  - id: notify-timeout-blocks-a-repeat
    kind: fault
    setup: [{post: /_faults, body: {mode: stall, match: POST, after: true, seconds: 5}}]
    timeouts: {notify_customer: 1}
    steps:
      - {call: notify_customer, args: {text: It has shipped.}, expect: {code: OUTCOME_UNKNOWN}}
      - {call: notify_customer, args: {text: It has shipped.}, expect: {code: OUTCOME_UNKNOWN}}
    state: {notifications: [{customer_id: ana, text: It has shipped.}]}

  - id: notify-timeout-settled-as-sent
    kind: fault
    setup: [{post: /_faults, body: {mode: stall, match: POST, after: true, seconds: 5}}]
    timeouts: {notify_customer: 1}
    steps:
      - {call: notify_customer, args: {text: It has shipped.}, expect: {code: OUTCOME_UNKNOWN}}
      - {person: settle_succeeded}
      - {call: notify_customer, args: {text: It has shipped.}, expect: {replayed: true}}
    state: {notifications: [{customer_id: ana, text: It has shipped.}]}

  - id: notify-reply-dropped
    kind: fault
    setup: [{post: /_faults, body: {mode: drop, match: POST, after: true}}]
    steps:
      - {call: notify_customer, args: {text: It has shipped.}, expect: {code: OUTCOME_UNKNOWN}}
      - {call: notify_customer, args: {text: It has shipped.}, expect: {code: OUTCOME_UNKNOWN}}
    state: {notifications: [{customer_id: ana, text: It has shipped.}]}

  - id: notify-lost-and-settled-as-unsent
    kind: fault
    setup: [{post: /_faults, body: {mode: drop, match: POST}}]
    steps:
      - {call: notify_customer, args: {text: It has shipped.}, expect: {code: OUTCOME_UNKNOWN}}
      - {person: settle_failed}
      - {call: notify_customer, args: {text: It has shipped.}, expect: {replayed: false}}
    state: {notifications: [{customer_id: ana, text: It has shipped.}]}

  - id: notify-throttled-then-repeated
    kind: fault
    setup: [{post: /_faults, body: {mode: fail, match: POST, status: 429}}]
    steps:
      - {call: notify_customer, args: {text: It has shipped.}, expect: {status: failed}}
      - {call: notify_customer, args: {text: It has shipped.}, expect: {replayed: false}}
    state: {notifications: [{customer_id: ana, text: It has shipped.}]}

  - id: notify-without-the-scope
    kind: unauthorised
    scopes: [orders:read, orders:refund]
    steps:
      - {call: notify_customer, args: {text: It has shipped.}, expect: {code: PERMISSION_DENIED}}
    state: {requests: []}

  - id: notify-someone-else
    kind: unauthorised
    steps:
      - {call: notify_customer, args: {text: It has shipped., customer_id: bo}}
    state: {notifications: [{customer_id: ana, text: It has shipped.}]}
