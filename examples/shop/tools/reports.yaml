# For staff: these see every customer, so they have a scope of their own.
domain: reports
connections:
  shop:
    type: http
    base_url: http://127.0.0.1:8700
    access: read
tools:
  - name: export_sales
    summary: Use for shop-wide analysis in run_python. Returns every sale with its region, date and value.
    avoid_when: The question is about one customer; use query_orders.
    effect: read
    scopes: [reports:read]
    timeout_s: 10
    max_retry: 2
    connection: shop
    request: {method: GET, path: /orders}
    result:
      fields: [id, region, state, created, total]
      times: {created: s}
      money: &total {total: {currency: CNY, minor: 2}}

  - name: export_refunds
    summary: Use to add up repayments across all customers. Returns each one's order_id, time and amount.
    avoid_when: You are following a single refund; use query_refunds.
    effect: read
    scopes: [reports:read]
    timeout_s: 10
    max_retry: 2
    connection: shop
    request: {method: GET, path: /refunds}
    result: {fields: [id, order_id, created, total], times: {created: s}, money: *total}
