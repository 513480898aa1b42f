domain: notifications
connections:
  shop:
    type: http
    base_url: http://127.0.0.1:8700
    access: write
tools:
  - name: notify_customer
    summary: Use to send the customer a text message. Returns the message's id.
    avoid_when: You can simply tell them in this conversation.
    effect: external
    quota: 500/d # in place of approval
    scopes: [notifications:send]
    timeout_s: 5
    idempotency: {mode: key, window: 1d}
    receipt: id
    params_schema:
      type: object
      properties:
        text: {type: string, minLength: 1, maxLength: 500}
        customer_id: {type: string}
      required: [text]
      additionalProperties: false
    bind: {customer_id: subject}
    connection: shop
    request: {method: POST, path: /notifications}
    result: {fields: [id]}
