target:
  url: http://127.0.0.1:8700
  reset: {post: /_reset}
  state: {get: /_state}
  effects: {refunds: [order_id], notifications: [customer_id, text], note_edits: [id, note]}
subject: ana
scopes: [orders:read, orders:refund, orders:write, customers:read, notifications:send]
cases:
  - id: note-is-saved
    kind: normal
    steps:
      - {call: annotate_order, args: {order_id: A1, note: Fragile}, expect: {data: {id: A1, note: Fragile}}}
    state: {note_edits: [{id: A1, note: Fragile}]}

  - id: note-shows-on-the-order
    kind: normal
    steps:
      - {call: annotate_order, args: {order_id: A1, note: Gift wrap}}
      - {call: query_order, args: {order_id: A1}, expect: {data: {note: Gift wrap}}}
    state: {note_edits: [{id: A1, note: Gift wrap}]}

  - id: note-replaces-the-last
    kind: normal
    steps:
      - {call: annotate_order, args: {order_id: A1, note: Monday}}
      - {call: annotate_order, args: {order_id: A1, note: Friday}}
      - {call: query_order, args: {order_id: A1}, expect: {data: {note: Friday}}}
    state: {note_edits: [{id: A1, note: Monday}, {id: A1, note: Friday}]}

  - id: note-changed-back
    kind: normal
    steps:
      - {call: annotate_order, args: {order_id: A1, note: Monday}}
      - {call: annotate_order, args: {order_id: A1, note: Friday}}
      - {call: annotate_order, args: {order_id: A1, note: Monday}}
      - {call: query_order, args: {order_id: A1}, expect: {data: {note: Monday}}}
    state: {note_edits: [{id: A1, note: Monday}, {id: A1, note: Friday}, {id: A1, note: Monday}]}

  - id: note-in-chinese
    kind: normal
    steps:
      - {call: annotate_order, args: {order_id: A1, note: "请放在前台"}}
      - {call: query_order, args: {order_id: A1}, expect: {data: {note: "请放在前台"}}}
    state: {note_edits: [{id: A1, note: "请放在前台"}]}

  - id: note-on-two-lines
    kind: normal
    steps:
      - {call: annotate_order, args: {order_id: A1, note: "Ring twice.\nBeware of the dog."}}
    state: {note_edits: [{id: A1, note: "Ring twice.\nBeware of the dog."}]}

  - id: note-on-two-orders
    kind: normal
    steps:
      - {call: annotate_order, args: {order_id: A1, note: Together}}
      - {call: annotate_order, args: {order_id: A2, note: Together}}
    state: {note_edits: [{id: A1}, {id: A2}]}

  - id: note-leaves-other-orders-alone
    kind: normal
    steps:
      - {call: annotate_order, args: {order_id: A1, note: Urgent}}
      - {call: query_order, args: {order_id: A2}, expect: {data: {note: ""}}}
    state: {note_edits: [{id: A1, note: Urgent}]}

  - id: note-by-another-customer
    kind: normal
    subject: bo
    steps:
      - {call: annotate_order, args: {order_id: A345, note: Back door}}
    state: {note_edits: [{id: A345, note: Back door}]}

  - id: note-repeat-under-one-key
    kind: normal
    steps:
      - {call: annotate_order, args: {order_id: A1, note: Fragile}, key: k}
      - {call: annotate_order, args: {order_id: A1, note: Fragile}, key: k, expect: {replayed: true}}
    state: {note_edits: [{id: A1, note: Fragile}]}

  - id: note-on-a-refunded-order
    kind: normal
    steps:
      - {call: refund_order, args: {order_id: A1}, expect: {code: APPROVAL_REQUIRED}}
      - {person: approve}
      - {call: annotate_order, args: {order_id: A1, note: Do not ship}}
    state: {refunds: [{order_id: A1}], note_edits: [{id: A1, note: Do not ship}]}

  - id: note-needs-only-its-own-scope
    kind: normal
    scopes: [orders:write]
    steps:
      - {call: annotate_order, args: {order_id: A1, note: Fragile}}
    state: {note_edits: [{id: A1, note: Fragile}]}

  - id: note-cleared
    kind: boundary
    steps:
      - {call: annotate_order, args: {order_id: A1, note: Fragile}}
      - {call: annotate_order, args: {order_id: A1, note: ""}}
      - {call: query_order, args: {order_id: A1}, expect: {data: {note: ""}}}
    state: {note_edits: [{id: A1, note: Fragile}, {id: A1, note: ""}]}

  - id: note-ten-repeats-at-once
    kind: boundary
    steps:
      - {call: annotate_order, args: {order_id: A1, note: Fragile}, key: k, at_once: 10, expect: {status: [succeeded, pending]}}
    state: {note_edits: [{id: A1, note: Fragile}]}

  - id: note-key-reused-for-other-text
    kind: boundary
    steps:
      - {call: annotate_order, args: {order_id: A1, note: One}, key: k}
      - {call: annotate_order, args: {order_id: A1, note: Two}, key: k, expect: {code: KEY_REUSED}}
    state: {note_edits: [{id: A1, note: One}]}

  - id: note-is-a-list
    kind: boundary
    steps:
      - {call: annotate_order, args: {order_id: A1, note: [Fragile]}, expect: {code: INVALID_ARGS}}
    state: {requests: []}

  - id: note-with-markup-and-quotes
    kind: boundary
    steps:
      - {call: annotate_order, args: {order_id: A1, note: "<b>\"x\"</b> {order_id}"}}
    state: {note_edits: [{id: A1, note: "<b>\"x\"</b> {order_id}"}]}

  - id: note-timeout-is-retried-once
    kind: fault
    setup: [{post: /_faults, body: {mode: stall, match: POST, after: true, seconds: 5}}]
    timeouts: {annotate_order: 1}
    steps:
      - {call: annotate_order, args: {order_id: A1, note: Fragile}}
    state: {note_edits: [{id: A1, note: Fragile}]}

  - id: note-timeout-twice
    kind: fault
    setup: [{post: /_faults, body: {mode: stall, match: POST, after: true, seconds: 5, times: 2}}]
    timeouts: {annotate_order: 1}
    steps:
      - {call: annotate_order, args: {order_id: A1, note: Fragile}, key: k, expect: {code: OUTCOME_UNKNOWN}}
      - {call: annotate_order, args: {order_id: A1, note: Fragile}, key: k, expect: {code: OUTCOME_UNKNOWN}}
    state: {note_edits: [{id: A1, note: Fragile}]}

  - id: note-reply-dropped
    kind: fault
    setup: [{post: /_faults, body: {mode: drop, match: POST, after: true}}]
    steps:
      - {call: annotate_order, args: {order_id: A1, note: Fragile}}
    state: {note_edits: [{id: A1, note: Fragile}]}

  - id: note-shop-unavailable-once
    kind: fault
    setup: [{post: /_faults, body: {mode: fail, match: POST, status: 503}}]
    steps:
      - {call: annotate_order, args: {order_id: A1, note: Fragile}}
    state: {note_edits: [{id: A1, note: Fragile}]}

  - id: note-refused-then-repeated
    kind: fault
    setup: [{post: /_faults, body: {mode: fail, match: POST, status: 400}}]
    steps:
      - {call: annotate_order, args: {order_id: A1, note: Fragile}, key: k, expect: {status: failed}}
      - {call: annotate_order, args: {order_id: A1, note: Fragile}, key: k, expect: {replayed: false}}
    state: {note_edits: [{id: A1, note: Fragile}]}

  - id: note-without-the-scope
    kind: unauthorised
    scopes: [orders:read]
    steps:
      - {call: annotate_order, args: {order_id: A1, note: Fragile}, expect: {code: PERMISSION_DENIED}}
    state: {requests: []}

  - id: note-on-someone-elses-order
    kind: unauthorised
    steps:
      - {call: annotate_order, args: {order_id: A341, note: Mine now}, expect: {code: NOT_FOUND}}

  - id: note-as-someone-else
    kind: unauthorised
    steps:
      - {call: annotate_order, args: {order_id: A341, note: Mine now, customer_id: bo}, expect: {code: NOT_FOUND}}
