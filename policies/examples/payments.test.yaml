tools:
  - name: refund_payment
    inputSchema:
      type: object
      properties: { payment_id: { type: string }, amount: { type: number } }
      required: [payment_id, amount]
cases:
  - { tool: refund_payment, args: { payment_id: p1, amount: 20 }, expect: deny, rule: look-before-refunding }
  - { tool: create_payout, expect: hidden, rule: no-payouts }
  - name: by amount
    steps:
      - { tool: get_payment, expect: allow }
      - { tool: refund_payment, args: { payment_id: p1, amount: 49.99 }, expect: allow, rule: small-refunds }
      - { tool: refund_payment, args: { payment_id: p2, amount: 50.01 }, expect: approve }
      - { tool: refund_payment, args: { payment_id: p3, amount: 5000 }, expect: approve, rule: large-refunds-need-finance }
      - { tool: refund_payment, args: { payment_id: p4, amount: "5000" }, expect: invalid }
      - { tool: refund_payment, args: { payment_id: p5, amount: -20 }, expect: deny, rule: daily-refund-budget }
      - { tool: refund_payment, args: { payment_id: "*", amount: 20 }, expect: deny, rule: refund-one-payment }
  - name: the budgets
    steps:
      - { tool: get_payment, expect: allow }
      - { tool: refund_payment, args: { payment_id: p1, amount: 50 }, times: 3, expect: allow }
      - { tool: refund_payment, args: { payment_id: p1, amount: 1 }, expect: limit, rule: refunds-per-payment }
      - { tool: refund_payment, args: { payment_id: p2, amount: 349.9 }, expect: approve }
      - { tool: refund_payment, args: { payment_id: p3, amount: 0.1 }, expect: allow }
      - { tool: refund_payment, args: { payment_id: p4, amount: 0.01 }, expect: approve, rule: daily-refund-budget }
      - { wait: 25h, tool: get_payment, expect: allow }
      - { tool: refund_payment, args: { payment_id: p5, amount: 50 }, expect: allow }
