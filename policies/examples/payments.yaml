# A support agent that refunds payments. Copy this file, and name it under `include`.
rules:
  # Small refunds need nobody. Others fall to the default for irreversible tools: approval.
  - name: small-refunds
    tools: [refund_payment]
    when: args.amount > 0 && args.amount <= 50
    action: allow

  - name: large-refunds-need-finance
    tools: [refund_payment]
    when: args.amount > 1000
    action: approve
    approvers: { group: finance, count: 2 }

  - name: refund-one-payment
    tools: [refund_payment]
    when: '!is_exact(args.payment_id)'
    action: deny
    message: Give the id of one payment.

  # Many small refunds add up.
  - name: daily-refund-budget
    tools: [refund_payment]
    budget: { sum: args.amount, max: 500, window: 24h, per: key, over: approve }

  - name: refunds-per-payment
    tools: [refund_payment]
    budget: { max: 3, window: 30d, per: args.payment_id }

  - name: look-before-refunding
    tools: [refund_payment]
    after: { tool: get_payment, within: 10m }
    dedupe: 10m

  - name: no-payouts
    tools: ["*_payout", "*_bank_account"]
    class: [write, irreversible]
    hide: true
