# Only tools of class `read` are listed or run. No allow rule can open the others.
rules:
  - name: read-only
    class: [write, irreversible]
    hide: true
