domain: orders
connections:
  shop_read:
    type: http
    base_url: http://127.0.0.1:8700
    access: read
    concurrency: 32
  shop_write:
    type: http
    base_url: http://127.0.0.1:8700
    access: write
    rate: 200/s
    concurrency: 8
  shop_notes:
    type: http
    base_url: http://127.0.0.1:8700
    access: write
    idempotency_header: Idempotency-Key # the shop deduplicates notes on it, but not refunds
tools:
  - name: query_order
    summary: Use when you have an order's id. Returns its state, date, total and note.
    avoid_when: You do not know the id; use query_orders.
    effect: read
    scopes: [orders:read]
    timeout_s: 5
    max_retry: 2
    params_schema: &one_order
      type: object
      properties:
        order_id: {type: string, description: Such as A1.}
        customer_id: {type: string}
      required: [order_id]
      additionalProperties: false
    bind: {customer_id: subject}
    connection: shop_read
    request: {method: GET, path: "/orders/{order_id}"}
    result:
      fields: [id, state, created, total, note]
      times: {created: s}
      money: &total {total: {currency: CNY, minor: 2}}
    output_schema: {type: object, required: [id, state, created, total]}

  - name: query_orders
    summary: Use to find the customer's orders, oldest first. Returns a list with ids, states, dates and totals.
    avoid_when: You already have an order's id; use query_order.
    effect: read
    scopes: [orders:read]
    timeout_s: 5
    max_retry: 2
    params_schema:
      type: object
      properties:
        state: {type: string, enum: [paid, refunded]}
        customer_id: {type: string}
      additionalProperties: false
    bind: {customer_id: subject}
    connection: shop_read
    request: {method: GET, path: /orders}
    result: {fields: [id, state, created, total], times: {created: s}, money: *total}

  - name: query_refunds
    summary: Use to learn whether money was paid back for an order. Returns each refund's id, state and amount.
    avoid_when: You want to start a refund; use refund_order.
    effect: read
    scopes: [orders:read]
    timeout_s: 5
    max_retry: 2
    params_schema: *one_order
    bind: {customer_id: subject}
    connection: shop_read
    request: {method: GET, path: /refunds}
    result: &refund {fields: [id, state, created, total], times: {created: s}, money: *total}

  - name: refund_order
    summary: Use when a customer is owed money back for an order. Returns the refund's id and state.
    avoid_when: You only want to know how a refund is going; use query_refunds.
    effect: write
    reversible: false # so every refund waits for a person
    impact: Pays the whole of order {order_id} back to {customer_id}.
    scopes: [orders:refund]
    timeout_s: 8
    max_retry: 1
    idempotency: {mode: key, window: forever}
    receipt: {field: state, success: [done]}
    verify: {tool: query_refunds, args: {order_id: "{order_id}"}, receipt: id}
    settle_after: 10m
    cost_hint: mid
    params_schema: *one_order
    bind: {customer_id: subject}
    connection: shop_write
    request: {method: POST, path: "/orders/{order_id}/refund"}
    result: *refund

  - name: annotate_order
    summary: Use to leave a note on an order for the warehouse. It replaces the earlier note.
    avoid_when: The message is for the customer; use notify_customer.
    effect: write
    reversible: true
    scopes: [orders:write]
    timeout_s: 5
    max_retry: 1
    idempotency: {mode: natural}
    params_schema:
      type: object
      properties:
        order_id: {type: string}
        note: {type: string, maxLength: 2000}
        customer_id: {type: string}
      required: [order_id, note]
      additionalProperties: false
    bind: {customer_id: subject}
    connection: shop_notes
    request: {method: POST, path: "/orders/{order_id}/note"}
    result: {fields: [id, note]}
