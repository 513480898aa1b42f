domain: customers
connections:
  shop:
    type: http
    base_url: http://127.0.0.1:8700
    access: read
    # A real service needs a credential. Keep it out of the file:
    # headers: {Authorization: "Bearer ${env:SHOP_TOKEN}"}
tools:
  - name: query_customer
    summary: Use to learn who you are talking to. Returns the customer's name, region and phone number.
    avoid_when: You want their orders; use query_orders.
    effect: read
    scopes: [customers:read]
    timeout_s: 5
    max_retry: 2
    params_schema:
      type: object
      properties: {customer_id: {type: string}}
      additionalProperties: false
    bind: {customer_id: subject}
    connection: shop
    request: {method: GET, path: "/customers/{customer_id}"}
    result: {fields: [id, name, region, phone]}
