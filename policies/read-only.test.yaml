cases:
  - { tool: list_orders, expect: allow }
  - { tool: create_draft, expect: hidden, rule: read-only }
  - { tool: delete_order, expect: hidden, rule: read-only }
  - { name: a tool with no evidence is not a read, tool: frobnicate, expect: hidden }
