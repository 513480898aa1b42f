domain: seats
connections:
  looking: &browser
    type: python
    access: read
    state: seats.py:open_tab
    options: {url: "http://127.0.0.1:8710"}
    health: seats.py:is_up
  booking:
    <<: *browser
    access: write
tools:
  - name: query_bookings
    summary: Use to see whether you hold a seat. Returns your tickets for it.
    avoid_when: You want to book one.
    effect: read
    scopes: [seats:read]
    timeout_s: 15
    bind: {name: subject}
    connection: looking
    request: {function: "seats.py:query_bookings"}
  - name: book_seat
    summary: Use when the user has chosen a free seat. Returns the new ticket.
    avoid_when: You only want to check a booking.
    effect: write
    reversible: true
    scopes: [seats:book]
    timeout_s: 10
    idempotency: {mode: key}
    bind: {name: subject}
    receipt: ticket
    # After a timeout, look at the page. Never click again.
    verify: {tool: query_bookings, args: {seat: "{seat}"}, receipt: ticket}
    connection: booking
    request: {function: "seats.py:book_seat"}
