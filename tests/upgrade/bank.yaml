domain: bank
connections:
  reader: {type: http, base_url: "${env:BANK_URL}", access: read, breaker: {failures: 100}}
  writer:
    type: http
    base_url: ${env:BANK_URL}
    access: write
    headers: {Authorization: "Bearer ${env:BANK_TOKEN}"}
    idempotency_header: Idempotency-Key
    breaker: {failures: 100}
tools:
  - name: find_payment
    summary: Finds the payments that were made under one key.
    effect: read
    scopes: [bank]
    timeout_s: 30
    params_schema: {type: object, properties: {key: {type: string}}, required: [key]}
    connection: reader
    request: {path: /payments}
  - name: list_lines
    summary: Lists a statement's lines.
    effect: read
    scopes: [bank]
    timeout_s: 30
    params_schema: {type: object, properties: {count: {type: integer}}}
    connection: reader
    request: {path: /lines}
  - name: show_account
    summary: Shows the account that the conversation is about.
    effect: read
    scopes: [bank]
    timeout_s: 30
    params_schema: {type: object, properties: {account: {type: string}}, required: [account]}
    bind: {account: context.account}
    connection: reader
    request: {path: /account}
  - &payment
    name: pay
    summary: Pays once for the same arguments.
    effect: write
    reversible: true
    scopes: [bank]
    timeout_s: 600
    budget_s: 700
    idempotency: {mode: key}
    params_schema:
      type: object
      properties: {ref: {type: string}, memo: {type: string}}
      required: [ref]
    connection: writer
    request: {method: POST, path: /payments}
  - <<: *payment
    name: pay_invoice
    idempotency: {mode: key, fields: [ref], window: forever}
  - <<: *payment
    name: pay_briefly
    idempotency: {mode: key, window: 0.1s}
  - <<: *payment
    name: pay_by_key
    idempotency: {mode: caller}
  - <<: *payment
    name: pay_into
    request: {method: POST, path: "/accounts/{ref}/payments"}
  - <<: *payment
    name: pay_impatiently
    timeout_s: 1
  - <<: *payment
    name: pay_verifiably
    verify: {tool: find_payment, args: {key: "{$key}"}, receipt: id}
  - <<: *payment
    name: pay_for_good
    reversible: false
  - <<: *payment
    name: pay_by_key_for_good
    reversible: false
    idempotency: {mode: caller}
  - <<: *payment
    name: pay_rarely
    effect: external
    quota: 1/d
